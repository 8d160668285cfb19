"""The updates as Keras optimizers."""
