"""What the kernels of every problem share."""
