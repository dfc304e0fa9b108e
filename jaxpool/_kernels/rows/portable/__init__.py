"""Kernels in plain JAX for groups of rows. `../table.py` chooses among them."""
