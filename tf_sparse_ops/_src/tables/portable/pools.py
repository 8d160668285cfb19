"""Reads the blocks of each id's vector out of a pool: a tensor, or a variable's handle."""

from collections.abc import Callable
from typing import NamedTuple, Self

import tensorflow as tf

from tf_sparse_ops._src import target
from tf_sparse_ops._src.compat.variables import shape_of
from tf_sparse_ops._src.stock.checks import require
from tf_sparse_ops._src.stock.segments import (
    as_matrix,
    counts,
    first_equal,
    numbers,
    replace,
    sums,
    take,
)
from tf_sparse_ops._src.tensors import Size, num_rows, widen

Reader = Callable[[tf.Tensor], tf.Tensor]
"""From a list of pool rows to their contents, in the type that sums are kept in."""


class Layout(NamedTuple):
    rows: Size
    block: Size
    dim: Size

    @classmethod
    def of(cls, pool_shape: tf.Tensor, dim: int, hash: str) -> Self:
        known = tf.get_static_value(pool_shape)
        if known is None:
            rank = num_rows(pool_shape)
            message = "`weights` must have shape [M] or [rows, block], but has shape {shape}"
            with require((rank == 1) | (rank == 2), message, shape=pool_shape):
                rows, block = pool_shape[0], tf.reduce_prod(pool_shape[1:])
            block = dim if hash == "none" and dim else block
        else:
            rows, block = int(known[0]), int(known[1:].prod())
        return cls(rows, block, block if hash == "none" else dim)

    def blocks_per_id(self) -> Size:
        return -(-self.dim // self.block)

    def vectors(self, read: Reader, slots: tf.Tensor) -> tf.Tensor:
        """`[ids, dim]`, from the `[ids, blocks]` rows that hold them."""
        blocks = read(tf.reshape(slots, [-1]))
        width = tf.shape(slots, tf.int64)[1] * self.block
        whole = tf.reshape(blocks, [num_rows(slots), width])
        return whole if self.dim is self.block else whole[:, : self.dim]

    def positions(self, slots: tf.Tensor) -> tf.Tensor:
        """In the flattened pool, from the `[..., dim]` rows that hold each column."""
        return replace(slots * self.block + numbers(self.dim) % self.block, slots < 0, -1)

    def winning_values(
        self, read: Reader, slots: tf.Tensor, winners: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """A max and its `max_indices`, from the `[bags, dim]` numbers of the ids that won.

        Only rows that hold a winner are read, as an optimizer steps every row of a gradient.
        """
        first_blocks = winners * tf.shape(slots, tf.int64)[1]
        blocks = replace(first_blocks + numbers(self.dim) // self.block, winners < 0, -1)
        slots = tf.reshape(slots, [-1])
        contents = read(tf.where(counts(blocks, num_rows(slots)) > 0, slots, -1))
        values = take(tf.reshape(contents, [-1]), self.positions(blocks))
        return values, self.positions(take(slots + 1, blocks) - 1)


def whole_pool(pool: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """This copies nothing, unless the variable has been gathered from or scattered into."""
    if pool.dtype != tf.resource:
        return pool
    return tf.raw_ops.ReadVariableOp(resource=pool, dtype=dtype)


def gathered(pool: tf.Tensor, dtype: tf.DType, rows: tf.Tensor) -> tf.Tensor:
    """In an export, a fused bag may read the table whole, and must find it not gathered from."""
    if pool.dtype == tf.resource and not target.current().is_in_cpu_export:
        return tf.raw_ops.ResourceGather(resource=pool, indices=rows, dtype=dtype)
    return tf.gather(whole_pool(pool, dtype), rows)


def read_rows(pool: tf.Tensor, dtype: tf.DType, rows: tf.Tensor) -> tf.Tensor:
    """The gradient is sparse if the pool is a matrix."""
    shape = shape_of(pool)
    # A branch that is not taken gives a whole table of zeros, and XLA needs both to be one size.
    if shape.shape != [2] or target.current().is_xla_branch:
        return take(widen(as_matrix(whole_pool(pool, dtype))), rows)

    # In place of -1 goes a row that is read anyway, so that the gradient names no other.
    filled = tf.where(rows < 0, tf.maximum(tf.reduce_max(rows), 0), rows)
    if (known := tf.get_static_value(shape)) is None or known[0] == 0:
        filled = filled[: num_rows(rows) * tf.minimum(shape[0], 1)]  # An empty table has none.
    found = _with_gradient_by_row(widen(gathered(pool, dtype, filled)), filled)
    return take(found, replace(numbers(num_rows(rows)), rows < 0, -1))


@tf.custom_gradient
def _with_gradient_by_row(
    found: tf.Tensor, rows: tf.Tensor
) -> tuple[tf.Tensor, Callable[[tf.Tensor], tuple[tf.Tensor, None]]]:
    """A row's first reader takes its whole gradient, and its others take zeros.

    So a half type is rounded once, and Keras's optimizers, which square each entry by itself,
    square the sum as they do with the kernels.
    """

    def gradient(grad: tf.Tensor) -> tuple[tf.Tensor, None]:
        return sums(tf.convert_to_tensor(grad), first_equal(rows), num_rows(rows)), None

    return tf.identity(found), gradient
