"""The raw ops behind `RGCNConv`. Like rank attention's, they are each other's gradients."""

import tensorflow as tf

from tf_sparse_ops._src.compat.tracing import needs_gradient
from tf_sparse_ops._src.gradients import Gradients, gradient_of
from tf_sparse_ops._src.graph.native.edges import edges_of
from tf_sparse_ops._src.graph.specs import Edges
from tf_sparse_ops._src.library import raw_ops
from tf_sparse_ops._src.stock.segments import numbers
from tf_sparse_ops._src.tensors import Size, num_rows


def relational_means(
    src: tf.Tensor, dst: tf.Tensor, types: tf.Tensor, x: tf.Tensor, kernel: tf.Tensor, size: Size
) -> tf.Tensor:
    """From `x [num_src, signals, F]` to `[size, signals, units]`.

    It takes the mean for each node and type that have edges, and multiplies only those.
    """
    count, signals = kernel.shape[0], tf.shape(x, tf.int64)[1]
    pairs, pair_of = tf.unique(dst * count + types, tf.int64)
    means, _ = raw_ops.tso_send_recv(x, num_rows(pairs), src, [], pair_of, [], reduce_op="mean")
    rows = tf.reshape(means, [num_rows(pairs) * signals, kernel.shape[1]])
    targets = tf.reshape((pairs // count * signals)[:, None] + numbers(signals), [-1])
    edges = Edges(numbers(num_rows(rows)), [], targets, [])
    output = raw_ops.tso_typed_products(
        rows, size * signals, kernel, *edges, tf.repeat(pairs % count, signals), transposed=False
    )
    return tf.reshape(output, [size, signals, kernel.shape[2]])


def _products(
    op: tf.Operation, x: tf.Tensor, kernel: tf.Tensor, like: tf.Tensor, transposed: bool
) -> tf.Tensor:
    return raw_ops.tso_typed_products(
        x, num_rows(like), kernel, *edges_of(op, 3), op.inputs[-1], transposed=transposed
    )


@gradient_of("Tso>TypedProducts")
def _products_gradient(op: tf.Operation, grad: tf.Tensor) -> Gradients:
    (x, _, kernel), transposed = op.inputs[:3], op.get_attr("transposed")
    at_src, at_dst = (grad, x) if transposed else (x, grad)
    kernel_grad = raw_ops.tso_typed_products_kernel_grad(
        at_src, num_rows(kernel), at_dst, *edges_of(op, 3), op.inputs[-1]
    )
    x_grad = _products(op, grad, kernel, x, not transposed) if needs_gradient(op, 0) else None
    return [x_grad, None, kernel_grad]


@gradient_of("Tso>TypedProductsKernelGrad")
def _kernel_grad_gradient(op: tf.Operation, kernel: tf.Tensor) -> Gradients:
    x, _, grad = op.inputs[:3]
    return [_products(op, grad, kernel, x, True), None, _products(op, x, kernel, grad, False)]
