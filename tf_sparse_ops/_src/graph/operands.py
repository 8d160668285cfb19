"""Broadcasts the two operands of a message, and lays them out as the raw ops want them.

Only node data is ever expanded or transposed. Edge data is reshaped, which copies nothing.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.target import on_the_host
from tf_sparse_ops._src.tensors import ensure_shape, num_rows, widen
from tf_sparse_ops._src.types import TensorLike

Sizes: TypeAlias = list[int] | tf.Tensor


class Operands(NamedTuple):
    x: tf.Tensor
    y: tf.Tensor
    restore: Callable[[tf.Tensor], tf.Tensor]
    """Gives the raw op's output the caller's axes and type."""


def nodes_and_edges(x: TensorLike, y: TensorLike) -> Operands:
    """`x` as `[nodes, columns, span]`, where the span is the axes that `y` is broadcast along."""
    x, y, shape = _aligned(x, y)
    dtype, sizes, x = x.dtype, _sizes(y), _expanded(x, shape)
    full = _sizes(x)
    order = None
    if isinstance(sizes, list) and isinstance(full, list):
        span = math.prod(f for f, s in zip(full, sizes, strict=True) if s != f)
        axes = sorted(range(len(full)), key=lambda axis: sizes[axis] != full[axis])
        if axes != sorted(axes):
            order = tf.constant(axes)
    else:
        spread = tf.not_equal(tf.cast(sizes, tf.int64), full)
        span = tf.reduce_prod(tf.where(spread, tf.cast(full, tf.int64), 1))
        order = tf.argsort(tf.cast(spread, tf.int32), stable=True)
    if order is not None:
        order = tf.concat([[0], order + 1], axis=0)
        x = tf.transpose(x, order)
    moved = _sizes(x)

    def restore(output: tf.Tensor) -> tf.Tensor:
        output = _with_sizes(tf.cast(output, dtype), moved)
        if order is None:
            return output
        rows = output.shape[:1]
        output = tf.transpose(output, tf.math.invert_permutation(order))
        return ensure_shape(output, rows.concatenate(shape.static))

    columns = _product(sizes)
    return Operands(_with_sizes(x, [columns, span]), _with_sizes(y, [columns]), restore)


def nodes_and_nodes(x: TensorLike, y: TensorLike, *, dot: bool) -> Operands:
    """Both as `[nodes, columns, span]`, where the span is the last axis for a dot product."""
    x, y, shape = _aligned(x, y)
    if dot and x.shape.rank == 1:
        raise ValueError(f'"dot" needs `x` of rank 2 or more, but it has shape {x.shape}')
    x, y = _expanded(x, shape), _expanded(y, shape)
    sizes, static = _sizes(x), shape.static
    layout = [_product(sizes[:-1]), sizes[-1]] if dot else [_product(sizes), 1]
    if dot:
        sizes = [*sizes[:-1], 1] if isinstance(sizes, list) else tf.concat([sizes[:-1], [1]], 0)
        static = static[:-1].concatenate([1])

    def restore(output: tf.Tensor) -> tf.Tensor:
        shaped = _with_sizes(output, sizes)
        shaped.set_shape(output.shape[:1].concatenate(static))
        return shaped

    return Operands(_with_sizes(x, layout), _with_sizes(y, layout), restore)


class _RowShape(NamedTuple):
    static: tf.TensorShape
    sizes: Sizes


def _aligned(x: TensorLike, y: TensorLike) -> tuple[tf.Tensor, tf.Tensor, _RowShape]:
    """The operands with one type and one rank, and the shape of a message."""
    x = arguments.as_floats("x", x)
    y = arguments.as_dtype("y", y, x.dtype)
    arguments.check_has_rows("x", x)
    arguments.check_has_rows("y", y)
    rule = "`y` must have rank 1 or the rank of `x`"
    if x.shape.rank is None or y.shape.rank is None:
        fits = (tf.rank(y) == 1) | (tf.rank(y) == tf.rank(x))
        with tf.control_dependencies([tf.debugging.Assert(fits, [rule, tf.shape(y), tf.shape(x)])]):
            ones = tf.ones([tf.rank(x) - tf.rank(y)], tf.int64)
        y = tf.reshape(y, tf.concat([tf.shape(y, tf.int64), ones], axis=0))
    elif y.shape.rank == 1:
        y = _with_sizes(y, [1] * (x.shape.rank - 1))
    elif y.shape.rank != x.shape.rank:
        raise ValueError(f"{rule}, but they have shapes {y.shape} and {x.shape}")

    try:
        static = tf.broadcast_static_shape(x.shape[1:], y.shape[1:])
    except ValueError:
        raise ValueError(
            f"`x` and `y` must broadcast after their first axes, but have shapes {x.shape} and "
            f"{y.shape}"
        ) from None
    if x.shape[1:].is_fully_defined() and y.shape[1:].is_fully_defined():
        return x, y, _RowShape(static, static.as_list())
    sizes = tf.broadcast_dynamic_shape(tf.shape(x, tf.int64)[1:], tf.shape(y, tf.int64)[1:])
    return x, y, _RowShape(static, sizes)


def _expanded(nodes: tf.Tensor, shape: _RowShape) -> tf.Tensor:
    nodes = widen(nodes)
    if isinstance(shape.sizes, list) and nodes.shape[1:] == shape.static:
        return nodes
    return tf.broadcast_to(nodes, _full_shape(nodes, shape.sizes))


def _sizes(tensor: tf.Tensor) -> Sizes:
    """The shape after the first axis."""
    known = tensor.shape[1:]
    return known.as_list() if known.is_fully_defined() else tf.shape(tensor, tf.int64)[1:]


def _product(sizes: Sizes) -> int | tf.Tensor:
    return math.prod(sizes) if isinstance(sizes, list) else tf.reduce_prod(sizes)


def _full_shape(tensor: tf.Tensor, sizes: Sizes) -> tf.Tensor:
    if isinstance(sizes, list):
        rows = num_rows(tensor)
        with on_the_host():
            return tf.convert_to_tensor([rows, *sizes], tf.int64)
    return tf.concat([tf.shape(tensor, tf.int64)[:1], sizes], axis=0)


def _with_sizes(tensor: tf.Tensor, sizes: Sizes) -> tf.Tensor:
    return tf.reshape(tensor, _full_shape(tensor, sizes))
