"""The softmax loss, the search and attention within sequences, with the kernels' checks."""

import math

import tensorflow as tf

from tf_sparse_ops._src.retrieval import formulas
from tf_sparse_ops._src.stock.checks import (
    as_list,
    checked_index,
    require,
    require_each,
    with_shape,
)
from tf_sparse_ops._src.stock.segments import counts, numbers, replace
from tf_sparse_ops._src.stock.surrogates import differentiated_as
from tf_sparse_ops._src.tensors import num_rows, size_of


def _checked_rows(queries: tf.Tensor, items: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    queries, items = (tf.ensure_shape(each, [None, None]) for each in (queries, items))
    return queries, with_shape("items", items, [num_rows(items), size_of(queries, 1)])


def softmax_loss(
    queries: tf.Tensor,
    items: tf.Tensor,
    log_q: list[tf.Tensor],
    targets: tf.Tensor,
    item_ids: list[tf.Tensor],
) -> tf.Tensor:
    queries, items = _checked_rows(queries, items)
    count = num_rows(items)
    targets = tf.cast(with_shape("targets", targets, [num_rows(queries)]), tf.int64)
    inside = (targets >= -1) & (targets < count)
    with require_each(inside, "targets", targets, "is not in [-1, {count})", count=count):
        targets = tf.where(inside, targets, -1)
    shifts = with_shape("log_q", log_q[0], [count]) if log_q else tf.zeros([count], items.dtype)
    ids = with_shape("item_ids", item_ids[0], [count]) if item_ids else numbers(count)
    losses = formulas.softmax_loss(queries, items, shifts, targets, ids)
    return tf.ensure_shape(losses, queries.shape[:1])


def top_k(
    queries: tf.Tensor, items: tf.Tensor, k: int, excluded_for: tf.Tensor, excluded: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    queries, items = _checked_rows(queries, items)
    count = num_rows(items)
    excluded_for = checked_index("excluded_for", excluded_for, num_rows(queries))
    inside = (excluded >= -1) & (excluded < count)
    with require_each(inside, "exclude", excluded, "is not in [-1, {count})", count=count):
        excluded_for = tf.where(inside & (excluded >= 0), excluded_for, -1)
    catalogue = tf.stop_gradient(items)

    def best(block: tf.Tensor, own_numbers: tf.Tensor) -> tuple[tf.Tensor, ...]:
        scores = tf.matmul(block, catalogue, transpose_b=True)
        first_nan = tf.argmax(tf.pad(tf.math.is_nan(scores), [[0, 0], [1, 0]]), axis=1) - 1
        # A real -inf must beat an item that is left out, and XLA would put 0 before -0.
        ranked = replace(tf.maximum(scores, scores.dtype.min), scores == 0, 0)
        if excluded.shape[0] != 0:
            rows, size = excluded_for - own_numbers[0], tf.shape(block, tf.int64)[0]
            cells = tf.where((rows >= 0) & (rows < size), rows * count + excluded, -1)
            is_excluded = tf.reshape(counts(cells, size * count) > 0, tf.shape(scores))
            ranked = replace(ranked, is_excluded, -math.inf)
        ranked = tf.pad(ranked, [[0, 0], [0, k]], constant_values=-math.inf)
        top, indices = tf.math.top_k(ranked, k)
        indices = tf.where(top > -math.inf, tf.cast(indices, tf.int64), -1)
        return replace(top, top == top.dtype.min, -math.inf), indices, first_nan

    scores, indices, first_nan = formulas.in_blocks(
        best,
        (items.dtype, tf.int64, tf.int64),
        tf.stop_gradient(queries),
        numbers(num_rows(queries)),
    )
    found = tf.concat([first_nan, [0]], axis=0)
    query = tf.argmax(found >= 0)
    message = "the score of `queries[{query}]` and `items[{item}]` is NaN"
    with require(first_nan < 0, message, query=query, item=tf.gather(found, query)):
        indices = tf.ensure_shape(tf.identity(indices), [queries.shape[0], k])
    scores = differentiated_as(scores, formulas.scores_of(queries, items, indices))
    return tf.ensure_shape(scores, indices.shape), indices


def sequence_attention(
    query: tf.Tensor,
    key: tf.Tensor,
    value: tf.Tensor,
    row_splits: tf.Tensor,
    scale: tf.Tensor,
    *,
    causal: bool,
    activation: str,
) -> tf.Tensor:
    query, value = (tf.ensure_shape(each, [None] * 3) for each in (query, value))
    static_shape = query.shape[:2].merge_with(value.shape[:2]).concatenate(value.shape[2:])
    size, heads = num_rows(query), size_of(query, 1)
    key = with_shape("key", key, [size, heads, size_of(query, 2)])
    value = with_shape("value", value, [size, heads, size_of(value, 2)])
    splits = tf.cast(as_list("row_splits", row_splits), tf.int64)
    with require(num_rows(splits) > 0, "`row_splits` must not be empty"):
        places, last = numbers(num_rows(splits)), num_rows(splits) - 1
        in_order = (splits >= tf.concat([[0], splits[:-1]], axis=0)) & (splits <= size)
    in_order &= ((places > 0) | (splits == 0)) & ((places < last) | (splits == size))
    rule = "is out of order: they must rise from 0 to {size}"
    with require_each(in_order, "row_splits", splits, rule, size=size):
        splits = tf.where(tf.reduce_all(in_order), splits, 0)
    out = formulas.sequence_attention(
        query * tf.cast(scale, query.dtype),
        key,
        value,
        splits,
        causal=causal,
        activation=activation,
    )
    return tf.ensure_shape(out, static_shape)
