"""The bags as Keras layers."""
