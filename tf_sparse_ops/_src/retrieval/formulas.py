"""The ops in stock TensorFlow, on checked input. They take a block of scores at a time."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_sparse_ops._src.stock.segments import replace, take

_BLOCK_QUERIES, _TILE_PLACES = 64, 16


def in_blocks(compute: Callable[..., Any], types: Any, *of_queries: tf.Tensor) -> Any:
    """Joins what `compute` gives for each block of the rows. Zeros fill up the last block."""
    count = tf.shape(of_queries[0])[0]
    size = tf.maximum(tf.minimum(count, _BLOCK_QUERIES), 1)
    blocks = tf.maximum((count + size - 1) // size, 1)

    def cut(rows: tf.Tensor) -> tf.Tensor:
        padded = tf.pad(rows, [[0, blocks * size - count]] + [[0, 0]] * (rows.shape.rank - 1))
        return tf.reshape(padded, tf.concat([[blocks, size], tf.shape(rows)[1:]], axis=0))

    def joined(parts: tf.Tensor) -> tf.Tensor:
        return tf.reshape(parts, tf.concat([[blocks * size], tf.shape(parts)[2:]], axis=0))[:count]

    parts = tf.map_fn(
        lambda block: compute(*block),
        tuple(map(cut, of_queries)),
        parallel_iterations=1,
        fn_output_signature=types,
    )
    return tf.nest.map_structure(joined, parts)


def softmax_loss(
    queries: tf.Tensor, items: tf.Tensor, log_q: tf.Tensor, targets: tf.Tensor, ids: tf.Tensor
) -> tf.Tensor:
    queries = replace(queries, targets[:, None] < 0, 0)
    of_targets = tf.reduce_sum(queries * take(items, targets), axis=1) - take(log_q, targets)

    def losses(queries: tf.Tensor, of_targets: tf.Tensor, target_ids: tf.Tensor) -> tf.Tensor:
        leads = tf.matmul(queries, items, transpose_b=True) - log_q - of_targets[:, None]
        of_rivals = replace(leads, ids == target_ids[:, None], -math.inf)
        return tf.reduce_logsumexp(tf.pad(of_rivals, [[0, 0], [1, 0]]), axis=1)

    each = in_blocks(losses, queries.dtype, queries, of_targets, take(ids, targets))
    return replace(each, targets < 0, 0)


def scores_of(queries: tf.Tensor, items: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """`[B, k]`, with 0 where an index is -1."""
    k = tf.shape(indices)[1]
    filled = indices[:, : tf.minimum(k, tf.shape(items)[0])]  # With no items, there is no row 0.
    rows = replace(tf.gather(items, tf.maximum(filled, 0)), filled[..., None] < 0, 0)
    scores = tf.reduce_sum(queries[:, None] * rows, axis=2)
    return tf.pad(scores, [[0, 0], [0, k - tf.shape(filled)[1]]])


def sequence_attention(
    query: tf.Tensor,
    key: tf.Tensor,
    value: tf.Tensor,
    row_splits: tf.Tensor,
    *,
    causal: bool,
    activation: str,
) -> tf.Tensor:
    """Cuts each sequence into tiles, and takes all of them through their n-th tile of keys."""
    splits, size = tf.cast(row_splits, tf.int32), tf.shape(query)[0]
    # The tiles are numbered so that their count follows from the shapes, as XLA needs.
    first_tiles = splits // _TILE_PLACES + tf.range(tf.size(splits))
    tiles = tf.range(size // _TILE_PLACES + tf.size(splits))
    sequences = tf.searchsorted(first_tiles, tiles, side="right") - 1
    starts = tf.gather(splits, sequences)[:, None]
    ends = tf.gather(tf.concat([splits[1:], splits[-1:]], axis=0), sequences)[:, None]

    def places_of(tile_in_sequence: tf.Tensor) -> tf.Tensor:
        places = starts + tile_in_sequence * _TILE_PLACES + tf.range(_TILE_PLACES)
        return tf.where(places < ends, places, -1)

    own = places_of((tiles - tf.gather(first_tiles, sequences))[:, None])
    queries = tf.transpose(take(query, own), [0, 2, 1, 3])

    def absorb(step: tf.Tensor, highest: tf.Tensor, sums: tf.Tensor, out: tf.Tensor) -> Any:
        others = places_of(step)
        keys, values = (tf.transpose(take(x, others), [0, 2, 1, 3]) for x in (key, value))
        scores = tf.matmul(queries, keys, transpose_b=True)
        hidden = others[:, None, None, :] < 0
        if causal:
            hidden |= others[:, None, None, :] > own[:, None, :, None]
        if activation == "silu":
            scores = replace(scores, hidden, 0)
            return step + 1, highest, sums, out + (scores * tf.sigmoid(scores)) @ values
        scores = replace(scores, hidden, -math.inf)
        top = tf.stop_gradient(tf.maximum(highest, tf.reduce_max(scores, 3, keepdims=True)))
        terms, shrinkage = tf.exp(scores - top), tf.exp(tf.stop_gradient(highest) - top)
        sums = sums * shrinkage + tf.reduce_sum(terms, axis=3, keepdims=True)
        return step + 1, top, sums, out * shrinkage + terms @ values

    longest = tf.reduce_max(ends - starts)
    of_places = tf.shape(queries)[:3]
    zeros = tf.zeros(tf.concat([of_places, [1]], axis=0), query.dtype)
    out = tf.zeros(tf.concat([of_places, tf.shape(value)[2:]], axis=0), query.dtype)
    any_shape = tf.TensorShape([None] * 4)
    _, _, sums, out = tf.while_loop(
        lambda step, *_: (step == 0) | (step * _TILE_PLACES < longest),
        absorb,
        (tf.constant(0), zeros + query.dtype.min, zeros, out),
        (tf.TensorShape([]), any_shape, any_shape, any_shape),
        parallel_iterations=1,
        maximum_iterations=size // _TILE_PLACES + 1,
    )
    if activation == "softmax":
        out /= replace(sums, own[:, None, :, None] < 0, 1)
    by_place = tf.math.unsorted_segment_sum(
        tf.transpose(out, [0, 2, 1, 3]), own, tf.maximum(size, 1)
    )
    return tf.reshape(by_place[:size], tf.shape(value))
