"""A collection as calls of our kernels, and their gradients."""
