"""Vectorised C++ kernels for CPUs, called through `jax.ffi`."""
