"""FTRL-Proximal, on the rows that were looked up."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Unpack

import keras
import tensorflow as tf

from tf_sparse_ops._src.compat import has_fixed_rate
from tf_sparse_ops._src.kernel_layer import serializable
from tf_sparse_ops._src.optim.optimizers.sparse import ON_OUTPUT, SparseOptimizer, is_regularized
from tf_sparse_ops._src.optim.specs import Step
from tf_sparse_ops._src.types import LearningRate, OptimizerOptions

_WARM_START = "Pass `warm_start=True` to go on from the weights as they are."
_RATE_CHANGE = (
    "FTRL works each weight out anew from its sums and the present rate, so %s rescales all that a "
    f"table has learnt, and a rate that falls toward 0 wipes it. {_WARM_START}"
)


@serializable
class Ftrl(SparseOptimizer, keras.optimizers.Ftrl):
    """`keras.optimizers.Ftrl`, with its arguments, that leaves rows not looked up alone.

    FTRL works a weight out from its own sums, so by default its first step all but discards the
    value that it finds, and a change of rate rescales it. `warm_start` prevents both. A learning
    rate of 0 skips the step.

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
        warm_start: Whether each step goes on from the weight that it finds. Loaded rows, hidden
            dense layers and a changing rate all need that.
        seed: Picks the random stream that rounds a half-precision weight.
        **kwargs: The same options by name, such as `clipnorm`.
    """

    _own_defaults: Mapping[str, Any] = {"warm_start": False, "seed": None}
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
        warm_start: bool = False,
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

    @property
    def learning_rate(self) -> Any:
        return super().learning_rate

    @learning_rate.setter
    def learning_rate(self, value: LearningRate) -> None:
        before = (
            self.learning_rate.numpy() if has_fixed_rate(self) and tf.executing_eagerly() else None
        )
        keras.Optimizer.learning_rate.fset(self, value)
        changed = before is not None and (
            not has_fixed_rate(self) or self.learning_rate.numpy() != before
        )
        if changed and not self.warm_start and self._has_stepped_a_table():
            self._warn_once("rate", _RATE_CHANGE % "a new learning rate")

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

    def _table_warnings(self, table: Any, is_sparse: bool) -> Iterator[tuple[str, str]]:
        if is_regularized(table) and not self.warm_start:
            yield (
                "A weight regularizer",
                (
                    f"A weight regularizer touches the whole table '{table.path}' at every step, "
                    "and FTRL's first step on a row all but discards its value, so rows that are "
                    f"never looked up are wiped too. {_WARM_START} A cheaper choice is "
                    f"{ON_OUTPUT}."
                ),
            )
        yield from super()._table_warnings(table, is_sparse)

    def _received(self, grad: Any, variable: Any) -> Any:
        grad = super()._received(grad, variable)
        if self._notes.tables and not (self.warm_start or has_fixed_rate(self)):
            self._warn_once("rate", _RATE_CHANGE % "a learning-rate schedule")
        return grad

    def _has_stepped_a_table(self) -> bool:
        return bool(self._notes.tables or self._notes.layer_tables) and bool(self.iterations > 0)
