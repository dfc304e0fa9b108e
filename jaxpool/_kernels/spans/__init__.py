"""Spans of rows, which may overlap: their problem, their table, and their kernels."""
