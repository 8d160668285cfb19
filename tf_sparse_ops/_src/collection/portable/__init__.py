"""A collection in stock TensorFlow ops."""
