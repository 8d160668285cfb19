"""An optimizer's state for one weight, which is float32 even where the weight is a half type."""

from typing import Any

import keras
import tensorflow as tf

from tf_sparse_ops._src.compat.variables import local_copy
from tf_sparse_ops._src.row_variable import RowVariable


class OnceHalfSlot(RowVariable):
    """Float32 state that 0.1.0 kept in its weight's half type.

    A checkpoint must be asked for the very type that it holds, and cannot be asked what that is. So
    this still saves as the half type, with each float32 as two of those along a further axis. A
    tensor without that axis is from 0.1.0.
    """

    def __init__(self, *args: Any, half_type: tf.DType, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.half_type = half_type

    def _saved_form(self) -> tf.Tensor:
        value = local_copy(self.value)
        with tf.device(value.device):
            return tf.bitcast(value, self.half_type)

    def _from_saved_form(self, saved: tf.Tensor) -> tf.Tensor:
        if saved.shape.rank is not None:
            is_old = saved.shape.rank == len(self.shape)
            return tf.cast(saved, tf.float32) if is_old else tf.bitcast(saved, tf.float32)
        return tf.cond(
            tf.rank(saved) == len(self.shape),
            lambda: tf.cast(saved, tf.float32),
            lambda: tf.bitcast(
                tf.reshape(saved, [-1, *self.shape[1:], 2] if self.grows else [*self.shape, 2]),
                tf.float32,
            ),
        )


def lean(initializer: Any) -> Any:
    """Keras's constant initializer takes twice the memory of what it makes."""
    if not isinstance(initializer, keras.initializers.Constant):
        return initializer
    return lambda shape, dtype: tf.fill(
        tf.constant(shape, tf.int64), tf.constant(initializer.value, dtype)
    )


def start_of(name: str, initializer: Any) -> float | None:
    """What a row of the slot starts as, or None where that is the weight's own row."""
    return None if name == "average" else float(getattr(initializer, "value", 0))
