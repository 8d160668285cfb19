"""The casts as calls of our kernels, and their gradient."""

import tensorflow as tf

from tf_sparse_ops._src.library import raw_ops


def key_and_counter(seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    key, counter = tf.raw_ops.StatelessRandomGetKeyCounter(seed=seed)
    return key, counter


def stochastic_cast(x: tf.Tensor, key: tf.Tensor, counter: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return raw_ops.tso_stochastic_cast(x, key, counter, dtype=dtype)


def nearest_cast(x: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return raw_ops.tso_nearest_cast(x, dtype=dtype)


@tf.RegisterGradient("Tso>StochasticCast")
@tf.RegisterGradient("Tso>NearestCast")
def _straight_through(op: tf.Operation, grad: tf.Tensor) -> list[tf.Tensor | None]:
    x, *others = op.inputs
    x_grad = tf.cast(tf.convert_to_tensor(grad), x.dtype) if grad.dtype.is_floating else None
    return [x_grad] + [None] * len(others)
