"""Poolings from their definitions, in NumPy and float64. They share no code with the kernels."""
