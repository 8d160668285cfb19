"""Keras's optimizers have one public `apply`, and private methods for the stages of a step."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_sparse_ops._src.compat.names import require_members, require_set_by
from tf_sparse_ops._src.compat.variables import ResizableVariable

_BASE = "keras.src.optimizers.base_optimizer:BaseOptimizer"
require_members(
    "keras:Optimizer",
    "_all_reduce_sum_gradients",
    "_apply_weight_decay",
    "_backend_apply_gradients",
    "_clip_gradients",
    "_distributed_tf_update_step",
    "_get_variable_index",
    "_overwrite_model_variables_with_average_value",
    "_overwrite_variable_with_gradient",
    "_track_variable",
    "_update_model_variables_moving_average",
    "_use_weight_decay",
    "_var_key",
)
require_set_by("keras:Optimizer.__init__", "_distribution_strategy")
require_set_by(f"{_BASE}.__init__", "_learning_rate", "_trainable_variables")
require_set_by(f"{_BASE}.build", "_model_variables_moving_average")
require_set_by(
    f"{_BASE}.exclude_from_weight_decay",
    "_exclude_from_weight_decay",
    "_exclude_from_weight_decay_pattern",
)


def add_to_variables(optimizer: keras.Optimizer, variable: keras.Variable) -> None:
    optimizer._track_variable(variable)


def trained_by(optimizer: keras.Optimizer) -> list[keras.Variable]:
    return list(optimizer._trainable_variables)


def config_with_live_rate(optimizer: keras.Optimizer) -> dict[str, Any]:
    """It holds a schedule or a function as it is, since one of the user's may have no config."""
    if isinstance(rate := optimizer._learning_rate, keras.Variable):
        return dict(optimizer.get_config())
    without_rate = object.__new__(type(optimizer))
    vars(without_rate).update(vars(optimizer), _learning_rate=None)
    return {**without_rate.get_config(), "learning_rate": rate}


def index_in(optimizer: keras.Optimizer, variable: tf.Variable | keras.Variable) -> int:
    """It takes a replica's copy of the variable too."""
    index: int = optimizer._get_variable_index(variable)
    return index


def kept_from_decay(optimizer: keras.Optimizer) -> tuple[list[int] | None, str | None]:
    """What `exclude_from_weight_decay` was given: places among the variables, and a pattern.

    The places are `None` if some variables were given, but the optimizer is not built.
    """
    keys = getattr(optimizer, "_exclude_from_weight_decay", ())
    pattern = getattr(optimizer, "_exclude_from_weight_decay_pattern", None)
    places = [i for i, each in enumerate(trained_by(optimizer)) if optimizer._var_key(each) in keys]
    return None if keys and not optimizer.built else places, pattern and pattern.pattern


def swap_averages_through(optimizer: keras.Optimizer, strategy: Any) -> None:
    """`SwapEMAWeights` will then use this in place of the optimizer's strategy."""
    optimizer._distribution_strategy = strategy


def averages_in(optimizer: keras.Optimizer) -> list[keras.Variable | None]:
    """The moving average of each weight that it trains, if it has one."""
    none = [None] * len(optimizer._trainable_variables)
    return list(optimizer._model_variables_moving_average if optimizer.use_ema else none)


class OptimizerOfTables(keras.Optimizer):
    """A table learns that one of Keras's optimizers trains it from a question that this skips."""

    def _overwrite_variable_with_gradient(self, variable: Any) -> bool:
        is_ours = isinstance(variable, ResizableVariable)
        return not is_ours and bool(super()._overwrite_variable_with_gradient(variable))


class OptimizerOfParts(OptimizerOfTables):
    """Shows `SwapEMAWeights` the averages that other optimizers keep for it."""

    def _parts(self) -> list[keras.Optimizer]:
        raise NotImplementedError

    @property
    def use_ema(self) -> bool:
        """False until it is built, or Keras would make it averages of its own."""
        return bool(self.built and any(part.use_ema for part in self._parts()))

    @use_ema.setter
    def use_ema(self, _: bool) -> None:
        pass

    @property
    def _model_variables_moving_average(self) -> list[keras.Variable | None]:
        if not self.use_ema:
            raise AttributeError("no part has `use_ema=True`")
        averages = {
            id(weight): average
            for part in self._parts()
            for weight, average in zip(trained_by(part), averages_in(part), strict=True)
        }
        return [averages.get(id(weight)) for weight in trained_by(self)]


class StagedOptimizer(OptimizerOfTables):
    """Keras's optimizer, with our names for the stages of a step. `update_step` must decay."""

    def _named_slots(self, weight: Any) -> dict[str, keras.Variable]:
        raise NotImplementedError

    def _follow_tables(self, weights: Sequence[Any]) -> None:
        raise NotImplementedError

    def _before_a_step(self, variables: Sequence[Any]) -> None:
        raise NotImplementedError

    def _received(self, grad: Any, variable: Any) -> Any:
        raise NotImplementedError

    def _clipped(self, grads: Sequence[Any]) -> Sequence[Any]:
        raise NotImplementedError

    def _summed_over_replicas(self, grads: Sequence[Any]) -> Sequence[Any]:
        raise NotImplementedError

    def _step_all(self, strategy: Any, grads_and_vars: Sequence[Any], learning_rate: Any) -> None:
        raise NotImplementedError

    def _update_averages(self, variables: Sequence[Any]) -> None:
        raise NotImplementedError

    def _write_averages(self, variables: Sequence[Any]) -> None:
        raise NotImplementedError

    def _decays(self, variable: Any) -> bool:
        return self.weight_decay is not None and self._use_weight_decay(variable)

    def _clipped_by_keras(self, grads: Sequence[tf.Tensor]) -> Sequence[tf.Tensor]:
        clipped: Sequence[tf.Tensor] = super()._clip_gradients(grads)
        return clipped

    def _backend_apply_gradients(self, grads: Sequence[Any], variables: Sequence[Any]) -> None:
        self._before_a_step(variables)
        super()._backend_apply_gradients(list(map(self._received, grads, variables)), variables)

    def _clip_gradients(self, grads: Sequence[Any]) -> Sequence[Any]:
        return self._clipped(grads)

    def _apply_weight_decay(self, variables: Sequence[Any]) -> None:
        pass

    def _all_reduce_sum_gradients(self, grads_and_vars: Sequence[Any]) -> list[Any]:
        grads, variables = zip(*grads_and_vars, strict=True)
        return list(zip(self._summed_over_replicas(grads), variables, strict=True))

    def _distributed_tf_update_step(self, *args: Any) -> None:
        self._step_all(*args)

    def _update_model_variables_moving_average(self, variables: Sequence[Any]) -> None:
        self._update_averages(variables)

    def _overwrite_model_variables_with_average_value(self, variables: Sequence[Any]) -> None:
        self._write_averages(variables)
