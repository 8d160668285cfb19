"""A softmax over each node's incoming edges."""

import tensorflow as tf

from tf_sparse_ops import _arguments as arguments
from tf_sparse_ops._arguments import TensorLike
from tf_sparse_ops._forms import is_portable
from tf_sparse_ops._gradients import Gradients, gradient_of
from tf_sparse_ops._library import raw_ops
from tf_sparse_ops._tensors import num_rows, widen
from tf_sparse_ops.ops.edges import Edges
from tf_sparse_ops.ops.send_recv import send_u_recv
from tf_sparse_ops.portable_ops import edge_softmax as portable


def edge_softmax(
    scores: TensorLike, dst_index: TensorLike, out_size: TensorLike | None = None
) -> tf.Tensor:
    """Normalises `scores` over the edges that end at each node. A score of -inf masks its edge.

    >>> tso.edge_softmax([3.0, 3.0, -np.inf, 7.0], dst_index=[0, 0, 1, 1]).numpy().tolist()
    [0.5, 0.5, 0.0, 1.0]

    Args:
        scores: One row of floats for each edge. Each column is normalised alone.
        dst_index: The node at which each edge ends.
        out_size: The number of nodes, by default the largest index plus one.
    """
    dst_index = arguments.as_indices("dst_index", dst_index)
    arguments.check_rank("dst_index", dst_index, 1)
    if out_size is None and is_portable():
        dst_index, out_size = portable.renumbered_nodes(dst_index)
    return softmax_along(Edges(dst_index, [], dst_index, []), scores, out_size)[0]


def softmax_along(
    edges: Edges, scores: TensorLike, out_size: TensorLike | None = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """The softmax, and the log-sum-exp of each node's scores."""
    scores = arguments.as_floats("scores", scores)
    arguments.check_has_rows("scores", scores)
    arguments.check_shape("scores", scores, edges.dst_index.shape.concatenate(scores.shape[1:]))
    size = edges.out_size(out_size, lambda: _nodes_named_by(edges.dst_index))
    softmax = portable.edge_softmax if is_portable() else raw_ops.tso_edge_softmax
    shares, log_sums = softmax(widen(scores), size, edges.dst_index, edges.dst_groups)
    return tf.cast(shares, scores.dtype), log_sums


def _nodes_named_by(index: tf.Tensor) -> tf.Tensor:
    """An index that no graph can have is left out, for the kernel to name."""
    counts = tf.cast(index, tf.int64) + 1
    return tf.maximum(tf.reduce_max(tf.where(counts <= arguments.MAX_SIZE, counts, 0)), 0)


@gradient_of("Tso>EdgeSoftmax")
def _softmax_gradient(
    op: tf.Operation, grad: tf.Tensor | None, log_sums_grad: tf.Tensor | None
) -> Gradients:
    upstream = (
        tf.zeros_like(output) if given is None else given
        for output, given in zip(op.outputs, (grad, log_sums_grad), strict=True)
    )
    return [raw_ops.tso_edge_softmax_grad(op.outputs[0], *upstream, op.inputs[2], op.inputs[3:])]


@gradient_of("Tso>EdgeSoftmaxGrad")
def _softmax_grad_gradient(op: tf.Operation, upstream: tf.Tensor) -> Gradients:
    shares, grad, log_sums_grad, dst = op.inputs[:4]
    dst, numbers = tf.cast(dst, tf.int64), tf.range(num_rows(shares), dtype=tf.int64)

    def total(per_edge: tf.Tensor) -> tf.Tensor:
        return send_u_recv(per_edge, numbers, dst, out_size=num_rows(log_sums_grad))

    def spread(per_node: tf.Tensor) -> tf.Tensor:
        return send_u_recv(per_node, dst, numbers, out_size=num_rows(shares))

    pull = total(upstream * shares)
    centred = grad + spread(log_sums_grad - total(shares * grad))
    return [upstream * centred - grad * spread(pull), shares * (upstream - spread(pull)), pull]
