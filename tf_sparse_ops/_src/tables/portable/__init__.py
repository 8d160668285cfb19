"""The bags in stock TensorFlow ops."""
