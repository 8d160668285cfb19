"""The updates as calls of our kernels."""
