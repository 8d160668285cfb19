"""The raw ops of a dense layer on many rows. Each is made of both when differentiated."""

from collections.abc import Sequence

import tensorflow as tf

from tf_sparse_ops._src.compat.tracing import needs_gradient
from tf_sparse_ops._src.gradients import Gradients, gradient_of
from tf_sparse_ops._src.library import raw_ops


def affine(
    x: Sequence[tf.Tensor],
    kernels: Sequence[tf.Tensor],
    bias: tf.Tensor | None = None,
    relu: bool = False,
) -> tf.Tensor:
    return raw_ops.tso_affine(list(x), list(kernels), [] if bias is None else [bias], relu=relu)


def _through_each(op: tf.Operation, grad: tf.Tensor, kernels: Sequence[tf.Tensor]) -> Gradients:
    return [
        affine([grad], [tf.transpose(kernel)]) if needs_gradient(op, number) else None
        for number, kernel in enumerate(kernels)
    ]


@gradient_of("Tso>Affine")
def _affine_gradient(op: tf.Operation, grad: tf.Tensor) -> Gradients:
    count = op.get_attr("N")
    if op.get_attr("relu"):
        grad = tf.raw_ops.ReluGrad(gradients=grad, features=op.outputs[0])
    of_kernels, of_bias = raw_ops.tso_affine_grad(list(op.inputs[:count]), grad)
    of_x = _through_each(op, grad, op.inputs[count : 2 * count])
    return [*of_x, *of_kernels, of_bias][: len(op.inputs)]


@gradient_of("Tso>AffineGrad")
def _affine_grad_gradient(op: tf.Operation, *upstream: tf.Tensor) -> Gradients:
    (*x, grad), (*at_kernels, at_bias) = op.inputs, upstream
    return [*_through_each(op, grad, at_kernels), affine(x, at_kernels, at_bias)]
