"""The rest of the family, built from the window geometry and kernels."""
