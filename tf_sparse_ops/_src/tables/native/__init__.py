"""The bags as calls of our kernels, and their gradients."""
