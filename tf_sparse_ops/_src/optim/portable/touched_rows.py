"""The rows of a variable that a sparse gradient names."""

from typing import NamedTuple, Self

import tensorflow as tf

from tf_sparse_ops._src.stock.checks import as_list, checked_index, with_shape
from tf_sparse_ops._src.stock.segments import as_matrix, first_equal, sums
from tf_sparse_ops._src.tensors import num_rows, widen


class TouchedRows(NamedTuple):
    """A row stays repeated. Each copy has the whole gradient, and so writes the same values."""

    indices: tf.Tensor
    grad: tf.Tensor

    @classmethod
    def of(cls, var: tf.Variable, grad: tf.Tensor, indices: tf.Tensor, wanted: tf.Tensor) -> Self:
        """Under XLA, nothing is written unless the step is `wanted`."""
        shape = var.shape if var.shape.is_fully_defined() else tf.shape(var, tf.int64)
        shape = tf.constant([1], tf.int64) if var.shape.rank == 0 else tf.cast(shape, tf.int64)
        indices = checked_index("indices", as_list("indices", indices), shape[0])
        grad = with_shape("grad", grad, tf.concat([[num_rows(indices)], shape[1:]], axis=0))
        first = first_equal(indices)
        totals = tf.gather(sums(widen(as_matrix(grad)), first, num_rows(first)), first)
        return cls(tf.where(wanted, indices, -1), totals)

    def read(self, variable: tf.Variable) -> tf.Tensor:
        if variable.shape.rank == 0:
            return tf.reshape(variable, [1, 1])
        return as_matrix(variable.sparse_read(self.indices))

    def write(self, variable: tf.Variable, rows: tf.Tensor) -> None:
        rows = tf.cast(rows, variable.dtype)
        if variable.shape.rank == 0:
            variable.assign(tf.where(self.indices[0] < 0, variable, rows[0, 0]))
            return
        row_shape = variable.shape[1:]
        if not row_shape.is_fully_defined():
            row_shape = tf.shape(variable, tf.int64)[1:]
        shape = tf.concat([[num_rows(rows)], tf.cast(row_shape, tf.int64)], axis=0)
        variable.scatter_update(tf.IndexedSlices(tf.reshape(rows, shape), self.indices))
