"""FTRL-Proximal, on the rows that were looked up."""

import keras
import tensorflow as tf

from tf_sparse_ops._keras import serializable
from tf_sparse_ops.ops.ftrl import FTRL_TYPES, sparse_apply_ftrl
from tf_sparse_ops.optimizers.sparse import Gradient, SparseOptimizer, with_unique_rows

_State = tuple[tf.Tensor, tf.Tensor, tf.Tensor]


@serializable
class Ftrl(SparseOptimizer, keras.optimizers.Ftrl):
    """`keras.optimizers.Ftrl`, with its arguments, that leaves rows not looked up alone.

    A sparse gradient takes the step of `sparse_apply_ftrl`, and a dense one takes Keras's. A
    learning rate of 0 skips the step. FTRL's first step all but discards a weight's initial value,
    so give hidden dense layers another optimizer through `keras.optimizers.MultiOptimizer`.

    >>> table = keras.Variable([[1.0], [1.0]])
    >>> first_row = tf.IndexedSlices(tf.ones([1, 1]), tf.constant([0]))
    >>> tso.optimizers.Ftrl(0.1).apply([first_row], [table])
    >>> table.numpy().round(2).tolist()[1]
    [1.0]
    """

    def update_step(
        self, gradient: Gradient, variable: tf.Variable, learning_rate: tf.Tensor
    ) -> None:
        index = self._get_variable_index(variable)
        state = (variable, self._accumulators[index].value, self._linears[index].value)
        # Half types are stored as they are, but computed in float32.
        dtype = variable.dtype if variable.dtype in FTRL_TYPES else tf.float32
        lr = tf.cast(tf.convert_to_tensor(learning_rate, dtype_hint=dtype), dtype)
        step = self._sparse_step if isinstance(gradient, tf.IndexedSlices) else self._dense_step
        tf.cond(tf.equal(lr, 0), lambda: None, lambda: step(state, gradient, lr))

    def _dense_step(self, state: _State, gradient: tf.Tensor, lr: tf.Tensor) -> None:
        for slot, value in zip(state, self._next_state(state, gradient, lr), strict=True):
            slot.assign(value)

    def _sparse_step(self, state: _State, gradient: tf.IndexedSlices, lr: tf.Tensor) -> None:
        gradient = tf.IndexedSlices(tf.cast(gradient.values, lr.dtype), gradient.indices)
        if state[0].dtype in FTRL_TYPES:
            sparse_apply_ftrl(
                *state,
                gradient.values,
                gradient.indices,
                lr,
                self.l1_regularization_strength,
                self._l2(lr),
                self.learning_rate_power,
                self.l2_shrinkage_regularization_strength,
            )
            return
        gradient = with_unique_rows(gradient)
        var, accum, linear = (tf.gather(slot, gradient.indices) for slot in state)
        rows = self._next_state((var, accum, linear), gradient.values, lr)
        for slot, values in zip(state, rows, strict=True):
            slot.scatter_update(tf.IndexedSlices(values, gradient.indices))

    def _l2(self, lr: tf.Tensor) -> float | tf.Tensor:
        l2 = self.l2_regularization_strength
        return l2 + self.beta / (2 * lr) if self.beta else l2

    def _next_state(self, state: _State, gradient: tf.Tensor, lr: tf.Tensor) -> list[tf.Tensor]:
        """The step in stock ops."""
        var, accum, linear, gradient = (
            tf.cast(tf.convert_to_tensor(value), lr.dtype) for value in (*state, gradient)
        )
        l1, power = self.l1_regularization_strength, -self.learning_rate_power
        new_accum = accum + tf.square(gradient)
        after = new_accum**power
        shrunk = gradient + 2 * self.l2_shrinkage_regularization_strength * var
        linear += shrunk - (after - accum**power) / lr * var
        var = tf.math.divide_no_nan(
            tf.clip_by_value(linear, -l1, l1) - linear, after / lr + 2 * self._l2(lr)
        )
        return [tf.cast(value, state[0].dtype) for value in (var, new_accum, linear)]
