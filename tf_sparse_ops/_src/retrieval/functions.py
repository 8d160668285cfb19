"""A softmax over a catalogue, a search in it, and attention over histories of uneven length."""

from __future__ import annotations

import math
import numbers

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.retrieval import native, portable
from tf_sparse_ops._src.stock.checks import require
from tf_sparse_ops._src.tables.bags import as_ids, checked_splits
from tf_sparse_ops._src.target import choose
from tf_sparse_ops._src.tensors import Size, num_rows, widen
from tf_sparse_ops._src.types import BagsLike, TensorLike

ACTIVATIONS = ("softmax", "silu")


def softmax_loss(
    queries: TensorLike,
    items: TensorLike,
    targets: TensorLike,
    *,
    temperature: float | TensorLike = 1.0,
    log_q: TensorLike | None = None,
    item_ids: TensorLike | None = None,
) -> tf.Tensor:
    """Gives each query's cross-entropy over all rows of `items`, with no array of all the logits.

    A logit is `query . item / temperature - log_q[item]`.

    >>> losses = tso.softmax_loss([[1.0], [1.0]], [[2.0], [2.0]], targets=[0, -1])
    >>> losses.numpy().astype(float).round(4).tolist()
    [0.6931, 0.0]

    Args:
        queries: `[B, D]` floats.
        items: `[N, D]`, of the same type.
        targets: `[B]`: the right row for each query. -1 is padding, whose loss and gradient are 0.
        temperature: A positive number, or a scalar tensor, which may be trained.
        log_q: `[N]`: the logarithm of the chance that each row was drawn.
        item_ids: `[N]` integers or strings. Another row with the target's id is then left out.

    Returns:
        `[B]`, in the type of `queries`.
    """
    queries, items = _as_queries_and_items(queries, items)
    targets = arguments.as_indices("targets", targets)
    arguments.check_shape("targets", targets, [_rows(queries)])
    dtype, queries, items = queries.dtype, widen(queries), widen(items)
    shifts = [] if log_q is None else [_as_wide("log_q", log_q, items.dtype)]
    ids = [] if item_ids is None else [tf.cast(as_ids("item_ids", item_ids), tf.int64)]
    for name, given in ("log_q", shifts), ("item_ids", ids):
        for each in given:
            arguments.check_shape(name, each, [_rows(items)])
    losses = choose(native.softmax_loss, portable.softmax_loss)(
        _over_temperature(queries, temperature), items, shifts, targets, ids
    )
    return tf.cast(losses, dtype)


def top_k(
    queries: TensorLike, items: TensorLike, k: int, *, exclude: BagsLike | None = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """Finds exactly the `k` rows of `items` whose dot product with each query is highest.

    Of equal scores the lower index comes first. A score of NaN is an error.

    >>> scores, indices = tso.top_k([[1.0]], [[1.0], [3.0], [3.0], [2.0]], 2, exclude=[[1]])
    >>> scores.numpy().tolist(), indices.numpy().tolist()
    ([[3.0, 2.0]], [[2, 3]])

    Args:
        queries: `[B, D]` floats.
        items: `[N, D]`, of the same type.
        k: How many rows to return for each query.
        exclude: The rows that each query must not get: dense `[B, L]`, ragged or sparse. -1 is
            padding.

    Returns:
        The scores and the int64 indices, each `[B, k]` and best first. Where no row is left, they
        are -inf and -1.
    """
    queries, items = _as_queries_and_items(queries, items)
    k = arguments.integer("k", k)
    owners = excluded = tf.constant([], tf.int64)
    if exclude is not None:
        owners, values = pairs_of(exclude, num_rows(queries))
        excluded = tf.cast(arguments.as_indices("exclude", values), tf.int64)
    scores, indices = choose(native.top_k, portable.top_k)(
        widen(queries), widen(items), k, owners, excluded
    )
    return tf.cast(scores, queries.dtype), indices


def sequence_attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    row_splits: TensorLike,
    *,
    causal: bool = True,
    scale: float | TensorLike | None = None,
    activation: str = "softmax",
) -> tf.Tensor:
    """Lets each place attend within its own sequence. The sequences lie end to end.

    >>> same, values = tf.zeros([3, 1, 4]), [[[1.0]], [[3.0]], [[10.0]]]
    >>> tso.sequence_attention(same, same, values, row_splits=[0, 2, 3]).numpy().tolist()
    [[[1.0]], [[2.0]], [[10.0]]]

    Args:
        query: `[T, H, C]` floats, for `T` places and `H` heads.
        key: `[T, H, C]`, of the same type.
        value: `[T, H, V]`, of the same type.
        row_splits: Sequence `i` is the places from `row_splits[i]` up to `row_splits[i + 1]`.
        causal: Whether a place sees only itself and those before it.
        scale: The factor of the dot products. By default `C ** -0.5`.
        activation: `"softmax"`, or `"silu"`, which weighs by the SiLU of each scaled product and
            does not normalize.

    Returns:
        `[T, H, V]`, in the type of `query`.
    """
    query = arguments.as_floats("query", query)
    key = arguments.as_dtype("key", key, query.dtype)
    value = arguments.as_dtype("value", value, query.dtype)
    row_splits = arguments.as_indices("row_splits", row_splits)
    activation = arguments.choice("activation", activation, ACTIVATIONS)
    for name, tensor in ("query", query), ("key", key), ("value", value):
        arguments.check_rank(name, tensor, 3)
    arguments.check_rank("row_splits", row_splits, 1)
    shape = query.shape.with_rank(3)
    arguments.check_shape("key", key, shape)
    arguments.check_shape("value", value, [*shape[:2], None])

    dtype, query = query.dtype, widen(query)
    if scale is None and shape[2] is None:
        scale = tf.math.rsqrt(tf.cast(tf.maximum(tf.shape(query)[2], 1), query.dtype))
    elif scale is None:
        scale = max(shape[2], 1) ** -0.5
    if not isinstance(scale, numbers.Real):
        query, scale = query * _as_scalar("scale", scale, query.dtype), 1.0
    out = choose(native.sequence_attention, portable.sequence_attention)(
        query,
        widen(key),
        widen(value),
        row_splits,
        tf.constant(float(scale), tf.float64),
        causal=bool(causal),
        activation=activation,
    )
    return tf.cast(out, dtype)


def pairs_of(exclude: BagsLike, queries: Size) -> tuple[tf.Tensor, tf.Tensor]:
    """For each entry of the bags, its query and its value."""
    if not isinstance(exclude, tf.RaggedTensor | tf.SparseTensor):
        listed = exclude if isinstance(exclude, list | tuple) else []
        is_uneven = len({len(bag) for bag in listed if isinstance(bag, list)}) > 1
        exclude = (
            tf.ragged.constant(exclude) if is_uneven else arguments.as_tensor("exclude", exclude)
        )
    arguments.check_rank("exclude", exclude, 2)
    if isinstance(exclude, tf.SparseTensor):
        bags, owners, values = exclude.dense_shape[0], exclude.indices[:, 0], exclude.values
    elif isinstance(exclude, tf.RaggedTensor):
        values, bags = exclude.values, exclude.nrows(tf.int64)
        ends = tf.cast(checked_splits("exclude", exclude.row_splits, values)[1:], tf.int64)
        places = tf.range(num_rows(values), dtype=tf.int64)
        owners = tf.searchsorted(ends, places, side="right", out_type=tf.int64)
    else:
        values, (bags, length) = (
            tf.reshape(exclude, [-1]),
            tf.unstack(tf.shape(exclude, "int64"), 2),
        )
        owners = tf.range(num_rows(values), dtype=tf.int64) // tf.maximum(length, 1)
    message = "`exclude` must have a bag for each of {queries} queries, but has {bags}"
    with require(bags == queries, message, queries=queries, bags=bags):
        return tf.identity(owners), values


def checked_temperature(temperature: float) -> float:
    if not 0 < temperature < math.inf:
        raise ValueError(f"`temperature` = {temperature} must be positive and finite")
    return float(temperature)


def _as_queries_and_items(queries: TensorLike, items: TensorLike) -> tuple[tf.Tensor, tf.Tensor]:
    queries = arguments.as_floats("queries", queries)
    items = arguments.as_dtype("items", items, queries.dtype)
    arguments.check_rank("queries", queries, 2)
    arguments.check_shape("items", items, [None, queries.shape.with_rank(2)[1]])
    return queries, items


def _rows(matrix: tf.Tensor) -> int | None:
    rows: int | None = matrix.shape.with_rank(2)[0]
    return rows


def _as_wide(name: str, value: TensorLike, dtype: tf.DType) -> tf.Tensor:
    """Floats of any type, in the type of the sums."""
    given = arguments.as_tensor(name, value, dtype)
    arguments.check_dtype(name, given.dtype, arguments.FLOAT_TYPES)
    return tf.cast(given, dtype)


def _as_scalar(name: str, value: TensorLike, dtype: tf.DType) -> tf.Tensor:
    scalar = _as_wide(name, value, dtype)
    arguments.check_rank(name, scalar, 0)
    return tf.ensure_shape(scalar, [])


def _over_temperature(queries: tf.Tensor, temperature: float | TensorLike) -> tf.Tensor:
    if isinstance(temperature, int | float):
        return queries if temperature == 1 else queries / checked_temperature(temperature)
    given = _as_scalar("temperature", temperature, queries.dtype)
    message = "`temperature` = {value} must be positive and finite"
    with require((given > 0) & (given < math.inf), message, value=given):
        return queries / given
