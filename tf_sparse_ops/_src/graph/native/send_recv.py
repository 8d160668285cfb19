"""The raw op behind `send_u_recv`, and its gradients."""

import tensorflow as tf

from tf_sparse_ops._src.gradients import Gradients, gradient_of, text_attr
from tf_sparse_ops._src.graph.native.edges import edges_of
from tf_sparse_ops._src.graph.specs import Edges
from tf_sparse_ops._src.library import raw_ops
from tf_sparse_ops._src.tensors import Size, num_rows, widen


def send_recv(
    edges: Edges, x: tf.Tensor, size: Size, reduce_op: str, split_ties: bool, with_counts: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """The output and, if asked for, `dst_count`."""
    output, dst_count = raw_ops.tso_send_recv(
        widen(x) if split_ties else x,  # Half types can neither count nor share exactly.
        size,
        *edges,
        reduce_op=reduce_op,
        with_counts=with_counts,
        split_ties=split_ties,
    )
    return tf.cast(output, x.dtype) if split_ties else output, dst_count


@gradient_of("Tso>SendRecv")
def _send_recv_gradient(op: tf.Operation, grad: tf.Tensor, _: None) -> Gradients:
    x, result, edges = op.inputs[0], op.outputs[0], edges_of(op, 2)
    reduce_op = text_attr(op, "reduce_op")
    if not x.dtype.is_floating:
        return []
    if reduce_op == "sum":
        return [raw_ops.tso_send_recv(grad, num_rows(x), *edges.reversed())[0]]
    if reduce_op == "mean":
        return [raw_ops.tso_send_recv_mean_grad(grad, num_rows(x), *edges)]
    if op.get_attr("split_ties"):
        ties = raw_ops.tso_send_recv_extreme_grad(tf.ones_like(x), result, x, *edges.reversed())
        grad /= tf.maximum(tf.stop_gradient(ties), 1)
    return [raw_ops.tso_send_recv_extreme_grad(grad, x, result, *edges)]


@gradient_of("Tso>SendRecvMeanGrad")
def _mean_grad_gradient(op: tf.Operation, upstream: tf.Tensor) -> Gradients:
    size = num_rows(op.inputs[0])
    return [raw_ops.tso_send_recv(upstream, size, *edges_of(op, 2), reduce_op="mean")[0]]


@gradient_of("Tso>SendRecvExtremeGrad")
def _extreme_grad_gradient(op: tf.Operation, upstream: tf.Tensor) -> Gradients:
    _grad, x, result = op.inputs[:3]
    # The op is its own transpose, with the two ends of the edges swapped.
    return [raw_ops.tso_send_recv_extreme_grad(upstream, result, x, *edges_of(op, 3).reversed())]
