"""Statistics of windows that have a problem of their own. Each file has one such problem and its
portable kernel, and `tables.py` has their tables.
"""
