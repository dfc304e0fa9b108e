"""Benchmarks. Run `python -m benchmarks --help` from the checkout."""

import os

# On a GPU, JAX must leave memory for PyTorch and for the conformance suite's process.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
