"""Converts and checks arguments, with errors that name them."""

import operator
from collections.abc import Collection
from typing import Any

import keras
import tensorflow as tf

from tf_sparse_ops._src import target
from tf_sparse_ops._src.limits import MAX_SIZE
from tf_sparse_ops._src.tensors import Size
from tf_sparse_ops._src.types import TensorLike

FLOAT_TYPES = (tf.float16, tf.bfloat16, tf.float32, tf.float64)
INDEX_TYPES = (tf.int32, tf.int64)


def choice(name: str, value: str, choices: Collection[str]) -> str:
    """`value` in lower case."""
    if not isinstance(value, str) or value.lower() not in choices:
        raise ValueError(f"`{name}` = {value!r} is not one of {', '.join(map(repr, choices))}")
    return value.lower()


def integer(name: str, value: Any, low: int = 0, high: int = MAX_SIZE) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"`{name}` must be an integer, but is {value!r}") from None
    if not low <= number <= high:
        raise ValueError(f"`{name}` = {number} is not in [{low}, {high}]")
    return number


def int64(name: str, value: Any) -> int:
    return integer(name, value, -(2**63), 2**63 - 1)


def hashed_id(name: str, value: Any) -> int:
    """A uint64 is the int64 of the same bits."""
    return (integer(name, value, -(2**63), 2**64 - 1) + 2**63) % 2**64 - 2**63


def check_not_negative(name: str, value: float) -> None:
    if not value >= 0:
        raise ValueError(f"`{name}` = {value} must be >= 0")


def unwrap(value: Any) -> Any:
    """The `tf.Variable` inside a Keras variable; anything else as it is."""
    return value.value if isinstance(value, keras.Variable) else value


def check_dtype(name: str, dtype: tf.DType, allowed: Collection[tf.DType]) -> None:
    if dtype not in allowed:
        names = " or ".join(option.name for option in allowed)
        raise TypeError(f"`{name}` must be {names}, but is {dtype.name}")


def check_rank(name: str, tensor: tf.Tensor, rank: int) -> None:
    if tensor.shape.rank not in (None, rank):
        raise ValueError(f"`{name}` must have rank {rank}, but has shape {tensor.shape}")


def check_has_rows(name: str, tensor: tf.Tensor) -> None:
    if tensor.shape.rank == 0:
        raise ValueError(f"`{name}` must have rank 1 or more, but is a scalar")


def check_shape(name: str, tensor: tf.Tensor, shape: Any) -> None:
    if not tensor.shape.is_compatible_with(shape):
        raise ValueError(
            f"`{name}` must have shape {tf.TensorShape(shape)}, but has shape {tensor.shape}"
        )


def check_gradient_rows(grad: tf.Tensor, indices: tf.Tensor, variable: tf.Variable) -> None:
    """`grad` must hold a row of `variable` for each index."""
    check_rank("indices", indices, 1)
    check_shape("grad", grad, indices.shape.concatenate(variable.shape[1:]))


def as_tensor(name: str, value: TensorLike, dtype_hint: tf.DType | None = None) -> tf.Tensor:
    try:
        return tf.convert_to_tensor(value, dtype_hint=dtype_hint)
    # A negative number for an unsigned type comes out as a SystemError.
    except (TypeError, ValueError, OverflowError, SystemError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"`{name}` cannot be made a tensor: {error.__cause__ or error}") from error


def as_floats(name: str, value: TensorLike) -> tf.Tensor:
    tensor = as_tensor(name, value)
    if tensor.dtype.is_integer and not hasattr(value, "dtype"):
        return tf.convert_to_tensor(value, tf.float32)
    check_dtype(name, tensor.dtype, FLOAT_TYPES)
    return tensor


def as_dtype(name: str, value: TensorLike, dtype: tf.DType) -> tf.Tensor:
    """Lists and arrays are converted to `dtype`; a tensor must have it."""
    tensor = as_tensor(name, value, dtype)
    check_dtype(name, tensor.dtype, [dtype])
    return tensor


def as_indices(name: str, value: TensorLike, *, labels: bool = False) -> tf.Tensor:
    """Any integers as int32 or int64. `labels` are only hashed or compared, so may be strings."""
    tensor = as_tensor(name, value)
    if tensor.dtype in INDEX_TYPES or (labels and tensor.dtype == tf.string):
        return tensor
    if tensor.dtype == tf.uint64:
        bits = tf.bitcast(tensor, tf.int64)
        # As a negative number, an index past the range could pass for padding or for absence.
        return bits if labels else tf.where(bits < 0, tf.int64.max, bits)
    if tensor.dtype.is_integer:
        return tf.cast(tensor, tf.int64)
    if tensor.shape.num_elements() == 0:
        return tf.zeros(tensor.shape, tf.int64)  # An empty list has no type of its own.
    if tensor.dtype.is_floating and target.current().floats_may_be_ids:
        return _whole_floats(name, tensor)
    advice = (
        '. Floats merge ids past 2^24, so use dtype="int64". A Keras model needs that in its '
        "`keras.Input`, and a `Sequential` has to start with one. To export a subclassed model, "
        "pass an `input_signature`."
    )
    raise TypeError(
        f"`{name}` must be integers, but is {tensor.dtype.name}" + advice * tensor.dtype.is_floating
    )


def _whole_floats(name: str, floats: tf.Tensor) -> tf.Tensor:
    """A SavedModel keeps Keras's trace on floats as its default signature, so it may be run."""
    exact = tf.reduce_all((tf.abs(floats) < 2**24) & (floats == tf.round(floats)))
    message = (
        f"`{name}` came as floats, which must be whole and below 2^24 to tell ids apart. For a "
        "signature that takes integers, save the model with `tso.export`."
    )
    with tf.control_dependencies([tf.debugging.Assert(exact, [message])]):
        return tf.cast(floats, tf.int64)


def as_size(name: str, value: TensorLike) -> Size:
    """A number of rows, as an int if it is known."""
    size = value if isinstance(value, int) else as_indices(name, value)
    if isinstance(size, int):
        return integer(name, size)
    if not any(size.shape.is_compatible_with(shape) for shape in ([], [1])):
        raise ValueError(f"`{name}` must have shape [] or [1], but has shape {size.shape}")
    known = tf.get_static_value(size)
    return tf.cast(size, tf.int64) if known is None else integer(name, known.item())


def as_index_pair(
    names: tuple[str, str], first: TensorLike, second: TensorLike, *, labels: bool = False
) -> tuple[tf.Tensor, tf.Tensor]:
    """Two lists of one length. `labels` applies to the first."""
    first, second = as_indices(names[0], first, labels=labels), as_indices(names[1], second)
    check_rank(names[0], first, 1)
    check_shape(names[1], second, first.shape)
    return first, second
