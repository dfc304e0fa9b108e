"""Groups of rows: their problems, their tables, and their kernels."""
