"""The graph ops as Keras layers, and the convolutions made of them."""
