"""GCN's normalisation of a graph by its degrees."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.graph.edges import as_edges
from tf_sparse_ops._src.graph.graph import Graph, as_graph, square
from tf_sparse_ops._src.graph.send_ue_recv import send_ue_along
from tf_sparse_ops._src.graph.send_uv import send_uv_along
from tf_sparse_ops._src.graph.specs import Edges
from tf_sparse_ops._src.stock.checks import require
from tf_sparse_ops._src.tensors import Size, as_shape, widen
from tf_sparse_ops._src.types import TensorLike


def gcn_weights(graph: Graph, edge_weight: TensorLike | None = None) -> tf.Tensor:
    """Each edge's weight over the root of the product of its two ends' degrees.

    A node's degree is the sum of its incoming weights. No loops are added: for those, start from
    `graph.with_self_loops()`. With `normalize=False`, `GCNConv` takes these as its `edge_weight`.

    >>> tso.gcn_weights(tso.Graph([0, 1, 1, 1, 1], [1, 0, 0, 0, 0], 2)).numpy().tolist()
    [0.5, 0.5, 0.5, 0.5, 0.5]

    Args:
        graph: A graph whose sources are its destinations.
        edge_weight: `[E]` floats, by default float32 ones.

    Returns:
        `[E]`, in the type of `edge_weight`. An edge from a node of degree 0 gets 0.
    """
    edges = as_edges(graph := as_graph(graph))
    given = tf.ones_like(graph.src, tf.float32) if edge_weight is None else edge_weight
    weights = as_edge_weight(given, edges)
    on_a_block = "`gcn_weights` needs the whole graph's degrees, but this is a sampled block"
    with square(graph, "`gcn_weights`"), require(edges.is_unmarked(), on_a_block):
        scale = inverse_roots(weighted_degrees(edges, widen(weights), graph.num_dst))
    return tf.cast(widen(weights) * send_uv_along(edges, scale, scale, "mul"), weights.dtype)


def as_edge_weight(edge_weight: TensorLike, edges: Edges) -> tf.Tensor:
    weights = arguments.as_floats("edge_weight", edge_weight)
    arguments.check_shape("edge_weight", weights, edges.dst_index.shape)
    return weights


def weighted_degrees(edges: Edges, weights: tf.Tensor, nodes: Size) -> tf.Tensor:
    return send_ue_along(
        edges, tf.ones(as_shape(nodes), weights.dtype), weights, "mul", out_size=nodes
    )


def inverse_roots(degrees: tf.Tensor, *, are_counts: bool = False) -> tf.Tensor:
    """0 for a degree of 0. Counts need no check, which would make a GPU wait."""
    with nullcontext() if are_counts else _not_negative(degrees):
        unreached = tf.cast(degrees == 0, degrees.dtype)
    return (1 - unreached) * tf.math.rsqrt(degrees + unreached)


def _not_negative(degrees: tf.Tensor) -> AbstractContextManager[None]:
    padded = tf.pad(tf.stop_gradient(degrees), [[0, 1]])
    node = tf.argmin(padded)
    degree = tf.gather(padded, node)
    message = (
        "`edge_weight` gives node {node} the degree {degree}, but a degree must not be negative"
    )
    return require(~(degree < 0), message, node=node, degree=degree)
