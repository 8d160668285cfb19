"""FTRL-Proximal, on the rows that were looked up."""

from __future__ import annotations

from typing import Unpack

import keras
import tensorflow as tf

from tf_sparse_ops._src.compat import ftrl_state, local_copy
from tf_sparse_ops._src.gradients import Gradient
from tf_sparse_ops._src.kernel_layer import serializable
from tf_sparse_ops._src.optim.ftrl import FTRL_TYPES, sparse_apply_ftrl
from tf_sparse_ops._src.optim.optimizers.sparse import SparseOptimizer
from tf_sparse_ops._src.optim.portable import ftrl as portable
from tf_sparse_ops._src.optim.specs import FtrlSettings
from tf_sparse_ops._src.spare_rows import without_spare_rows
from tf_sparse_ops._src.types import LearningRate, OptimizerOptions

_State = tuple[tf.Variable, tf.Variable, tf.Variable]


@serializable
class Ftrl(SparseOptimizer, keras.optimizers.Ftrl):
    """`keras.optimizers.Ftrl`, with its arguments, that leaves rows not looked up alone.

    A sparse gradient takes the step of `sparse_apply_ftrl`, and a dense one takes Keras's, except
    for rows of zeros in an embedding table. A learning rate of 0 skips the step. FTRL's first step
    all but discards a weight's initial value, so give hidden dense layers another optimizer through
    `keras.optimizers.MultiOptimizer`.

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
        **kwargs: The same by name, such as `clipnorm`.
    """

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
            **kwargs,
        )

    def update_step(
        self, gradient: Gradient, variable: tf.Variable, learning_rate: tf.Tensor
    ) -> None:
        accum, linear = ftrl_state(self, self._index_of(variable))
        state = variable, local_copy(accum), local_copy(linear)
        # Half types are stored as they are, but computed in float32.
        dtype = variable.dtype if variable.dtype in FTRL_TYPES else tf.float32
        lr = tf.cast(tf.convert_to_tensor(learning_rate, dtype_hint=dtype), dtype)
        step = self._sparse_step if isinstance(gradient, tf.IndexedSlices) else self._dense_step
        tf.cond(tf.equal(lr, 0), lambda: None, lambda: step(state, gradient, self._settings(lr)))

    def _settings(self, lr: tf.Tensor) -> FtrlSettings:
        l2 = self.l2_regularization_strength
        return FtrlSettings(
            lr,
            self.l1_regularization_strength,
            l2 + self.beta / (2 * lr) if self.beta else l2,
            self.learning_rate_power,
            self.l2_shrinkage_regularization_strength,
        )

    def _dense_step(self, state: _State, gradient: tf.Tensor, settings: FtrlSettings) -> None:
        for slot, value in zip(state, portable.next_state(state, gradient, settings), strict=True):
            slot.assign(value)

    def _sparse_step(self, state: _State, rows: tf.IndexedSlices, settings: FtrlSettings) -> None:
        rows = without_spare_rows(rows)
        values = tf.cast(rows.values, settings.lr.dtype)
        if state[0].dtype in FTRL_TYPES:
            sparse_apply_ftrl(*state, values, rows.indices, *settings)
        else:
            portable.sparse_apply_ftrl(state, values, rows.indices, settings)
