"""Lets `keras.callbacks.SwapEMAWeights` pass over a weight, or swap one of a half type.

That callback swaps a weight `a` and its average `b` as `a += b; b = a - b; a = a - b`, and hands
each of those to `extended.update` of the optimizer's strategy.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tf_sparse_ops._src.tensors import is_half, widen


class SwappingStrategy:
    """Stands for a strategy and its `extended`. An average of None means that there is none."""

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self._strategy = strategy
        self._widened: dict[int, _Widened] = {}

    def __getattr__(self, name: str) -> Any:
        owner = self._strategy if hasattr(self._strategy, name) else self._strategy.extended
        return getattr(owner, name)

    @property
    def extended(self) -> "SwappingStrategy":
        return self

    def update(
        self, variable: Any, change: Callable[..., Any], args: Sequence[Any] = (), **options: Any
    ) -> Any:
        operands = [variable, *args]
        if len(operands) == 2 and any(each is None for each in operands):
            return None
        are_variables = all(isinstance(each, tf.Variable) for each in operands)
        if len(operands) == 2 and are_variables and variable.dtype != args[0].dtype:
            return change(*map(self._in_float32, operands))
        return self._strategy.extended.update(variable, change, args, **options)

    def _in_float32(self, variable: tf.Variable) -> Any:
        if not is_half(variable):
            return variable
        return self._widened.setdefault(id(variable), _Widened(variable))


class _Widened:
    """Keeps the bits that a half type rounds off an average, until that is swapped back."""

    def __init__(self, variable: tf.Variable) -> None:
        self._variable = variable
        self._exact: tf.Tensor | None = None
        self._holds_average = False

    def __tf_tensor__(self, dtype: tf.DType | None = None, name: str | None = None) -> tf.Tensor:
        stored = tf.convert_to_tensor(self._variable)
        if self._exact is None:
            return widen(stored)
        return tf.where(tf.cast(self._exact, stored.dtype) == stored, self._exact, widen(stored))

    def __sub__(self, other: tf.Variable) -> tf.Tensor:
        return tf.convert_to_tensor(self) - other

    def assign_add(self, other: tf.Variable) -> None:
        self._write(tf.convert_to_tensor(self) + other)

    def assign(self, value: tf.Tensor) -> None:
        """This ends a swap."""
        self._write(value)
        self._holds_average = not self._holds_average
        if not self._holds_average:
            self._exact = None

    def _write(self, value: tf.Tensor) -> None:
        self._exact = value
        self._variable.assign(tf.cast(value, self._variable.dtype))
