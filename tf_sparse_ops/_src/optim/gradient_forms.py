"""A gradient, sparse or dense, in the forms that Keras's stages of a step can work on."""

from typing import Self

import tensorflow as tf

from tf_sparse_ops._src.gradients import Gradient, values_of, with_values
from tf_sparse_ops._src.row_sums import summed_rows
from tf_sparse_ops._src.stock.segments import first_equal, numbers
from tf_sparse_ops._src.target import choose
from tf_sparse_ops._src.tensors import num_rows, widen


def widened(grad: Gradient) -> Gradient:
    return with_values(grad, widen(tf.convert_to_tensor(values_of(grad))))


def with_repeats_summed(grad: Gradient) -> Gradient:
    """The portable form keeps its length: a row's first entry has the sum, and the others 0."""
    if not isinstance(grad, tf.IndexedSlices):
        return grad
    rows, row_of = choose(tf.unique, lambda rows: (rows, first_equal(rows)))(grad.indices)
    entries = numbers(num_rows(grad.values))
    sums = summed_rows(grad.values, entries, row_of, num_rows(rows))
    return tf.IndexedSlices(sums, rows, grad.dense_shape)


class _DivisibleSlices(tf.IndexedSlices):
    def __truediv__(self, divisor: float) -> Self:
        return type(self)(self.values / divisor, self.indices, self.dense_shape)


def divisible(grad: Gradient) -> Gradient:
    """Keras unscales with `/`, which `tf.IndexedSlices` lacks and a half type underflows in."""
    grad = widened(grad)
    if isinstance(grad, tf.IndexedSlices):
        return _DivisibleSlices(grad.values, grad.indices, grad.dense_shape)
    return grad
