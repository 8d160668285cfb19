"""An optimizer's count of its steps."""

from typing import Any

import keras
import tensorflow as tf


class _Counter(keras.Variable):
    """Keras adds by reading and then writing, which loses counts when workers step at once."""

    def assign_add(self, value: Any) -> Any:
        if not isinstance(self.value, tf.Variable):
            return super().assign_add(value)
        return self.value.assign_add(value)


def calls_of(optimizer: keras.Optimizer) -> keras.Variable:
    """Unlike `iterations`, this counts the calls that only accumulate too."""
    return getattr(optimizer, "inner_optimizer", optimizer).variables[0]


def count_every_step(optimizer: keras.Optimizer) -> None:
    """Keras has made and listed the variable by now, and a checkpoint's lists may only grow."""
    calls_of(optimizer).__class__ = _Counter
