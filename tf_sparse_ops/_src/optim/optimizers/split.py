"""One optimizer for a model's tables, and another for the rest of it."""

from __future__ import annotations

import math
import types
import warnings
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np

from tf_sparse_ops._src.compat import has_fixed_rate, index_in, trained_by
from tf_sparse_ops._src.gradients import Gradient
from tf_sparse_ops._src.kernel_layer import serializable
from tf_sparse_ops._src.optim.optimizers import decay_exclusions
from tf_sparse_ops._src.optim.optimizers.sparse import SparseOptimizer
from tf_sparse_ops._src.tables import of_table_layers, was_looked_up
from tf_sparse_ops._src.tensors import is_half

_PARTS = ("tables", "dense")


@serializable
class Split(keras.Optimizer):
    """Gives the weights of table layers to one optimizer, and all other weights to another.

    Table layers are ours and `keras.layers.Embedding`, in any kind of model and under any name.
    `learning_rate` is that of `dense`, and setting it scales both, so Keras's callbacks work.

    >>> model = keras.Sequential(
    ...     [keras.Input([2], dtype="int64"), tso.layers.EmbeddingBag(9, 4), keras.layers.Dense(1)]
    ... )
    >>> tables, dense = tso.optimizers.RowwiseAdagrad(0.5), keras.optimizers.Adam(0.25)
    >>> split = tso.optimizers.Split(tables, dense)
    >>> model.compile(split, "mse")
    >>> split.learning_rate = 0.125
    >>> float(split.tables.learning_rate)
    0.25

    Args:
        tables: The optimizer of the tables, ours or Keras's.
        dense: The optimizer of the other weights, ours or Keras's.
        name: The optimizer's name.
    """

    def __init__(
        self, tables: keras.Optimizer, dense: keras.Optimizer, *, name: str | None = None
    ) -> None:
        for part, optimizer in zip(_PARTS, (tables, dense), strict=True):
            _check_part(part, optimizer)
        if tables is dense:
            raise ValueError("`tables` and `dense` must be two optimizers. One needs no `Split`.")
        super().__init__(learning_rate=0.0, name=name)
        self.tables, self.dense = tables, dense
        self._check_one_scale()
        # It outlives a dense rate of 0, as at the start of a warm-up.
        self._rate_ratio = self.add_variable(
            (), keras.initializers.Constant(math.nan), "float64", name="rate_ratio"
        )
        # Apart, where Keras and TensorFlow would track them as state to save.
        self._notes = types.SimpleNamespace(is_table=[], exclusions={}, has_warned=False)

    def _parts(self) -> list[keras.Optimizer]:
        return [getattr(self, part) for part in _PARTS if hasattr(self, part)]

    def _shares(self, variables: Sequence[Any], items: Sequence[Any]) -> list[list[Any]]:
        """The items that go with the tables, and those that go with the other variables."""
        is_table = [self._notes.is_table[index_in(self, variable)] for variable in variables]
        pairs = list(zip(is_table, items, strict=True))
        return [[item for kind, item in pairs if kind == wanted] for wanted in (True, False)]

    def build(self, variables: Sequence[Any]) -> None:
        if self.built:
            return
        variables = list(variables)
        self._notes.is_table = of_table_layers(variables)
        super().build(variables)
        self._warn_of_half_tables(self._shares(variables, variables)[0])
        for part, share in zip(_PARTS, self._shares(variables, variables), strict=True):
            if not (optimizer := getattr(self, part)).built:
                decay_exclusions.exclude(optimizer, self._notes.exclusions.get(part, {}), share)
                optimizer.build(share)

    def apply(
        self, grads: Sequence[Gradient | None], trainable_variables: Sequence[Any] | None = None
    ) -> None:
        if trainable_variables is None and not self.built:
            raise ValueError("`apply` needs the variables, unless the optimizer has been built")
        variables = list(trained_by(self) if trainable_variables is None else trainable_variables)
        self.build(variables)
        self._check_one_scale()
        if grads and all(grad is None for grad in grads):
            raise ValueError("No gradients provided for any variable.")
        try:
            shares = self._shares(variables, list(zip(grads, variables, strict=True)))
        except KeyError:
            raise ValueError(
                "This `Split` was built for other variables. Make a new one, as after unfreezing "
                "a layer."
            ) from None
        self._warn_of_a_stray_table(shares[1])
        for optimizer, share in zip(self._parts(), shares, strict=True):
            if any(grad is not None for grad, _ in share):
                optimizer.apply_gradients(share)
            elif share:
                names = [getattr(variable, "path", variable.name) for _, variable in share]
                warnings.warn(f"Gradients do not exist for variables {names}.", stacklevel=2)
        self.iterations.assign_add(1)

    def _warn_of_half_tables(self, tables: Sequence[Any]) -> None:
        halves = [table.path for table in tables if is_half(table)]
        if halves and not isinstance(self.tables, SparseOptimizer):
            warnings.warn(
                f"'{halves[0]}' is stored in half precision, where Keras's optimizers round small "
                "steps away. Make `tables` one of `tso.optimizers`.",
                stacklevel=3,
            )

    def _warn_of_a_stray_table(self, dense_share: Sequence[tuple[Any, Any]]) -> None:
        strays = [variable for _, variable in dense_share if was_looked_up(variable)]
        if strays and not (self._notes.has_warned or isinstance(self.dense, SparseOptimizer)):
            self._notes.has_warned = True
            warnings.warn(
                f"'{getattr(strays[0], 'path', strays[0].name)}' is read as a table but belongs "
                "to no table layer, so `dense` trains it, and may move rows that were not looked "
                "up. Use a table layer, or make `dense` one of `tso.optimizers`.",
                stacklevel=3,
            )

    def finalize_variable_values(self, var_list: Sequence[Any]) -> None:
        if self.built:
            for optimizer, share in zip(
                self._parts(), self._shares(var_list, var_list), strict=True
            ):
                optimizer.finalize_variable_values(share)

    def exclude_from_weight_decay(self, *args: Any, **kwargs: Any) -> None:
        for optimizer in self._parts():
            optimizer.exclude_from_weight_decay(*args, **kwargs)

    @property
    def learning_rate(self) -> Any:
        return self.dense.learning_rate

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        if callable(value) or not all(map(has_fixed_rate, self._parts())):
            raise TypeError(
                "The `learning_rate` of a `Split` scales two fixed rates, so it cannot be set to a "
                "schedule or beside one. Set that of `tables` or of `dense` itself."
            )
        of_tables, of_dense = (float(part.learning_rate.numpy()) for part in self._parts())
        if float(value) == of_dense:
            return
        if of_dense:
            self._rate_ratio.assign(np.float64(of_tables / of_dense))
        if math.isnan(ratio := float(self._rate_ratio.numpy())):
            raise ValueError(
                "`dense` began with a learning rate of 0, so `tables` cannot be scaled with it"
            )
        self.tables.learning_rate, self.dense.learning_rate = ratio * float(value), float(value)

    @property
    def loss_scale_factor(self) -> Any:
        return self.dense.loss_scale_factor

    @loss_scale_factor.setter
    def loss_scale_factor(self, value: float | None) -> None:
        for optimizer in self._parts():
            optimizer.loss_scale_factor = value

    def _check_one_scale(self) -> None:
        if self.tables.loss_scale_factor != self.dense.loss_scale_factor:
            raise ValueError(
                "One loss has one scale, so `tables` and `dense` must have the same "
                f"`loss_scale_factor`, but have {self.tables.loss_scale_factor} and "
                f"{self.dense.loss_scale_factor}"
            )

    @property
    def variables(self) -> list[keras.Variable]:
        return [*super().variables, *(v for part in self._parts() for v in part.variables)]

    def set_weights(self, weights: Sequence[Any]) -> None:
        for variable, value in zip(self.variables, weights, strict=True):
            variable.assign(value)

    # Keras saves the two parts by themselves, so their state is not written here again.
    def save_own_variables(self, store: Any) -> None:
        store["0"], store["1"] = self.iterations.numpy(), self._rate_ratio.numpy()

    def load_own_variables(self, store: Any) -> None:
        if len(store.keys()) != 2:
            warnings.warn(
                "The file has no state for a `Split`, so that starts afresh.", stacklevel=2
            )
            return
        self.iterations.assign(store["0"])
        self._rate_ratio.assign(store["1"])

    def get_config(self) -> dict[str, Any]:
        parts = dict(zip(_PARTS, self._parts(), strict=True))
        exclusions = {
            part: decay_exclusions.exclusions_of(optimizer) or self._notes.exclusions.get(part, {})
            for part, optimizer in parts.items()
            if not isinstance(optimizer, SparseOptimizer)  # Ours keep their own.
        }
        config = {part: keras.saving.serialize_keras_object(each) for part, each in parts.items()}
        return {**config, "name": self.name, "excluded_from_weight_decay": exclusions}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        tables, dense = (
            keras.saving.deserialize_keras_object(config[part], custom_objects) for part in _PARTS
        )
        split = cls(tables, dense, name=config["name"])
        split._notes.exclusions = config["excluded_from_weight_decay"]
        return split


def _check_part(name: str, optimizer: keras.Optimizer) -> None:
    if not isinstance(optimizer, keras.Optimizer):
        raise TypeError(f"`{name}` must be an optimizer, but is {optimizer!r}")
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        raise TypeError(
            f"`{name}` cannot scale the loss alone. Wrap the `Split` in the `LossScaleOptimizer`."
        )
