"""Every private name of TensorFlow and Keras that the package uses, checked at import."""
