"""Describes windows and whole axes to the C++ kernels."""
