"""The graph ops in stock TensorFlow ops."""
