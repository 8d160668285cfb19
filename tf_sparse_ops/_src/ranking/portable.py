"""Rank attention, and its table."""

import tensorflow as tf

from tf_sparse_ops._src.stock.checks import as_list, require, require_each, with_shape
from tf_sparse_ops._src.stock.segments import as_matrix, counts, first_equal, numbers, take
from tf_sparse_ops._src.tensors import num_rows, widen


def rank_attention(
    x: tf.Tensor, table: tf.Tensor, rank_param: tf.Tensor, max_rank: int
) -> tf.Tensor:
    """Multiplies every row by every block, and then picks the products that the table names."""
    dtype = x.dtype
    x, table, rank_param = (tf.ensure_shape(widen(t), [None, None]) for t in (x, table, rank_param))
    static_shape = x.shape[:1].merge_with(table.shape[:1]).concatenate(rank_param.shape[1:])
    items, features = tf.unstack(tf.shape(x, tf.int64))
    units, pairs = tf.shape(rank_param, tf.int64)[1], tf.shape(table, tf.int64)[1] // 2
    mismatch = f"`max_rank` = {max_rank} does not match `rank_offset`, which has {{pairs}} pairs"
    with require(not max_rank or pairs == max_rank, mismatch, pairs=pairs):
        table = with_shape("rank_offset", tf.cast(table, tf.int64), [items, 2 * pairs + 1])
    blocks = pairs * pairs
    rank_param = with_shape("rank_param", rank_param, [blocks * features, units])

    products = _products_named_by(table, items, pairs)
    # Zeros in the rows that a block is not used on keep a NaN there out of the gradients.
    used = tf.reshape(counts(products, blocks * items) > 0, [blocks, items, 1])
    every_product = tf.where(used, x, 0) @ tf.reshape(rank_param, [blocks, features, units])
    picked = take(tf.reshape(every_product, [blocks * items, units]), products)
    return tf.ensure_shape(tf.cast(tf.reduce_sum(picked, axis=1), dtype), static_shape)


def _products_named_by(table: tf.Tensor, items: tf.Tensor, max_rank: tf.Tensor) -> tf.Tensor:
    """For each pair, `block * items + row`."""
    own, ranks, rows = table[:, :1], table[:, 1::2], table[:, 2::2]
    present, inside = (own >= 1) & (ranks >= 1), (rows >= 0) & (rows < items)
    fine = _interleaved(own <= max_rank, ranks <= max_rank, inside | ~present)
    rule = "is a rank above `max_rank` = {max_rank}, or a row that is not in [0, {items})"
    with require_each(fine, "rank_offset", table, rule, max_rank=max_rank, items=items):
        used = present & inside & (own <= max_rank) & (ranks <= max_rank)
        return tf.where(used, ((own - 1) * max_rank + ranks - 1) * items + rows, -1)


def make_rank_offset(pages: tf.Tensor, ranks: tf.Tensor, max_rank: int) -> tf.Tensor:
    pages = as_list("page_ids", pages)
    size = num_rows(pages)
    ranks, items = tf.cast(with_shape("ranks", ranks, [size]), tf.int64), numbers(size)
    page, ranked = first_equal(pages), (ranks >= 1) & (ranks <= max_rank)
    place = tf.where(ranked, page * max_rank + ranks - 1, -1)
    holders = tf.math.unsorted_segment_min(items, place, size * max_rank)
    listed = ranked & (take(holders, place) == items)
    with require_each(listed | ~ranked, "ranks", ranks, "repeats a rank on the same page"):
        rows = tf.gather(tf.reshape(holders, [size, max_rank]), page)
    present = listed[:, None] & (rows < size)
    table = _interleaved(
        tf.where(listed, ranks, -1)[:, None],
        tf.where(present, numbers(max_rank) + 1, -1),
        tf.where(present, rows, -1),
    )
    return tf.ensure_shape(tf.cast(table, tf.int32), [pages.shape[0], 2 * max_rank + 1])


def _interleaved(own: tf.Tensor, ranks: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """The layout of `rank_offset`."""
    return tf.concat([own, as_matrix(tf.stack([ranks, rows], axis=2))], axis=1)
