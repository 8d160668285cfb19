"""The kernels' checks, as assertions. XLA drops those, so the results are safe without them.

A message is a list of pieces, since XLA refuses a graph that formats strings.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import tensorflow as tf

from tf_sparse_ops._arguments import MAX_SIZE, Size, TensorLike


def require(holds: bool | tf.Tensor, *message: TensorLike) -> AbstractContextManager[None]:
    """What is computed inside this context waits for the check."""
    if holds is True:
        return nullcontext()
    if holds is False:
        raise tf.errors.InvalidArgumentError(None, None, " ".join(map(str, message)))
    check = tf.raw_ops.Assert(condition=tf.reduce_all(holds), data=message, summarize=20)
    context: AbstractContextManager[None] = tf.control_dependencies([check])
    return context


def require_each(
    holds: tf.Tensor, name: str, values: tf.Tensor, *rule: TensorLike
) -> AbstractContextManager[None]:
    """Names the first element of a list or matrix that breaks the rule."""
    first = tf.argmax(tf.concat([~tf.reshape(holds, [-1]), [True]], axis=0))
    value = tf.gather(tf.pad(tf.reshape(values, [-1]), [[0, 1]]), first)
    if values.shape.rank == 2:
        width = tf.shape(values, tf.int64)[1]
        first = tf.stack([first // width, first % width])
    return require(holds, f"`{name}`", first, "=", value, *rule)


def checked_index(
    name: str, index: tf.Tensor, size: Size, *, ignored: bool | tf.Tensor = False
) -> tf.Tensor:
    """`index` as int64, with -1 wherever it is ignored or outside `[0, size)`."""
    index = tf.cast(index, tf.int64)
    inside = (index >= 0) & (index < size)
    with require_each(inside | ignored, name, index, "must be at least 0 and below", size):
        return tf.where(inside & tf.logical_not(ignored), index, -1)


def checked_size(name: str, size: Size) -> Size:
    if isinstance(size, int):
        return size
    size = tf.reshape(size, [])
    with require((size >= 0) & (size <= MAX_SIZE), f"`{name}` =", size, "is not in [0, 2^31)"):
        return tf.identity(size)


def with_shape(name: str, tensor: tf.Tensor, shape: Sequence[Size] | tf.Tensor) -> tf.Tensor:
    """Refuses any other shape, which stock ops might broadcast."""
    shape, actual = tf.convert_to_tensor(shape, tf.int64), tf.shape(tensor, tf.int64)
    known = tf.get_static_value(shape)
    if known is not None and tensor.shape == known.tolist():
        return tensor
    # Joined both ways round, the two have one length whatever their ranks.
    same = tf.reduce_all(tf.concat([shape, actual], 0) == tf.concat([actual, shape], 0))
    same &= tf.size(shape) == tf.size(actual)
    with require(same, f"`{name}` must have shape", shape, "but has shape", actual):
        return tf.reshape(tensor, shape)


def as_list(name: str, tensor: tf.Tensor) -> tf.Tensor:
    if tensor.shape.rank == 1:
        return tensor
    return with_shape(name, tensor, [tf.size(tensor, tf.int64)])
