"""Attention over each node's incoming edges, in one pass."""

from __future__ import annotations

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.graph.edges import as_edges, grouped
from tf_sparse_ops._src.graph.graph import Graph
from tf_sparse_ops._src.graph.native import attention as native
from tf_sparse_ops._src.graph.portable import attention as portable
from tf_sparse_ops._src.graph.specs import Attention, Edges
from tf_sparse_ops._src.target import choose
from tf_sparse_ops._src.tensors import num_rows, widen
from tf_sparse_ops._src.types import TensorLike


def graph_attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    graph: Graph,
    *,
    bias: TensorLike | None = None,
    scale: TensorLike | None = None,
) -> tf.Tensor:
    """Gives each node a mean of its neighbours' values, weighted by a softmax of their scores.

    An edge's score is `scale * query[dst] . key[src] + bias`, for each head. A score of -inf masks
    its edge, and a node with no other edge gets zeros. Neither pass stores a row for each edge.

    >>> zeros, value = tf.zeros([2, 1, 4]), [[[1.0]], [[3.0]]]
    >>> tso.graph_attention(zeros, zeros, value, tso.Graph([0, 1], [0, 0], 2)).numpy().tolist()
    [[[2.0]], [[0.0]]]

    Args:
        query: `[num_dst, heads, C]` floats.
        key: `[num_src, heads, C]`.
        value: `[num_src, heads, V]`.
        graph: The edges.
        bias: `[E, heads]`, in the order in which the edges were given.
        scale: A scalar, by default `C ** -0.5`.

    Returns:
        `[num_dst, heads, V]` in the type of `query`.
    """
    edges, query = as_edges(graph), arguments.as_floats("query", query)
    arguments.check_rank("query", query, 3)
    query = tf.ensure_shape(query, [None] * 3)
    _, heads, depth = query.shape
    key = _operand("key", key, query.dtype, [None, heads, depth])
    value = _operand("value", value, query.dtype, [key.shape[0], heads, None])
    if bias is not None:
        bias = _operand("bias", bias, query.dtype, [*edges.dst_index.shape, heads])
    if scale is None:
        scale = tf.math.rsqrt(tf.cast(tf.maximum(tf.shape(query)[2], 1), key.dtype))
    scale = tf.cast(arguments.as_tensor("scale", scale, key.dtype), key.dtype)
    arguments.check_rank("scale", scale, 0)

    inputs = Attention(*map(_never_empty, (widen(query) * scale, key, value)))._replace(bias=bias)
    output, _ = attend_along(edges, inputs)
    if not value.shape[2]:
        output = output[..., : tf.shape(value)[2]]
    return tf.cast(output, query.dtype)


def attend_along(
    edges: Edges, inputs: Attention, self_loops: bool = False, with_shares: bool = False
) -> tuple[tf.Tensor, tf.Tensor]:
    """The output and, if asked for, the shares of the edges and then of any added loops."""
    edges = grouped(edges, num_rows(inputs.key), num_rows(inputs.query))
    return choose(native.attend, portable.attend)(edges, inputs, self_loops, with_shares)


def _operand(name: str, value: TensorLike, dtype: tf.DType, shape: list[int | None]) -> tf.Tensor:
    tensor = arguments.as_dtype(name, value, dtype)
    arguments.check_shape(name, tensor, shape)
    return widen(tf.ensure_shape(tensor, shape))


def _never_empty(heads: tf.Tensor) -> tf.Tensor:
    """A GPU gives a head's work to the threads that own its columns."""
    if heads.shape[2]:
        return heads
    return tf.pad(heads, [[0, 0], [0, 0], [0, 1 - tf.minimum(tf.shape(heads)[2], 1)]])
