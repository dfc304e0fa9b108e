"""Makes the kernels differentiable, and lets every transform and mesh apply to them."""
