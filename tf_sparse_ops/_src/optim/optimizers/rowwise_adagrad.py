"""Adagrad with one accumulator for each row."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any, Unpack

import keras
import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.compat import local_copy
from tf_sparse_ops._src.dispatch import choose
from tf_sparse_ops._src.gradients import Gradient
from tf_sparse_ops._src.kernel_layer import serializable
from tf_sparse_ops._src.optim import native
from tf_sparse_ops._src.optim.optimizers.sparse import SparseOptimizer
from tf_sparse_ops._src.optim.portable import rowwise_adagrad as portable
from tf_sparse_ops._src.types import LearningRate, OptimizerOptions


@serializable
class RowwiseAdagrad(SparseOptimizer):
    """Adagrad that keeps one float32 for each row, and steps only the rows looked up.

    After summing repeated rows: `acc += mean(g^2)`, then `row -= lr g / (sqrt(acc) + epsilon)`.
    A dense gradient steps every row, and below rank 2 each element is a row. bfloat16 and float16
    variables are written with stochastic rounding, so that small steps add up. A learning rate of
    0 skips the step.

    >>> table = keras.Variable([[1.0, 1.0], [1.0, 1.0]])
    >>> first_row = tf.IndexedSlices(tf.constant([[3.0, -3.0]]), tf.constant([0]))
    >>> tso.optimizers.RowwiseAdagrad(0.5).apply([first_row], [table])
    >>> table.numpy().tolist()
    [[0.5, 1.5], [1.0, 1.0]]

    Args:
        learning_rate: A float, a schedule or a callable.
        initial_accumulator_value: Where each row's sum starts.
        epsilon: Added to the root of the sum.
        seed: An integer that makes the rounding repeatable.
        **kwargs: The options of every Keras optimizer, such as `clipnorm`.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.01,
        initial_accumulator_value: float = 0.0,
        epsilon: float = 1e-8,
        seed: int | None = None,
        **kwargs: Unpack[OptimizerOptions],
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        for name, value in (
            ("initial_accumulator_value", initial_accumulator_value),
            ("epsilon", epsilon),
        ):
            if not value >= 0:
                raise ValueError(f"`{name}` = {value} must be >= 0")
        self.initial_accumulator_value = initial_accumulator_value
        self.epsilon = epsilon
        self.seed = None if seed is None else arguments.int64("seed", seed)

    def build(self, variables: Sequence[Any]) -> None:
        if self.built:
            return
        super().build(variables)
        # A variable, so that a run resumed from a file rounds as it would have, seeded or not.
        seed = random.getrandbits(63) if self.seed is None else self.seed
        self._key = self.add_variable(
            (1,), lambda shape, dtype: tf.constant([seed], dtype), "int64", name="key"
        )
        self._accumulators = [self._add_accumulator(v, i) for i, v in enumerate(variables)]

    def _add_accumulator(self, variable: Any, index: int) -> keras.Variable:
        start = keras.initializers.Constant(self.initial_accumulator_value)
        # One kernel steps both, so they must be on the same parameter server.
        with self._strategy.extended.colocate_vars_with(arguments.unwrap(variable)):
            shape = tuple(variable.shape[:1]) or (1,)
            return self.add_variable(shape, start, "float32", name=f"accumulator_{index}")

    def update_step(
        self, gradient: Gradient, variable: tf.Variable, learning_rate: tf.Tensor
    ) -> None:
        index = self._index_of(variable)
        if isinstance(gradient, tf.IndexedSlices):
            values, rows = gradient.values, gradient.indices
        else:
            values = gradient if variable.shape.rank else tf.reshape(gradient, [1])
            rows = tf.range(self._accumulators[index].shape[0], dtype=tf.int64)
        # Each step of each variable has a stream of its own.
        stream = tf.cast(self._calls_so_far(), tf.int64) * len(self._accumulators) + index
        lr = tf.cast(tf.convert_to_tensor(learning_rate, dtype_hint=tf.float64), tf.float64)

        def step() -> None:
            accum = local_copy(self._accumulators[index].value)
            inputs = tf.cast(values, variable.dtype), rows, lr, self.epsilon
            key = tf.bitcast(self._key.value, tf.uint64)
            counter = tf.bitcast(tf.stack([0, stream]), tf.uint64)
            apply = choose(
                native.sparse_apply_rowwise_adagrad, portable.sparse_apply_rowwise_adagrad
            )
            apply(variable, accum, *inputs, key, counter)

        tf.cond(tf.equal(lr, 0), lambda: None, step)

    def get_config(self) -> dict[str, Any]:
        own = {
            name: getattr(self, name) for name in ("initial_accumulator_value", "epsilon", "seed")
        }
        return {**super().get_config(), **own}
