"""Each file adds one feature, such as masks or bins, on top of kernels that know nothing of it."""
