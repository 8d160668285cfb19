"""Items' own ids, which are integers or strings."""

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.stock.checks import require_each
from tf_sparse_ops._src.stock.segments import numbers, reduced
from tf_sparse_ops._src.tables.bags import as_ids
from tf_sparse_ops._src.tensors import num_rows
from tf_sparse_ops._src.types import TensorLike


def padding_of(ids: tf.Tensor) -> tf.Tensor:
    return tf.constant("" if ids.dtype == tf.string else -1, ids.dtype)


def as_own_ids(name: str, value: TensorLike, like: tf.Tensor | None = None) -> tf.Tensor:
    """int64 or strings, which must be of the kind that `like` is."""
    ids = arguments.as_indices(name, value, labels=True)
    ids = ids if ids.dtype == tf.string else tf.cast(ids, tf.int64)
    if like is not None and ids.dtype != like.dtype:
        raise TypeError(
            f"`{name}` is {ids.dtype.name}, so it can match none of the items' ids, which are "
            f"{like.dtype.name}"
        )
    return ids


def keys_of(ids: tf.Tensor) -> tf.Tensor:
    """int64, with -1 for padding. A string has the hash by which the tables know it."""
    if ids.dtype != tf.string:
        return ids
    return tf.where(ids == "", tf.constant(-1, tf.int64), as_ids("ids", ids))


def rows_of(wanted: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    """Where each wanted key first stands among `keys`, or -1. Only the wanted ones are sorted."""
    ordered = tf.sort(tf.concat([wanted, [-1]], axis=0))
    last = num_rows(ordered) - 1
    places = tf.minimum(tf.searchsorted(ordered, keys, out_type=tf.int64), last)
    places = tf.where((tf.gather(ordered, places) == keys) & (keys != -1), places, -1)
    firsts = reduced(tf.math.unsorted_segment_min, numbers(num_rows(keys)), places, last + 1)
    rows = tf.gather(firsts, tf.searchsorted(ordered, wanted))
    return tf.where(rows < num_rows(keys), rows, -1)


def rows_of_targets(targets: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """`rows`, once it is sure that only padding has none."""
    rule = 'is not among the items\' ids. Add it to them, or give -1 or "" for no target.'
    with require_each((rows >= 0) | (targets == padding_of(targets)), "targets", targets, rule):
        return tf.identity(rows)


def ids_at(ids: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Padding where a row is -1."""
    return tf.gather(tf.concat([[padding_of(ids)], ids], axis=0), rows + 1)
