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


def times_transposed(grad: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    return affine([grad], [tf.transpose(kernel)])


@gradient_of("Tso>Affine")
def _affine_gradient(op: tf.Operation, grad: tf.Tensor) -> Gradients:
    count = op.get_attr("N")
    wanted = [number for number in range(count) if needs_gradient(op, number)]
    of_kernels, of_bias, of_wanted = raw_ops.tso_affine_grad(
        list(op.inputs[:count]),
        grad,
        list(op.outputs) if op.get_attr("relu") else [],
        [op.inputs[count + number] for number in wanted],
    )
    of_x = map(dict(zip(wanted, of_wanted, strict=True)).get, range(count))
    return [*of_x, *of_kernels, of_bias][: len(op.inputs)]


@gradient_of("Tso>AffineGrad")
def _affine_grad_gradient(op: tf.Operation, *upstream: tf.Tensor) -> Gradients:
    count, relus = op.get_attr("N"), op.get_attr("num_relus")
    x, grad, kernels = op.inputs[:count], op.inputs[count], op.inputs[count + 1 + relus :]
    at_kernels, at_bias, at_x = upstream[:count], upstream[count], upstream[count + 1 :]
    of_grad = affine([*x, *at_x], [*at_kernels, *kernels], at_bias)
    if relus:
        grad, of_grad = (
            tf.raw_ops.ReluGrad(gradients=each, features=op.inputs[count + 1])
            for each in (grad, of_grad)
        )
    of_x = [times_transposed(grad, each) for each in at_kernels]
    of_kernels = raw_ops.tso_affine_grad(list(at_x), grad, [], [])[0] if kernels else []
    return [*of_x, of_grad, *[None] * relus, *of_kernels]
