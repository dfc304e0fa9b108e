"""Seeded cases far from the benchmark's layers, to find where the default is the slow choice."""
