"""The operations besides windows and sequences, one in each file."""
