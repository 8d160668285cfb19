"""Reads rows out of a table's shards, each on its own device."""

import tensorflow as tf

from tf_sparse_ops._src.tables.native.bags import pool_bags
from tf_sparse_ops._src.tables.specs import Lookup
from tf_sparse_ops._src.tensors import widen


def read_shards(
    shards: list[tf.Tensor], dtype: tf.DType, sizes: tf.Tensor, rows: tf.Tensor
) -> tf.Tensor:
    """Each distinct row travels once, and so does its gradient."""
    starts = tf.cumsum(sizes, exclusive=True)
    distinct, distinct_of = tf.unique(rows)
    part_of = tf.searchsorted(starts, distinct, side="right")
    padding, *parts = tf.dynamic_partition(distinct, part_of, len(shards) + 1)
    fetched = [
        widen(_take(shard, dtype, part - starts[i]))
        for i, (shard, part) in enumerate(zip(shards, parts, strict=True))
    ]
    order = tf.dynamic_partition(tf.range(tf.size(distinct)), part_of, len(parts) + 1)
    places = tf.math.invert_permutation(tf.concat(order, axis=0)) - tf.size(padding)
    return _take(tf.concat(fetched, axis=0), fetched[0].dtype, tf.gather(places, distinct_of))


def _take(table: tf.Tensor, dtype: tf.DType, rows: tf.Tensor) -> tf.Tensor:
    """`tf.gather`, with zeros for -1 and a gradient that is summed the same way on every run."""
    return pool_bags(Lookup.of_rows(rows), table, dtype)[0]
