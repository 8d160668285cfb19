"""The Keras layers that own tables."""
