"""The raw ops of the dense layers, and their gradients."""
