"""FTRL-Proximal, on the rows that were looked up."""

import keras
import tensorflow as tf

from tf_sparse_ops._gradients import Gradient
from tf_sparse_ops._keras import serializable
from tf_sparse_ops._spare_rows import without_spare_rows
from tf_sparse_ops._tf_internals import local_copy
from tf_sparse_ops.ops.ftrl import FTRL_TYPES, sparse_apply_ftrl
from tf_sparse_ops.optimizers.sparse import SparseOptimizer
from tf_sparse_ops.portable_ops import ftrl as portable
from tf_sparse_ops.portable_ops.ftrl import FtrlSettings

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
    """

    def update_step(
        self, gradient: Gradient, variable: tf.Variable, learning_rate: tf.Tensor
    ) -> None:
        index = self._get_variable_index(variable)
        accum, linear = self._accumulators[index].value, self._linears[index].value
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
