"""Adagrad, on the rows that were looked up."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Unpack

import keras
import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.kernel_layer import serializable
from tf_sparse_ops._src.optim.optimizers.sparse import SparseOptimizer
from tf_sparse_ops._src.optim.specs import Step
from tf_sparse_ops._src.types import LearningRate, OptimizerOptions


@serializable
class Adagrad(SparseOptimizer, keras.optimizers.Adagrad):
    """`keras.optimizers.Adagrad` for a whole model, which in a table steps only the rows looked up.

    Other rows keep their bits. Repeated rows are summed first.

    >>> table = keras.Variable([[1.0], [1.0]])
    >>> first_row = tf.IndexedSlices(tf.ones([1, 1]), tf.constant([0]))
    >>> tso.optimizers.Adagrad(0.5, initial_accumulator_value=3.0).apply([first_row], [table])
    >>> table.numpy().round(3).tolist()
    [[0.75], [1.0]]

    Args:
        learning_rate: A float, a schedule or a callable.
        initial_accumulator_value: Where each element's sum of squared gradients starts.
        epsilon: Added to that sum, under the root.
        *args: The options of every Keras optimizer, in the order of Keras's `Adagrad`.
        lazy_decay: Whether `weight_decay` shrinks only those rows of a table that step.
        seed: Picks the random stream that rounds a half-precision weight.
        **kwargs: The same options by name, such as `clipnorm`.
    """

    config_names = ("lazy_decay", "seed")

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        initial_accumulator_value: float = 0.1,
        epsilon: float = 1e-7,
        *args: float | str | None,
        lazy_decay: bool = True,
        seed: int | None = None,
        **kwargs: Unpack[OptimizerOptions],
    ) -> None:
        arguments.check_not_negative("epsilon", epsilon)
        super().__init__(
            learning_rate, initial_accumulator_value, epsilon, *args, seed=seed, **kwargs
        )
        self.lazy_decay = lazy_decay

    def _slot_names(self) -> Sequence[str]:
        return ["accumulator"]

    def _rule(self, lr: tf.Tensor) -> Step:
        return Step("adagrad", lr, [self.epsilon])
