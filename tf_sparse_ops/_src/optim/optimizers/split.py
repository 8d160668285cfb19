"""One optimizer for a model's tables, and another for the rest of it."""

from __future__ import annotations

import itertools
import types
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tf_sparse_ops._src import formats, stores
from tf_sparse_ops._src.compat.optimizers import (
    OptimizerOfParts,
    index_in,
    swap_averages_through,
    trained_by,
)
from tf_sparse_ops._src.gradients import Gradient
from tf_sparse_ops._src.kernel_layer import serializable
from tf_sparse_ops._src.optim.gradient_forms import with_repeats_summed
from tf_sparse_ops._src.optim.optimizers import (
    decay_exclusions,
    loss_scale,
    on_workers,
    saved_state,
)
from tf_sparse_ops._src.optim.optimizers.average_swap import SwappingStrategy
from tf_sparse_ops._src.optim.optimizers.counting import count_every_step
from tf_sparse_ops._src.optim.optimizers.decay_exclusions import EXCLUSIONS_KEY
from tf_sparse_ops._src.optim.optimizers.sparse import SparseOptimizer
from tf_sparse_ops._src.optim.optimizers.table_state import become, blank_copy, innermost
from tf_sparse_ops._src.table_records import is_of_a_table_layer, note_optimizer, was_looked_up
from tf_sparse_ops._src.tensors import is_half

_PARTS = ("tables", "dense")
_NO_RATIO = -1.0


@serializable
class Split(OptimizerOfParts):
    """Gives the weights of table layers to one optimizer, and all other weights to another.

    Table layers are ours, and those that call a matrix `embeddings`, as Keras's `Embedding` does.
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
        count_every_step(self)
        swap_averages_through(self, SwappingStrategy(tf.distribute.get_strategy()))
        self.tables, self.dense = tables, dense
        self._check_one_scale()
        # It outlives a dense rate of 0, as at the start of a warm-up.
        self._rate_ratio = self.add_variable(
            (), keras.initializers.Constant(_NO_RATIO), "float64", name="rate_ratio"
        )
        # Apart, where Keras and TensorFlow would track them as state to save.
        self._notes = types.SimpleNamespace(
            is_table=[], exclusions={}, version_of_file=None, is_idle=False
        )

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
        self._notes.is_table = list(map(is_of_a_table_layer, variables))
        if self._notes.version_of_file != formats.OF_RELEASE_0_2:  # That file must still open.
            self._refuse_half_tables(itertools.compress(variables, self._notes.is_table))
        super().build(variables)
        note_optimizer(self, variables)
        if not self._notes.is_idle:
            self._build_parts()

    def _build_parts(self) -> None:
        variables, self._notes.is_idle = trained_by(self), False
        for part, share in zip(_PARTS, self._shares(variables, variables), strict=True):
            if not (optimizer := getattr(self, part)).built:
                decay_exclusions.exclude(optimizer, self._notes.exclusions.get(part, {}), share)
                optimizer.build(share)

    def _forget_weights(self) -> None:
        """Its parts then stay unbuilt until a step, or Keras's would miss their state in a file."""
        become(self, type(self)(*map(blank_copy, self._parts()), name=self.name))
        self._notes.is_idle = True

    def apply(
        self, grads: Sequence[Gradient | None], trainable_variables: Sequence[Any] | None = None
    ) -> None:
        if trainable_variables is None and not self.built:
            raise ValueError("`apply` needs the variables, unless the optimizer has been built")
        variables = list(trained_by(self) if trainable_variables is None else trainable_variables)
        self.build(variables)
        if self._notes.is_idle:
            self._build_parts()
        self._check_one_scale()
        if grads and all(grad is None for grad in grads):
            raise ValueError("No gradients provided for any variable.")
        with on_workers.summed_first(grads, variables) as summed:
            self._apply_shares(summed, variables)
        self.iterations.assign_add(1)

    def _apply_shares(self, grads: Sequence[Gradient | None], variables: Sequence[Any]) -> None:
        try:
            shares = self._shares(variables, list(zip(grads, variables, strict=True)))
        except KeyError:
            raise ValueError(
                "This `Split` was built for other variables. Make a new one, as after unfreezing "
                "a layer."
            ) from None
        self._refuse_half_tables(table for _, table in shares[0])
        self._refuse_a_stray_table(weight for _, weight in shares[1])
        for optimizer, share in zip(self._parts(), shares, strict=True):
            if any(grad is not None for grad, _ in share):
                # Keras's optimizers would square each repeat of a row by itself.
                summed = ((with_repeats_summed(grad), weight) for grad, weight in share)
                optimizer.apply_gradients(share if _is_ours(optimizer) else list(summed))
            elif share:
                names = [getattr(variable, "path", variable.name) for _, variable in share]
                warnings.warn(f"Gradients do not exist for variables {names}.", stacklevel=3)

    def _refuse_half_tables(self, tables: Iterable[Any]) -> None:
        halves = [table.path for table in tables if is_half(table)]
        if halves and not _is_ours(self.tables):
            raise ValueError(
                f"'{halves[0]}' is stored in half precision, where Keras's optimizers round small "
                "steps away. Make `tables` one of `tso.optimizers`."
            )

    def _refuse_a_stray_table(self, dense_weights: Iterable[Any]) -> None:
        strays = list(filter(was_looked_up, dense_weights))
        if strays and not _is_ours(self.dense):
            raise ValueError(
                f"'{getattr(strays[0], 'path', strays[0].name)}' is read as a table but belongs "
                "to no table layer, so `dense` would train it, and may move rows that were not "
                "looked up. Use a table layer, or make `dense` one of `tso.optimizers`."
            )

    def finalize_variable_values(self, var_list: Sequence[Any]) -> None:
        if self.built and not self._notes.is_idle:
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
        if callable(value) or not all(map(_has_fixed_rate, self._parts())):
            raise TypeError(
                "The `learning_rate` of a `Split` scales two fixed rates, so it cannot be set to a "
                "schedule or beside one. Set that of `tables` or of `dense` itself."
            )
        of_tables, of_dense = (float(part.learning_rate.numpy()) for part in self._parts())
        if float(value) == of_dense:
            return
        if of_dense:
            self._rate_ratio.assign(np.float64(of_tables / of_dense))
        if not (ratio := float(self._rate_ratio.numpy())) >= 0:  # A checkpoint of 0.2 has NaN.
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
        arrays = stores.numbered(stores.entries_of(store))
        if loss_scale.is_of_a_wrapper(arrays):
            if self.built and self._notes.version_of_file:
                loss_scale.become_scaled(self, store)
            elif not saved_state.load_by_position(self, arrays[loss_scale.SCALING_VARIABLES :]):
                raise ValueError(
                    "The file has the state of an optimizer with loss scaling. Wrap the `Split` in "
                    "a `LossScaleOptimizer`, or load the weights before `compile`."
                )
        elif len(arrays) == 2 and arrays[1].dtype == np.float64:
            self.iterations.assign(arrays[0])
            self._rate_ratio.assign(np.nan_to_num(arrays[1], nan=_NO_RATIO))
            if not _is_ours(self.tables) and saved_state.resharded_tables(trained_by(self.tables)):
                raise ValueError(
                    "Keras's optimizers cannot take their state from a file with another "
                    "`num_shards`. Use `tso.checkpoint`, or load the weights before `compile`."
                )

    def get_config(self) -> dict[str, Any]:
        parts = dict(zip(_PARTS, self._parts(), strict=True))
        exclusions = {
            part: decay_exclusions.exclusions_of(optimizer) or self._notes.exclusions.get(part, {})
            for part, optimizer in parts.items()
            if not isinstance(optimizer, SparseOptimizer)  # Ours keep their own.
        }
        config = {part: keras.saving.serialize_keras_object(each) for part, each in parts.items()}
        own = {"name": self.name, formats.VERSION_KEY: formats.FORMAT_VERSION}
        own |= {"is_idle": True} if self._notes.is_idle else {}
        return config | own | {EXCLUSIONS_KEY: exclusions}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        tables, dense = (
            keras.saving.deserialize_keras_object(config[part], custom_objects) for part in _PARTS
        )
        split = cls(tables, dense, name=config["name"])
        split._notes.exclusions = config[EXCLUSIONS_KEY]
        split._notes.version_of_file = formats.version_of(config)
        split._notes.is_idle = config.get("is_idle", False)
        return split


def _has_fixed_rate(optimizer: keras.Optimizer) -> bool:
    """False for a schedule or a function."""
    return isinstance(optimizer.learning_rate, keras.Variable)


def _is_ours(optimizer: keras.Optimizer) -> bool:
    return all(isinstance(part, SparseOptimizer) for part in innermost(optimizer))


def _check_part(name: str, optimizer: keras.Optimizer) -> None:
    if not isinstance(optimizer, keras.Optimizer):
        raise TypeError(f"`{name}` must be an optimizer, but is {optimizer!r}")
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        raise TypeError(
            f"`{name}` cannot scale the loss alone. Wrap the `Split` in the `LossScaleOptimizer`."
        )
