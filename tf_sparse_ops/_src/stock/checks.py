"""The kernels' checks, as assertions. XLA drops those, so the results are safe without them."""

import functools
import operator
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from string import Formatter

import numpy as np
import tensorflow as tf

from tf_sparse_ops._src.limits import MAX_SIZE
from tf_sparse_ops._src.target import choose, on_the_host
from tf_sparse_ops._src.tensors import Size
from tf_sparse_ops._src.types import TensorLike


def require(
    holds: bool | tf.Tensor, message: str, **values: TensorLike
) -> AbstractContextManager[None]:
    """What is computed inside this context waits for the check. `values` fill in `message`."""
    if _is_known_to_hold(holds):
        return nullcontext()
    if tf.executing_eagerly():
        shown = {name: np.asarray(value).tolist() for name, value in values.items()}
        raise tf.errors.InvalidArgumentError(None, None, message.format(**shown))
    data = choose(_formatted, _template_and_values)(message, values)
    is_one = tf.convert_to_tensor(holds).shape.rank == 0
    check = tf.raw_ops.Assert(
        condition=holds if is_one else tf.reduce_all(holds), data=data, summarize=20
    )
    context: AbstractContextManager[None] = tf.control_dependencies([check])
    return context


def all_hold(*conditions: bool | tf.Tensor) -> bool | tf.Tensor:
    """A bool wherever the conditions that are bools settle it."""
    if any(each is False for each in conditions):
        return False
    unsettled = [each for each in conditions if each is not True]
    return functools.reduce(operator.and_, unsettled) if unsettled else True


def literal(text: str) -> str:
    """A user's text, made fit for a message, where braces stand for values."""
    return text.replace("{", "(").replace("}", ")")


def _formatted(message: str, values: dict[str, TensorLike]) -> list[TensorLike]:
    inputs = [values[name] for _, name, _, _ in Formatter().parse(message) if name]
    return [tf.strings.format(message.format_map(dict.fromkeys(values, "{}")), inputs)]


def _template_and_values(message: str, values: dict[str, TensorLike]) -> list[TensorLike]:
    """XLA refuses a graph that formats strings."""
    return [message, *(part for name in values for part in (f"{name} =", values[name]))]


def require_each(
    holds: tf.Tensor, name: str, elements: tf.Tensor, rule: str, **values: TensorLike
) -> AbstractContextManager[None]:
    """Names the first element of a list or matrix that breaks the rule."""
    if _is_known_to_hold(holds):
        return nullcontext()
    first = tf.argmax(tf.concat([~tf.reshape(holds, [-1]), [True]], axis=0))
    flat = tf.reshape(elements, [-1])  # A GPU has no `pad` for int64.
    values["value"] = tf.gather(tf.concat([flat, tf.zeros([1], flat.dtype)], axis=0), first)
    if elements.shape.rank != 2:
        return require(holds, f"`{name}[{{i}}]` = {{value}} {rule}", i=first, **values)
    width = tf.maximum(tf.shape(elements, tf.int64)[1], 1)  # A graph divides even if all holds.
    message = f"`{name}[{{i}}, {{j}}]` = {{value}} {rule}"
    return require(holds, message, i=first // width, j=first % width, **values)


def _is_known_to_hold(holds: bool | tf.Tensor) -> bool:
    return bool(np.all(holds)) if tf.executing_eagerly() else holds is True


def checked_index(
    name: str, index: tf.Tensor, size: Size, *, ignored: bool | tf.Tensor = False
) -> tf.Tensor:
    """`index` as int64, with -1 wherever it is ignored or outside `[0, size)`."""
    index = tf.cast(index, tf.int64)
    inside = (index >= 0) & (index < size)
    with require_each(inside | ignored, name, index, "is not in [0, {size})", size=size):
        return tf.where(inside & tf.logical_not(ignored), index, -1)


def checked_size(name: str, size: Size) -> Size:
    if isinstance(size, int):
        return size
    size = tf.reshape(size, [])
    message = f"`{name}` = {{size}} is not in [0, {MAX_SIZE}]"
    with require((size >= 0) & (size <= MAX_SIZE), message, size=size):
        return tf.identity(size)


def with_shape(name: str, tensor: tf.Tensor, shape: Sequence[Size] | tf.Tensor) -> tf.Tensor:
    """Refuses any other shape, which stock ops might broadcast."""
    actual = tf.shape(tensor, tf.int64)
    with on_the_host():
        shape = tf.convert_to_tensor(shape, tf.int64)
        known = tf.get_static_value(shape)
        if known is not None and tensor.shape == known.tolist():
            return tensor
        # Joined both ways round, the two have one length whatever their ranks.
        same = tf.reduce_all(tf.concat([shape, actual], 0) == tf.concat([actual, shape], 0))
        same &= tf.size(shape) == tf.size(actual)
    message = f"`{name}` must have shape {{wanted}}, but has shape {{actual}}"
    with require(same, message, wanted=shape, actual=actual):
        return tf.reshape(tensor, shape)


def as_list(name: str, tensor: tf.Tensor) -> tf.Tensor:
    if tensor.shape.rank == 1:
        return tensor
    return with_shape(name, tensor, [tf.size(tensor, tf.int64)])
