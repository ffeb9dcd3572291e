"""The built-in kernels."""
