"""The updates as calls of our kernels."""

from collections.abc import Sequence

import tensorflow as tf

from tf_sparse_ops._src.library import raw_ops
from tf_sparse_ops._src.optim.specs import FtrlSettings


def sparse_apply_ftrl(
    state: Sequence[tf.Variable], grad: tf.Tensor, indices: tf.Tensor, settings: FtrlSettings
) -> None:
    raw_ops.tso_sparse_apply_ftrl(*(slot.handle for slot in state), grad, indices, *settings)


def sparse_apply_rowwise_adagrad(
    var: tf.Variable,
    accum: tf.Variable,
    grad: tf.Tensor,
    indices: tf.Tensor,
    lr: tf.Tensor,
    epsilon: float,
    key: tf.Tensor,
    counter: tf.Tensor,
) -> None:
    raw_ops.tso_sparse_apply_rowwise_adagrad(
        var.handle, accum.handle, grad, indices, lr, epsilon, key, counter
    )
