"""Windows and bins: their problems, their tables, and their kernels."""
