"""Whole pages: as the rows of `[B, L, F]`, or checked in a flat list of items."""

import tensorflow as tf

from tf_sparse_ops._src import arguments, target
from tf_sparse_ops._src.ranking.functions import make_rank_offset, rank_attention
from tf_sparse_ops._src.stock.checks import as_list, require, require_each, with_shape
from tf_sparse_ops._src.stock.segments import numbers, reduced, replace, sums, take
from tf_sparse_ops._src.tensors import num_rows
from tf_sparse_ops._src.types import TensorLike


def attend_within_pages(
    x: tf.Tensor,
    ranks: TensorLike | None,
    mask: TensorLike | None,
    rank_param: TensorLike,
    max_rank: int,
    allow_gaps: bool,
) -> tf.Tensor:
    shape = tf.shape(x, tf.int64)
    grid, items = shape[:2], shape[0] * shape[1]
    pages = tf.broadcast_to(numbers(shape[0])[:, None], grid)
    if ranks is None:
        shown = tf.broadcast_to(numbers(shape[1]) + 1, grid)
    else:
        shown = tf.cast(_for_each_item("ranks", arguments.as_indices("ranks", ranks), x), tf.int64)
    if mask is not None:
        present = _for_each_item("mask", arguments.as_tensor("mask", mask), x)
        shown = replace(shown, ~tf.cast(present, tf.bool), 0)
    if ranks is not None:
        shown = _distinct(tf.ensure_shape(shown, [None, None]), pages, max_rank)
    elif not allow_gaps and (x.shape[1] is None or x.shape[1] > max_rank):
        shown = _within(shown, max_rank)

    table = make_rank_offset(tf.reshape(pages, [-1]), tf.reshape(shown, [-1]), max_rank)
    flat = rank_attention(tf.reshape(x, [items, shape[2]]), table, rank_param, max_rank)
    output = tf.reshape(flat, tf.concat([grid, flat.shape[1:]], axis=0))
    return tf.ensure_shape(output, x.shape[:2].concatenate(flat.shape[1:]))


def _for_each_item(name: str, values: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    arguments.check_shape(name, values, x.shape[:2])
    return with_shape(name, values, tf.shape(x, tf.int64)[:2])


def _distinct(ranks: tf.Tensor, pages: tf.Tensor, max_rank: int) -> tf.Tensor:
    """`make_rank_offset` checks this too, but would name a place in the flattened list."""
    shape, ranked = tf.shape(ranks, tf.int64), (ranks >= 1) & (ranks <= max_rank)
    places = replace(pages * max_rank + ranks - 1, ~ranked, -1)
    items = tf.reshape(numbers(shape[0] * shape[1]), shape)
    holders = reduced(tf.math.unsorted_segment_min, items, places, shape[0] * max_rank)
    is_first = (take(holders, places) == items) | ~ranked
    with require_each(is_first, "ranks", ranks, "repeats a rank on the same page"):
        return tf.identity(ranks)


def _within(ranks: tf.Tensor, max_rank: int) -> tf.Tensor:
    message = (
        f"A page has an item at position {{last}}, but `max_rank` is {max_rank}, so it would take "
        "no part and get zeros. Raise `max_rank`, or if that is meant, pass `ranks=` or make the "
        "layer with `allow_gaps=True`."
    )
    last = tf.reduce_max(ranks)
    with require(last <= max_rank, message, last=last):
        return tf.identity(ranks)


def ranks_of_whole_pages(page_ids: TensorLike, ranks: TensorLike) -> tf.Tensor:
    """A page that a batch has cut shows in its later part, whose ranks exceed its size."""
    pages, ranks = arguments.as_index_pair(("page_ids", "ranks"), page_ids, ranks, labels=True)
    if target.current().form is target.Form.XLA:  # It cannot raise.
        return ranks
    pages = as_list("page_ids", pages)
    ranks = tf.cast(with_shape("ranks", ranks, [num_rows(pages)]), tf.int64)
    page_of = tf.unique(pages, tf.int64).idx
    sizes = tf.gather(sums(tf.cast(ranks >= 1, tf.float64), page_of, num_rows(pages)), page_of)
    rule = (
        "is more than its page has items in this batch. `fit` and `predict` cut arrays into "
        "batches, and so cut pages: give `x` as [B, L, F], or batch whole pages. If ranks are "
        "meant to be missing, make the layer with `allow_gaps=True`."
    )
    with require_each(tf.cast(ranks, tf.float64) <= sizes, "ranks", ranks, rule):
        return tf.identity(ranks)
