"""The collection's Keras classes."""
