"""FTRL-Proximal, on the rows that were looked up."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import keras
import tensorflow as tf

from tf_sparse_ops._src.kernel_layer import serializable
from tf_sparse_ops._src.optim.optimizers.sparse import SparseOptimizer
from tf_sparse_ops._src.optim.specs import Step
from tf_sparse_ops._src.types import LearningRate, OptimizerOptions


@serializable
class Ftrl(SparseOptimizer, keras.optimizers.Ftrl):
    """`keras.optimizers.Ftrl`, with its arguments, that leaves rows not looked up alone.

    Each step goes on from the weight that it finds, which Keras's does not. A learning rate of 0
    skips the step.

    >>> table = keras.Variable([[1.0], [1.0]])
    >>> first_row = tf.IndexedSlices(tf.ones([1, 1]), tf.constant([0]))
    >>> tso.optimizers.Ftrl(0.1).apply([first_row], [table])
    >>> table.numpy().round(2).tolist()[1]
    [1.0]

    Args:
        learning_rate: A float, a schedule or a callable.
        learning_rate_power: How the rate falls with the sum of squared gradients, 0 or less.
        initial_accumulator_value: Where that sum starts.
        l1_regularization_strength: Sets small weights to zero.
        l2_regularization_strength: Stabilises the weights.
        l2_shrinkage_regularization_strength: Shrinks the weights that step.
        beta: Damps a weight's first steps.
        *args: The options of every Keras optimizer, in the order of Keras's `Ftrl`.
        warm_start: False gives Keras's results, which work each weight out from FTRL's own sums.
            A first step then discards a row's value, and a change of rate rescales the model.
        seed: Picks the random stream that rounds a half-precision weight.
        **kwargs: The same options by name, such as `clipnorm`.
    """

    config_names = ("warm_start", "seed")
    _defaults_of_0_2: Mapping[str, Any] = {"warm_start": False}
    _had_half_slots = True

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        learning_rate_power: float = -0.5,
        initial_accumulator_value: float = 0.1,
        l1_regularization_strength: float = 0.0,
        l2_regularization_strength: float = 0.0,
        l2_shrinkage_regularization_strength: float = 0.0,
        beta: float = 0.0,
        *args: float | str | None,
        warm_start: bool = True,
        seed: int | None = None,
        **kwargs: Unpack[OptimizerOptions],
    ) -> None:
        super().__init__(
            learning_rate,
            learning_rate_power,
            initial_accumulator_value,
            l1_regularization_strength,
            l2_regularization_strength,
            l2_shrinkage_regularization_strength,
            beta,
            *args,
            seed=seed,
            **kwargs,
        )
        self.warm_start = warm_start

    def _slot_names(self) -> Sequence[str]:
        return ["accumulator", "linear"]

    def _rule(self, lr: tf.Tensor) -> Step:
        l2 = self.l2_regularization_strength
        settings = (
            self.l1_regularization_strength,
            l2 + tf.math.divide_no_nan(tf.constant(self.beta, lr.dtype), 2 * lr)
            if self.beta
            else l2,
            self.learning_rate_power,
            self.l2_shrinkage_regularization_strength,
        )
        return Step("warm_ftrl" if self.warm_start else "ftrl", lr, settings)
