"""The plainest correct kernels, on the stable public API of JAX."""
