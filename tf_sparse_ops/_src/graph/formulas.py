"""Attention with a row for each edge: the portable form, and the kernels' second derivatives."""

import math
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tf_sparse_ops._src.graph.specs import Attention
from tf_sparse_ops._src.stock.segments import numbers, replace
from tf_sparse_ops._src.tensors import Size, num_rows

_LEAKY_SLOPE = 0.2


class Primitives(NamedTuple):
    take: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
    sums: Callable[[tf.Tensor, tf.Tensor, Size], tf.Tensor]
    softmax: Callable[[tf.Tensor, tf.Tensor, Size], tf.Tensor]


def with_loops(index: tf.Tensor, count: Size) -> tf.Tensor:
    return tf.concat([tf.cast(index, tf.int64), numbers(count)], axis=0)


def attend(
    ops: Primitives, inputs: Attention, src: tf.Tensor, dst: tf.Tensor, self_loops: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """The output, and each message's shares."""
    size, is_replaced = num_rows(inputs.query), tf.zeros_like(dst, tf.bool)
    if self_loops:
        is_replaced = tf.concat([src == dst, tf.zeros([size], tf.bool)], axis=0)
        src, dst = with_loops(src, size), with_loops(dst, size)
    query = ops.take(inputs.query, dst)
    key = _plus(ops.take(inputs.key, src), inputs.edge_key)
    if inputs.attention is None:
        terms = query * key
    else:
        terms = inputs.attention * tf.where(
            query + key > 0, query + key, _LEAKY_SLOPE * (query + key)
        )
    scores = _plus(tf.reduce_sum(terms, axis=2), inputs.bias)
    shares = ops.softmax(replace(scores, is_replaced[:, None], -math.inf), dst, size)
    weights = shares if inputs.keep is None else shares * inputs.keep
    value = _plus(ops.take(inputs.value, src), inputs.edge_value)
    return ops.sums(weights[:, :, None] * value, dst, size), shares


def _plus(x: tf.Tensor, optional: tf.Tensor | None) -> tf.Tensor:
    return x if optional is None else x + optional
