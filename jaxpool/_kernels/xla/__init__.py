"""Tuned portable kernels: what GPUs, TPUs and CPUs without the native library run."""
