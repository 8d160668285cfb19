"""The raw op behind `edge_softmax`, and its gradients."""

import tensorflow as tf

from tf_sparse_ops._src.gradients import Gradients, gradient_of
from tf_sparse_ops._src.library import raw_ops
from tf_sparse_ops._src.limits import MAX_SIZE
from tf_sparse_ops._src.row_sums import summed_by_kernel
from tf_sparse_ops._src.stock.checks import require
from tf_sparse_ops._src.tensors import Size, num_rows


def edge_softmax(
    scores: tf.Tensor, size: Size, dst_index: tf.Tensor, dst_groups: list[tf.Tensor]
) -> tuple[tf.Tensor, tf.Tensor]:
    shares, log_sums = raw_ops.tso_edge_softmax(scores, size, dst_index, dst_groups)
    return shares, log_sums


def counted_nodes(dst_index: tf.Tensor) -> tuple[tf.Tensor, Size]:
    index = tf.concat([tf.cast(dst_index, tf.int64), [-1]], axis=0)
    largest = tf.reduce_max(index)
    place = tf.argmax(tf.equal(index, largest))  # A GPU has no `argmax` for int64.
    message = f"`dst_index[{{place}}]` = {{largest}} is not in [0, {MAX_SIZE})"
    with require(largest < MAX_SIZE, message, place=place, largest=largest):
        return dst_index, largest + 1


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
        return summed_by_kernel(per_edge, numbers, dst, num_rows(log_sums_grad))

    def spread(per_node: tf.Tensor) -> tf.Tensor:
        return summed_by_kernel(per_node, dst, numbers, num_rows(shares))

    pull = total(upstream * shares)
    centred = grad + spread(log_sums_grad - total(shares * grad))
    return [upstream * centred - grad * spread(pull), shares * (upstream - spread(pull)), pull]
