"""A softmax over each node's incoming edges."""

from __future__ import annotations

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.graph.edges import as_edges, is_graph, num_receivers
from tf_sparse_ops._src.graph.native import edge_softmax as native
from tf_sparse_ops._src.graph.portable import edge_softmax as portable
from tf_sparse_ops._src.graph.specs import Edges, EdgesLike
from tf_sparse_ops._src.target import choose
from tf_sparse_ops._src.tensors import widen
from tf_sparse_ops._src.types import TensorLike


def edge_softmax(
    scores: TensorLike, dst_index: EdgesLike, out_size: TensorLike | None = None
) -> tf.Tensor:
    """Normalises `scores` over the edges that end at each node. A score of -inf masks its edge.

    >>> tso.edge_softmax([3.0, 3.0, -np.inf, 7.0], dst_index=[0, 0, 1, 1]).numpy().tolist()
    [0.5, 0.5, 0.0, 1.0]

    Args:
        scores: `[E, ...]` floats. Each column is normalised alone.
        dst_index: `[E]`: the node at which each edge ends. Or a `Graph`.
        out_size: The number of nodes, by default the largest index plus one.

    Returns:
        Shares with the shape and type of `scores`.
    """
    if is_graph(dst_index):
        return softmax_along(as_edges(dst_index), scores, out_size)[0]
    dst_index = arguments.as_indices("dst_index", dst_index)
    arguments.check_rank("dst_index", dst_index, 1)
    if out_size is None:
        dst_index, out_size = choose(native.counted_nodes, portable.counted_nodes)(dst_index)
    return softmax_along(Edges(dst_index, [], dst_index, []), scores, out_size)[0]


def softmax_along(
    edges: Edges, scores: TensorLike, out_size: TensorLike | None = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """The softmax, and the log-sum-exp of each node's scores. Lists need an `out_size`."""
    scores = arguments.as_floats("scores", scores)
    arguments.check_has_rows("scores", scores)
    arguments.check_shape("scores", scores, edges.dst_index.shape.concatenate(scores.shape[1:]))
    size = num_receivers(edges, out_size)
    softmax = choose(native.edge_softmax, portable.edge_softmax)
    shares, log_sums = softmax(widen(scores), size, edges.dst_index, edges.dst_groups)
    return tf.cast(shares, scores.dtype), log_sums
