"""Statistics of rows that have a problem of their own: a summary of several, and the product."""
