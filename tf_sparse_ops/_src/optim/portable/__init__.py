"""The updates in stock TensorFlow ops."""
