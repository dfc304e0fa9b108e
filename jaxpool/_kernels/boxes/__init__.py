"""The bins of boxes: their problem, its table, and its kernels."""
