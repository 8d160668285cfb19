"""The graph ops as calls of our kernels, and their gradients."""
