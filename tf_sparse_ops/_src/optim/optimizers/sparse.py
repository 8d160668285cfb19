"""What our optimizers share: Keras's options, with a table's gradient kept sparse through them."""

import dataclasses
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tf_sparse_ops._src import arguments, formats, stores, table_records
from tf_sparse_ops._src.cast.functions import stochastic_cast_with_key
from tf_sparse_ops._src.compat.optimizers import (
    StagedOptimizer,
    add_to_variables,
    index_in,
    swap_averages_through,
    trained_by,
)
from tf_sparse_ops._src.compat.variables import local_copy
from tf_sparse_ops._src.gradients import Gradient, values_of, with_values
from tf_sparse_ops._src.optim.fresh_rows import follow_tables
from tf_sparse_ops._src.optim.gradient_forms import divisible, widened, with_repeats_summed
from tf_sparse_ops._src.optim.native import apply_rows as native
from tf_sparse_ops._src.optim.optimizers import (
    batches,
    decay_exclusions,
    loss_scale,
    on_workers,
    saved_state,
    slots,
)
from tf_sparse_ops._src.optim.optimizers.average_swap import SwappingStrategy
from tf_sparse_ops._src.optim.optimizers.counting import calls_of, count_every_step
from tf_sparse_ops._src.optim.optimizers.decay_exclusions import EXCLUSIONS_KEY
from tf_sparse_ops._src.optim.optimizers.table_state import become, blank_copy
from tf_sparse_ops._src.optim.portable import apply_rows as portable
from tf_sparse_ops._src.optim.specs import Step
from tf_sparse_ops._src.replicas import once_for_all_replicas, summed_over_replicas
from tf_sparse_ops._src.row_variable import RowVariable
from tf_sparse_ops._src.target import choose
from tf_sparse_ops._src.tensors import as_float64, is_half, widen
from tf_sparse_ops._src.worker_step import current_step

_ON_OUTPUT = "`activity_regularizer` on the layer"
# Added to a step's stream, so that its other writes round independently of it.
_DECAY_STREAMS, _AVERAGE_STREAMS = 1 << 61, 1 << 62


@dataclasses.dataclass
class _Notes:
    """Apart from the optimizer, where Keras and TensorFlow would track them as state to save."""

    slots: dict[int, dict[str, keras.Variable]] = dataclasses.field(default_factory=dict)
    layer_tables: set[int] = dataclasses.field(default_factory=set)
    tables: set[int] = dataclasses.field(default_factory=set)
    warned_of: set[str] = dataclasses.field(default_factory=set)
    loaded_exclusions: decay_exclusions.Exclusions = dataclasses.field(default_factory=dict)
    stepped: Sequence[Any] = ()
    """The weights of the present step, which Keras does not pass to all of its stages."""
    first_rate: float | None = None
    is_from_config: bool = False
    waiting: saved_state.WaitingState | None = None


class SparseOptimizer(StagedOptimizer):
    """Steps all sparse gradients with one call of the row-update kernel, and each dense one alone.

    A subclass makes its slots in `_add_state`, and describes its rule in `_rule` and `_slot_names`.
    """

    config_names: tuple[str, ...] = ()
    """The arguments that Keras's optimizer lacks."""
    _defaults_of_0_2: Mapping[str, Any] = {}
    """Those that have changed since. A config of 0.2 leaves out an argument at its default."""
    _had_half_slots = False
    """Whether 0.1.0 had this optimizer, whose checkpoints hold state in half types."""
    lazy_decay = False

    def __init__(self, *args: Any, seed: int | None = None, **kwargs: Any) -> None:
        formats.take_version(kwargs)
        super().__init__(*args, **kwargs)
        count_every_step(self)
        self.seed = None if seed is None else arguments.int64("seed", seed)
        self._strategy, self._notes = tf.distribute.get_strategy(), _Notes()
        if isinstance(rate := args[0] if args else kwargs.get("learning_rate"), float):
            self._notes.first_rate = rate

    def _rule(self, lr: tf.Tensor) -> Step:
        """`lr` is in the type that the step is computed in."""
        raise NotImplementedError

    def _slot_names(self) -> Sequence[str]:
        raise NotImplementedError

    def _rounding_key(self) -> int | tf.Tensor:
        return self.seed or 0

    # State

    def build(self, variables: Sequence[Any]) -> None:
        if self.built:
            return
        variables = list(variables)
        decay_exclusions.exclude(self, self._notes.loaded_exclusions, variables)
        owned = list(map(table_records.is_of_a_table_layer, variables))
        self._notes.layer_tables = {index for index in range(len(variables)) if owned[index]}
        table_records.note_optimizer(self, variables)
        if self.use_ema and any(map(is_half, variables)):
            swap_averages_through(self, SwappingStrategy(self._strategy))
        for table in table_records.shards_by_table(variables):
            table.note_trainer(table_records.Trainer.FOLLOWS)
        # Entered later, the first would forget the device of a slot's weight.
        with tf.init_scope(), on_workers.in_scope_of(self._strategy):
            self._add_state(variables)
            # `compile` does not build an optimizer, so `load_weights` often comes first.
            if self._notes.waiting:
                self._notes.waiting.load_into(self)
                self._notes.waiting = None

    def _add_state(self, variables: Sequence[Any]) -> None:
        super().build(variables)

    def add_variable_from_reference(
        self, reference_variable: Any, name: str | None = None, initializer: Any = "zeros"
    ) -> keras.Variable:
        weight, name = reference_variable, name or "var"
        dtype = "float32" if is_half(weight) else weight.dtype
        return self._add_slot(weight, name, tuple(weight.shape), dtype, initializer)

    def _add_slot(
        self, weight: Any, name: str, shape: tuple[int, ...], dtype: Any, initializer: Any
    ) -> keras.Variable:
        path = getattr(weight, "path", weight.name).replace("/", "_").replace(":", "_")
        options: dict[str, Any] = {"shape": shape, "dtype": dtype, "name": f"{path}_{name}"}
        initializer = keras.initializers.get(initializer)
        kind: Any = None
        if isinstance(weight, table_records.Shard):
            kind, start = RowVariable, slots.start_of(name, initializer)
            options |= {"shape": (weight.own_rows(), *shape[1:]), "start": start}
            options |= {"grows": weight.grows, "spread": weight.spread}
        if self._had_half_slots and is_half(weight) and name != "row_sums":
            kind = partial(slots.OnceHalfSlot, half_type=tf.as_dtype(weight.dtype))
        # One kernel steps both, so they must be on the same device.
        with tf.init_scope(), self._strategy.extended.colocate_vars_with(arguments.unwrap(weight)):
            if kind is None:
                slot = self.add_variable(initializer=slots.lean(initializer), **options)
            else:
                with keras.name_scope(self.name, caller=self):
                    slot = kind(slots.lean(initializer), trainable=False, **options)
                add_to_variables(self, slot)
        if isinstance(weight, table_records.Shard):
            slot.first_shape = weight.first_shape[:1].concatenate(shape[1:])
        self._notes.slots.setdefault(id(weight), {})[name] = slot
        return slot

    def _slot(self, index: int, name: str) -> keras.Variable | None:
        return self._named_slots(trained_by(self)[index]).get(name)

    def _named_slots(self, weight: Any) -> dict[str, keras.Variable]:
        return self._notes.slots.get(id(weight), {})

    def _follow_tables(self, weights: Sequence[Any]) -> None:
        """Only then do the slots have the rows that those tables have gained or reused."""
        follow_tables(weights, lambda shard: self._named_slots(shard).values())

    def _forget_weights(self) -> None:
        """For when a table has been packed, which ends its training."""
        become(self, blank_copy(self))

    # Files

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in self.config_names}
        if exclusions := decay_exclusions.exclusions_of(self) or self._notes.loaded_exclusions:
            own[EXCLUSIONS_KEY] = exclusions
        return {**super().get_config(), **own, formats.VERSION_KEY: formats.FORMAT_VERSION}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        if formats.version_of(config) == formats.OF_RELEASE_0_2:
            config = {**cls._defaults_of_0_2, **config}
        config = formats.without_version(config)
        exclusions = config.pop(EXCLUSIONS_KEY, {})
        optimizer: Self = super().from_config(config, custom_objects)
        optimizer._notes.loaded_exclusions, optimizer._notes.is_from_config = exclusions, True
        return optimizer

    def save_own_variables(self, store: Any) -> None:
        own = {"rule": list(self._slot_names()), "first_rate": self._notes.first_rate}
        waiting = self._notes.waiting
        self._follow_tables(trained_by(self))
        super().save_own_variables(store)
        for key, array in waiting.arrays_to_save().items() if waiting else ():
            store[key] = array
        layout = waiting.layout() if waiting else saved_state.layout_of(self)
        saved_state.save_layout(layout | own, store)

    def load_own_variables(self, store: Any) -> None:
        self._notes.waiting = None
        entries = stores.entries_of(store)
        layout = saved_state.take_layout(entries)
        if layout is None:
            self._load_by_position(entries)
        elif layout["rule"] == list(self._slot_names()):  # Another rule's state is of no use.
            self._load_by_role(layout, entries)

    def _load_by_position(self, entries: dict[str, Any]) -> None:
        arrays = stores.numbered(entries)
        if loss_scale.is_of_a_wrapper(arrays):
            if self.built and self._notes.is_from_config:
                loss_scale.become_scaled(self, entries)
                return
            arrays = arrays[loss_scale.SCALING_VARIABLES :]
        if arrays and not saved_state.load_by_position(self, arrays):
            super().load_own_variables(entries)

    def _load_by_role(self, layout: saved_state.Layout, entries: dict[str, Any]) -> None:
        if self.built:
            saved_state.load_by_role(self, layout, entries)
            return
        kinds = {str(place): kind for place, (_, kind) in enumerate(layout["roles"])}
        if layout["first_rate"] != self._notes.first_rate:  # The user has chosen a new one.
            entries = {key: entries[key] for key in entries if kinds[key] != "learning_rate"}
        saved_state.load_by_role(self, layout, entries)
        waiting = (key for key in entries if kinds[key] not in ("iteration", "learning_rate"))
        if arrays := {key: np.array(entries[key]) for key in waiting}:
            self._notes.waiting = saved_state.WaitingState(layout, arrays)

    # The stages of a step, in order

    def apply(
        self, grads: Sequence[Gradient | None], trainable_variables: Sequence[Any] | None = None
    ) -> None:
        variables = trained_by(self) if trainable_variables is None else list(trainable_variables)
        with on_workers.summed_first(grads, variables) as summed:
            if self.loss_scale_factor is not None:
                summed = [None if grad is None else divisible(grad) for grad in summed]
            super().apply(summed, None if trainable_variables is None else variables)

    def finalize_variable_values(self, var_list: Sequence[Any]) -> None:
        """`fit` ends with this."""
        for table in table_records.shards_by_table(var_list):
            if table.live is not None and tf.executing_eagerly():
                table.live.raise_what_xla_could_not()
        if self.built and self.use_ema:
            self._follow_tables(trained_by(self))
        super().finalize_variable_values(var_list)

    def _before_a_step(self, variables: Sequence[Any]) -> None:
        self._notes.stepped = variables
        tables = table_records.shards_by_table(trained_by(self))
        for table in tables:
            table.note_trainer(table_records.Trainer.FOLLOWS)
        if any(table.live is not None for table in tables):
            once_for_all_replicas(lambda: self._follow_tables(trained_by(self)))

    def _received(self, grad: Gradient, variable: Any) -> Gradient:
        index, is_sparse = index_in(self, variable), isinstance(grad, tf.IndexedSlices)
        if is_sparse:
            rows = arguments.as_indices("indices", grad.indices)
            grad = tf.IndexedSlices(tf.convert_to_tensor(grad.values), rows, grad.dense_shape)
            arguments.check_gradient_rows(grad.values, rows, variable)
        else:
            grad = tf.convert_to_tensor(grad)
        if is_sparse or index in self._notes.layer_tables:
            for option, message in self._table_warnings(variable, is_sparse):
                self._warn_once(option, message)
        if is_sparse or index in self._notes.layer_tables or table_records.was_looked_up(variable):
            self._notes.tables.add(index)
        return widened(grad) if self.gradient_accumulation_steps else grad

    def _clipped(self, grads: Sequence[Gradient]) -> Sequence[Gradient]:
        if not (self.clipnorm or self.global_clipnorm or self.clipvalue):
            return grads
        grads = [with_repeats_summed(widened(grad)) for grad in grads]
        given = [values_of(grad) for grad in grads]
        # A global norm needs one type.
        common = tf.float64 if any(values.dtype == tf.float64 for values in given) else tf.float32
        clipped: Sequence[tf.Tensor] = [tf.cast(values, common) for values in given]
        if (step := current_step()) and (self.clipnorm or self.global_clipnorm):
            clipped = on_workers.clipped_by_norm(self, step.workers, clipped, self._notes.stepped)
        else:
            clipped = self._clipped_by_keras(clipped)
        return list(map(with_values, grads, clipped))

    def _summed_over_replicas(self, grads: Sequence[Gradient]) -> list[Gradient]:
        return summed_over_replicas(grads)

    def _step_all(self, strategy: Any, grads_and_vars: Sequence[Any], learning_rate: Any) -> None:
        def step(
            _: Any, grads: Sequence[Gradient], lr: tf.Tensor, variables: Sequence[Any]
        ) -> None:
            copies = [local_copy(variable) for variable in variables]
            if len(copies) == 1:
                self.update_step(grads[0], copies[0], lr)
            else:
                self._step_together(grads, copies, lr)

        # A subclass that has its own `update_step` must see every variable.
        may_join = type(self).update_step is SparseOptimizer.update_step
        calls = batches.of(strategy, grads_and_vars, self._decays, self._is_table, may_join)
        for grads, variables in calls:
            strategy.extended.update(
                variables[0],
                partial(step, variables=variables),
                (grads, learning_rate),
                group=False,
            )

    def update_step(
        self, gradient: Gradient, variable: tf.Variable, learning_rate: tf.Tensor
    ) -> None:
        self._step_together([gradient], [arguments.unwrap(variable)], learning_rate)

    def _step_together(
        self, grads: Sequence[Gradient], variables: Sequence[tf.Variable], learning_rate: tf.Tensor
    ) -> None:
        first, indices = variables[0], [index_in(self, variable) for variable in variables]
        is_table = self._is_table(first) or isinstance(grads[0], tf.IndexedSlices)
        wide = tf.float64 if first.dtype == tf.float64 else tf.float32
        if grads[0].dtype != first.dtype:
            grads = [with_values(grad, tf.cast(values_of(grad), wide)) for grad in grads]
        lr = tf.cast(tf.convert_to_tensor(learning_rate, dtype_hint=wide), wide)
        step = self._rule(lr)._replace(skip_zero_rows=is_table, stream_offsets=indices)
        if is_half(first):
            step = step._replace(key=self._rounding_key(), stream=self._stream(0))

        apply_rows = choose(native.apply_rows, portable.apply_rows, reading=variables)
        if self._decays(first) and is_table and not self.lazy_decay:
            # As a step of its own, this rounds as any other does, and loses no other thread's.
            for variable, index in zip(variables, indices, strict=True):
                lost = widen(variable.read_value()) * self.weight_decay
                stream = step.stream + index + _DECAY_STREAMS
                apply_rows([[variable]], [lost], Step("sgd", lr, key=step.key, stream=stream))
        elif self._decays(first):
            step = step._replace(decay=as_float64(lr) * self.weight_decay)
        states = [
            [
                variable,
                *(local_copy(arguments.unwrap(self._slot(i, n))) for n in self._slot_names()),
            ]
            for variable, i in zip(variables, indices, strict=True)
        ]
        apply_rows(states, grads, step)

    def _is_table(self, variable: tf.Variable) -> bool:
        return index_in(self, variable) in self._notes.tables

    def _stream(self, index: int) -> tf.Tensor:
        """Each step of each variable rounds with words of its own."""
        return tf.cast(calls_of(self).value, tf.int64) * len(trained_by(self)) + index

    def _averages(self, variables: Sequence[Any]) -> Iterator[tuple[int, Any, keras.Variable]]:
        for variable in variables:
            index = index_in(self, variable)
            if (average := self._slot(index, "average")) is not None:
                yield index, arguments.unwrap(variable), average

    def _update_averages(self, variables: Sequence[Any]) -> None:
        for _, variable, average in self._averages(variables):
            value = widen(tf.convert_to_tensor(variable))
            # Stated so that the average of a row that never moves is that row, bit for bit.
            moved = value - self.ema_momentum * (value - average.value)
            average.assign(tf.where(tf.equal(self.iterations, 0), value, moved))

    def _write_averages(self, variables: Sequence[Any]) -> None:
        def write(variable: tf.Variable, index: int, average: keras.Variable) -> None:
            values = local_copy(average.value)
            if is_half(variable):
                words = [self._rounding_key(), 0, self._stream(index) + _AVERAGE_STREAMS]
                words = tf.bitcast(tf.convert_to_tensor(words, tf.int64), tf.uint64)
                values = stochastic_cast_with_key(values, variable.dtype, words[:1], words[1:])
            variable.assign(values)

        for index, variable, average in self._averages(variables):
            self._strategy.extended.update(variable, partial(write, index=index, average=average))

    # Warnings

    def _table_warnings(self, table: Any, is_sparse: bool) -> Iterator[tuple[str, str]]:
        """For each option in use that is costly, its name and a message."""
        regularized = getattr(table, "regularizer", None) is not None
        one_lookup = "to read it only by lookups, outside loops, branches and `TimeDistributed`"
        lazy = "`lazy_decay=True`, or " * ("lazy_decay" in self.config_names)
        no_decay = f"{lazy}`exclude_from_weight_decay` with {_ON_OUTPUT}"
        for in_use, option, cheaper in (
            (not is_sparse and not regularized, "A dense gradient", one_lookup),
            (regularized, "A weight regularizer", _ON_OUTPUT),
            (table.constraint is not None, "A weight constraint", _ON_OUTPUT),
            (self._decays(table) and not self.lazy_decay, "`weight_decay`", no_decay),
            (self.use_ema, "`use_ema`", "EMA for the dense layers alone, in a `Split`"),
            (self.gradient_accumulation_steps, "`gradient_accumulation_steps`", "a larger batch"),
        ):
            if in_use:
                name = getattr(table, "path", table.name)
                cost = f"{option} touches the whole table '{name}' at every step."
                yield option, f"{cost} A cheaper choice is {cheaper}."

    def _warn_once(self, option: str, message: str) -> None:
        if option not in self._notes.warned_of:
            self._notes.warned_of.add(option)
            warnings.warn(message, stacklevel=3)
