"""Dynamic loss scaling that keeps a step's cost independent of the table's size."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import keras
import tensorflow as tf

from tf_sparse_ops._src import formats, stores
from tf_sparse_ops._src.compat.optimizers import OptimizerOfTables, trained_by
from tf_sparse_ops._src.gradients import Gradient, values_of
from tf_sparse_ops._src.kernel_layer import serializable
from tf_sparse_ops._src.optim.optimizers.table_state import become
from tf_sparse_ops._src.table_records import note_optimizer

SCALING_VARIABLES = 4
"""A file lists the wrapper's count of steps, rate, count of finite steps and scale first."""


@serializable
class LossScaleOptimizer(OptimizerOfTables, keras.optimizers.LossScaleOptimizer):
    """Keras's `LossScaleOptimizer`, checking only the rows of a sparse gradient for overflow.

    Keras's own gives the same results, but fills a table-sized mask at every step. Under
    `mixed_float16`, wrap your optimizer in this one before `compile` wraps it in that.

    >>> optimizer = tso.optimizers.LossScaleOptimizer(tso.optimizers.Ftrl(0.1), initial_scale=8.0)
    >>> float(optimizer.scale_loss(2.0))
    16.0

    Args:
        inner_optimizer: The optimizer that takes the steps.
        initial_scale: What the loss is multiplied by at first.
        dynamic_growth_steps: After this many steps with no overflow, the scale doubles.
        name: The optimizer's name.
        **kwargs: Accepted as Keras's accepts them.
    """

    _scaling_to_load: Iterator[Any] = iter(())

    def build(self, var_list: Sequence[Any]) -> None:
        if not self.built:
            super().build(var_list)
            note_optimizer(self, var_list)
            self._load_scaling()

    def _forget_weights(self) -> None:
        options = self.initial_scale, self.dynamic_growth_steps, self.name
        become(self, type(self)(self.inner_optimizer, *options))

    def load_own_variables(self, store: Any) -> None:
        """The inner optimizer has entries of its own, so it need not fit the copy in these."""
        arrays = stores.numbered(stores.entries_of(store))
        scaling = arrays[:SCALING_VARIABLES] if is_of_a_wrapper(arrays) else []
        self._scaling_to_load = iter([each[()] for each in scaling])
        if self.built:
            self._load_scaling()

    def _load_scaling(self) -> None:
        with tf.init_scope():
            for value, variable in zip(self._scaling_to_load, self.variables, strict=False):
                variable.assign(value)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), formats.VERSION_KEY: formats.FORMAT_VERSION}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        formats.version_of(config)
        wrapper: Self = super().from_config(formats.without_version(config), custom_objects)
        return wrapper

    def check_finite(self, grads: Sequence[Gradient | None]) -> tf.Tensor:
        finite = super().check_finite([values_of(grad) for grad in grads])
        # Keras asks one replica only, though it has not summed their gradients yet.
        overflows = tf.cast(~finite, tf.float32)
        return tf.distribute.get_replica_context().all_reduce("sum", overflows) == 0

    def exclude_from_weight_decay(self, *args: Any, **kwargs: Any) -> None:
        """Keras's wrapper would accept this, and not pass it on."""
        self.inner_optimizer.exclude_from_weight_decay(*args, **kwargs)


def is_of_a_wrapper(arrays: Sequence[Any]) -> bool:
    """Whether a loss scaler saved these. Its scale is followed by another count of steps."""
    kinds = [(each.shape, each.dtype.kind) for each in arrays[2 : SCALING_VARIABLES + 1]]
    return kinds == [((), "i"), ((), "f"), ((), "i")] and arrays[1][()] == 0


def become_scaled(optimizer: keras.Optimizer, store: Any) -> None:
    """Makes this very object the wrapper that a `.keras` file has the state of, but no config.

    Under `mixed_float16`, `compile` wraps the optimizer, and a functional model saves neither that
    nor its policy. So the loaded model holds the bare optimizer.
    Keras goes on to load `inner_optimizer`, which is what this object was.
    """
    inner = object.__new__(type(optimizer))
    vars(inner).update(vars(optimizer))
    wrapper = LossScaleOptimizer(inner, name="loss_scale_optimizer")
    wrapper.build(trained_by(inner))
    wrapper.load_own_variables(store)
    become(optimizer, wrapper)
