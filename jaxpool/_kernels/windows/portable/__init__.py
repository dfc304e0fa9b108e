"""Kernels in plain JAX for a max, min, sum or mean of windows. `../table.py` chooses among them."""
