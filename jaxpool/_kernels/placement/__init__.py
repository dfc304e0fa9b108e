"""Unpooling: its problem, its table, and its kernels."""
