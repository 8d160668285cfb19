"""What the portable forms are built from: stock TensorFlow ops, which also supply their gradients.

XLA needs every shape to follow from other shapes, so nothing here is ever filtered out. An entry
that does not count, such as padding or a bad index, keeps its place and gets the index -1.
"""
