"""Reads rows out of a table's shards. Each shard gives zeros for the rows of the others."""

import tensorflow as tf

from tf_sparse_ops._src.stock.segments import replace
from tf_sparse_ops._src.tables.portable.pools import read_rows


def read_shards(
    shards: list[tf.Tensor], dtype: tf.DType, sizes: tf.Tensor, rows: tf.Tensor
) -> tf.Tensor:
    starts, ends = tf.cumsum(sizes, exclusive=True), tf.cumsum(sizes)
    return sum(
        read_rows(shard, dtype, _within(rows, starts[i], ends[i])) for i, shard in enumerate(shards)
    )


def _within(rows: tf.Tensor, start: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
    return replace(rows - start, (rows < start) | (rows >= end), -1)
