"""Statistics of windows that have a problem of their own. Each file has one, with its portable
kernel, and `tables.py` has their tables.
"""
