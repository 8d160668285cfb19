"""Adagrad with one accumulator for each row."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any, Unpack

import keras
import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.kernel_layer import serializable
from tf_sparse_ops._src.optim.optimizers.sparse import SparseOptimizer
from tf_sparse_ops._src.optim.specs import Step
from tf_sparse_ops._src.types import LearningRate, OptimizerOptions


@serializable
class RowwiseAdagrad(SparseOptimizer):
    """Adagrad that keeps one float32 for each row, and steps only the rows looked up.

    After summing repeated rows: `acc += mean(g^2)`, then `row -= lr g / (sqrt(acc) + epsilon)`.
    Below rank 2, each element is a row. A learning rate of 0 skips the step.

    >>> table = keras.Variable([[1.0, 1.0], [1.0, 1.0]])
    >>> first_row = tf.IndexedSlices(tf.constant([[3.0, -3.0]]), tf.constant([0]))
    >>> tso.optimizers.RowwiseAdagrad(0.5).apply([first_row], [table])
    >>> table.numpy().tolist()
    [[0.5, 1.5], [1.0, 1.0]]

    Args:
        learning_rate: A float, a schedule or a callable.
        initial_accumulator_value: Where each row's sum starts.
        epsilon: Added to the root of the sum.
        seed: An integer that makes the rounding of half-precision weights repeatable.
        lazy_decay: Whether `weight_decay` shrinks only those rows of a table that step.
        **kwargs: The options of every Keras optimizer, such as `clipnorm`.
    """

    config_names = ("initial_accumulator_value", "epsilon", "seed", "lazy_decay")
    _had_half_slots = True

    def __init__(
        self,
        learning_rate: LearningRate = 0.01,
        initial_accumulator_value: float = 0.0,
        epsilon: float = 1e-8,
        seed: int | None = None,
        *,
        lazy_decay: bool = False,
        **kwargs: Unpack[OptimizerOptions],
    ) -> None:
        super().__init__(learning_rate, seed=seed, **kwargs)
        arguments.check_not_negative("initial_accumulator_value", initial_accumulator_value)
        arguments.check_not_negative("epsilon", epsilon)
        self.initial_accumulator_value = initial_accumulator_value
        self.epsilon = epsilon
        self.lazy_decay = lazy_decay

    def _add_state(self, variables: Sequence[Any]) -> None:
        super()._add_state(variables)
        # A variable, so that a run resumed from a file rounds as it would have, seeded or not.
        seed = random.getrandbits(63) if self.seed is None else self.seed
        self._key = self.add_variable(
            (1,), lambda shape, dtype: tf.constant([seed], dtype), "int64", name="key"
        )
        start = keras.initializers.Constant(self.initial_accumulator_value)
        for weight in variables:
            self._add_slot(weight, "row_sums", tuple(weight.shape[:1]) or (1,), "float32", start)

    def _slot_names(self) -> Sequence[str]:
        return ["row_sums"]

    def _rule(self, lr: tf.Tensor) -> Step:
        return Step("rowwise_adagrad", lr, [self.epsilon])

    def _rounding_key(self) -> tf.Tensor:
        return self._key.value[0]
