"""The variables of a dynamic table's map from ids to rows, which must agree with each other."""

import random
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tf_sparse_ops._src.compat.variables import HostVariable, has_parameter_servers
from tf_sparse_ops._src.limits import MAX_SIZE, MAX_TABLE_ROWS
from tf_sparse_ops._src.row_variable import AnyNumberOfRows
from tf_sparse_ops._src.table_records import Trainer
from tf_sparse_ops._src.tables import id_map
from tf_sparse_ops._src.tables.config import Table
from tf_sparse_ops._src.tables.specs import INDEX_SLOTS_PER_ROW, Clock, IdMap
from tf_sparse_ops._src.tables.storage import initial_rows

Array = npt.NDArray[Any]

# With 16 for a row's owner and 8 for its slots, this keeps a map within 48 bytes for each row.
_COUNTER_BYTES_PER_ROW = 23
_CLOCK_OF_0_2 = 3
_REMEDY = (
    "The map of a dynamic table cannot be averaged or edited: take its integer weights, as they "
    "are, from one model. If they come from a file, that file is damaged."
)
_RESIZED_BY_KERNELS = "clock", "counters"


class MapSize(NamedTuple):
    """Of one process's map: the whole one, or a worker's part."""

    rows: int
    """As it is made."""
    shared_rows: int
    is_live: bool
    """Whether it may grow or replace rows. Its new ids then get fresh values as they come."""

    def in_table(self, rows: Array) -> Array:
        """Rows that came by growth lie after the shared ones."""
        return np.asarray(rows + self.shared_rows * (rows >= self.rows))


class _Part(HostVariable):
    """`set_weights` tells a layer nothing, so the variables themselves ask for the checks."""

    map: "StoredMap"

    def assign(self, value: Any) -> Any:
        if not (tf.executing_eagerly() and isinstance(self.value, tf.Variable)):
            return super().assign(value)
        return self.map.take_whole(self.name, value)

    @property
    def logical_shape(self) -> list[int]:
        """As 0.2 made it, in one process."""
        rows = self.map.config.rows
        sizes = {
            "owners": [rows, 2],
            "slots": [INDEX_SLOTS_PER_ROW * rows],
            "clock": [_CLOCK_OF_0_2],
        }
        return sizes.get(self.name) or [self.map.num_counters(rows)]

    @property
    def shape(self) -> tf.TensorShape:
        if not (self.grows or self.name in _RESIZED_BY_KERNELS):
            return self.first_shape
        return AnyNumberOfRows([self.own_rows(), *self.first_shape[1:]])

    def numpy(self) -> Array:
        return self.map.whole(self.name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype)

    def _from_saved_form(self, saved: tf.Tensor) -> tf.Tensor:
        if self.name != "clock" or not tf.executing_eagerly():
            return saved
        return tf.constant(self.map.as_own_clock(saved.numpy()))


class StoredMap:
    def __init__(self, table_name: str, config: Table, size: MapSize, initializer: Any) -> None:
        self.table_name, self.config, self.size = table_name, config, size
        self._rows_initializer = initializer
        self._sample: tf.Tensor | None = None
        self._replaced, self._is_on_a_server = dict[str, tf.Tensor](), has_parameter_servers()
        self._trainer = Trainer.CANNOT_FOLLOW if self._is_on_a_server else Trainer.NONE
        self._seed = _seed_of(table_name, initializer)
        kinds = {
            "owners": ((size.rows, 2), tf.int64),
            "slots": ((INDEX_SLOTS_PER_ROW * size.rows,), tf.int32),
            "clock": ((len(Clock),), tf.int64),
        }
        if config.admit_after > 1:
            kinds["counters"] = (self.num_counters(size.rows),), self._counter_type()
        self.parts: dict[str, _Part] = {}
        for name, (shape, dtype) in kinds.items():
            self.parts[name] = part = _Part(
                self._first_clock if name == "clock" else _zeros,
                shape,
                dtype.name,
                name=name,
                grows=size.is_live or name in _RESIZED_BY_KERNELS,
                beside=self.parts.get("owners"),
            )
            part.map = self

    def _counter_type(self) -> tf.DType:
        return tf.uint8 if self.config.admit_after <= tf.uint8.max else tf.uint16

    def num_counters(self, rows: int) -> int:
        return int(min(_COUNTER_BYTES_PER_ROW * rows // self._counter_type().size, MAX_TABLE_ROWS))

    def _starts_by_id(self) -> bool:
        """An initializer that may tell rows apart keeps the values that it gave them."""
        return self.size.is_live and initial_rows.is_alike_in_all_rows(self._rows_initializer)

    def _first_clock(self, *_: Any, **__: Any) -> tf.Tensor:
        clock = np.zeros(len(Clock), np.int64)
        clock[[Clock.FIRST_ROWS, Clock.SEED]] = self.config.rows, self._seed
        if not self._starts_by_id():
            clock[Clock.SEED] = ~self._seed
        clock[Clock.TRAINER] = self._trainer
        # Wide counters are so few that the first generation needs them all.
        if self.config.admit_after > 1 and self._counter_type() == tf.uint8:
            clock[Clock.OLDER_COUNTERS] = self.num_counters(self.size.rows) // 2
        return tf.constant(clock)

    def state(self) -> IdMap:
        values = {name: part.value for name, part in self.parts.items()}
        if not all(isinstance(value, tf.Variable) for value in values.values()):
            raise ValueError(
                f"table {self.table_name!r} is dynamic, so it cannot be called statelessly"
            )
        config = self.config
        return IdMap(
            self.table_name,
            values["owners"],
            values["slots"],
            values["clock"],
            values.get("counters"),
            admit_after=config.admit_after,
            shared_rows=self.size.shared_rows,
            first_shared=self.size.rows,
            max_rows=config.max_rows or MAX_SIZE,
            replaces=config.when_full == "replace",
        )

    # Fresh rows

    def sample(self, dtype: Any) -> tf.Tensor:
        """What the values of fresh rows are drawn from."""
        with tf.init_scope():
            if self._sample is None:
                shape = self.config.rows + self.config.shared_rows, self.config.dim
                self._sample = initial_rows.sample_of(
                    self._rows_initializer, shape, self.table_name
                )
            return tf.cast(self._sample, dtype)

    def renews_every_row(self) -> bool:
        """If not, its first rows hold an initial value for as long as they are free."""
        return bool(self.state().clock[Clock.SEED.value] >= 0)

    def unused_rows(self, variable: Any, count: int) -> Array:
        """What rows that have no id hold in one of the table's variables, or in a slot."""
        shape, dtype = (count, *variable.shape[1:]), tf.as_dtype(variable.dtype).as_numpy_dtype
        if (start := getattr(variable, "start", 0)) is not None:
            return np.full(shape, start, dtype)
        columns = self.sample(variable.dtype)
        sample = np.broadcast_to(columns, [len(columns), shape[1]])
        draws = np.random.default_rng(self._seed).integers(len(sample), size=shape, dtype=np.int16)
        return np.take_along_axis(sample, draws, axis=0)

    def note_trainer(self, trainer: Trainer) -> None:
        """A step that was traced before must learn of it too, so it goes into the clock."""
        if trainer == self._trainer or self._is_on_a_server:
            return
        self._trainer = trainer
        with tf.init_scope():
            if isinstance(clock := self.parts["clock"].value, tf.Variable):
                _set_field(clock, Clock.TRAINER, trainer.value)

    # This process's own arrays

    def own(self, name: str) -> Array:
        return np.asarray(self.parts[name].value.numpy())

    def own_rows(self) -> tuple[Array, Array]:
        """The map's rows that have an id, and those ids."""
        owners = self.own("owners")
        rows = np.flatnonzero(owners[:, 1])
        return rows, owners[rows, 0]

    def rows_of(self, ids: tf.Tensor) -> Array:
        """The map's row of each id, or -1."""
        return np.asarray(id_map.own_rows(self.state(), ids))

    def stale_rows(self, unseen_for: int) -> Array:
        stamps, calls = self.own("owners")[:, 1], int(self.own("clock")[Clock.CALLS])
        return np.flatnonzero((stamps > 0) & (stamps <= calls + 1 - unseen_for))

    def own_stats(self) -> dict[str, int]:
        clock = self.own("clock")
        size = int(clock[Clock.SIZE]) if clock[Clock.SIZE] >= 0 else len(self.own_rows()[0])
        evicted = int(clock[Clock.EVICTED])
        return {
            "size": size,
            "capacity": self.parts["owners"].own_rows(),
            "admitted": size + evicted,
            "evicted": evicted,
            "turned_away": int(clock[Clock.TURNED_AWAY]),
        }

    def is_untouched(self) -> bool:
        """Whether it has had neither a training call nor an id."""
        with tf.init_scope():
            return tf.executing_eagerly() and not self.own("clock")[: Clock.EVICTED].any()

    def raise_what_xla_could_not(self) -> None:
        clock = self.parts["clock"].value
        if self.size.is_live and isinstance(clock, tf.Variable) and clock[Clock.HAS_REFUSED.value]:
            _set_field(clock, Clock.HAS_REFUSED, 0)
            raise ValueError(id_map.cannot_grow_message(self.table_name))

    # The arrays as files have them

    def whole(self, name: str) -> Array:
        return self.own(name)

    def take_whole(self, name: str, value: Any) -> None:
        self.take_own(name, self.as_integers(name, np.asarray(value)))

    def take_all(self, arrays: Mapping[str, Array]) -> None:
        for name in self.parts:
            self.take_own(name, arrays[name])

    def take_own(self, name: str, value: Array) -> None:
        """Parts are assigned in their order, so the clock completes a map. A bad one is undone."""
        part = self.parts[name]
        try:
            if name != "counters":
                self._replaced[name] = part.value.read_value()
            if part.shape != value.shape:
                raise ValueError(
                    f"The `{name}` of table {self.table_name!r} has shape {tuple(part.shape)}, but "
                    f"was given {value.shape}"
                )
            _replace(part.value, self.as_own_clock(value) if name == "clock" else value)
            if name == "clock" and not self._agrees_with_itself():
                raise ValueError(
                    f"The ids and the index given to table {self.table_name!r} do not agree, so "
                    f"ids would read the wrong rows. {_REMEDY}"
                )
        except ValueError:
            self.undo()
            raise
        if name == "clock":
            self._replaced.clear()

    def undo(self) -> None:
        while self._replaced:
            replaced, before = self._replaced.popitem()
            _replace(self.parts[replaced].value, before)

    def as_own_clock(self, saved: Array) -> Array:
        """What trains the table is no matter of the file. That of 0.2 knows only its calls."""
        clock = saved.copy()
        if len(saved) == _CLOCK_OF_0_2:
            clock = self._first_clock().numpy()
            clock[: Clock.HAS_REFUSED] = saved[: Clock.HAS_REFUSED]
            clock[[Clock.SIZE, Clock.OLDER_COUNTERS, Clock.SEED]] = -1, 0, ~self._seed
        elif len(saved) < len(Clock):
            raise ValueError(f"The `clock` of table {self.table_name!r} is too short. {_REMEDY}")
        elif not saved.any():  # Weights that are all zeros are an empty map.
            clock = self._first_clock().numpy()
        elif saved[Clock.FIRST_ROWS] != self.config.rows:
            raise ValueError(
                f"The table {self.table_name!r} was made with rows {self.config.rows:,}, and "
                f"{saved[Clock.FIRST_ROWS]:,} in the file. `tso.warm_start` moves ids between them."
            )
        elif self._trainer != Trainer.NONE or saved[Clock.TRAINER] != Trainer.FOLLOWS:
            clock[Clock.TRAINER] = self._trainer
        return clock

    def as_integers(self, name: str, values: Array) -> Array:
        """`set_weights` of averaged weights would pass floats."""
        if values.dtype.kind == "f" and not (abs(values) < 2 ** np.finfo(values.dtype).nmant).all():
            self.undo()
            raise ValueError(
                f"The `{name}` of table {self.table_name!r} came as {values.dtype}, which rounds "
                f"numbers so large. {_REMEDY}"
            )
        return values.astype(self.parts[name].dtype, copy=False)

    def _agrees_with_itself(self) -> bool:
        owners, slots, clock = map(self.own, ("owners", "slots", "clock"))
        (ids, stamps), first_free = owners.T, clock[Clock.FIRST_FREE]
        rows = np.flatnonzero(stamps)
        return bool(
            len(slots) == INDEX_SLOTS_PER_ROW * len(owners)
            and self.size.rows <= len(owners) <= (self.config.max_rows or MAX_SIZE)
            and min(stamps.min(), slots.min(), clock[: Clock.SIZE].min()) >= 0
            and max(slots.max(), first_free) <= len(owners)
            and clock[Clock.SIZE] in (-1, len(rows))
            and stamps[:first_free].all()
            and not ids[stamps == 0].any()
            and np.count_nonzero(slots) == len(rows)
            and np.array_equal(self.rows_of(tf.constant(ids[rows])), rows)
        )


def _zeros(shape: tuple[int, ...], dtype: str) -> tf.Tensor:
    return tf.fill(tf.constant(shape, tf.int64), tf.constant(0, dtype))


def _replace(variable: tf.Variable, value: Any) -> None:
    """On a parameter server a variable states one shape, whatever length it has."""
    value = tf.convert_to_tensor(value, variable.dtype)
    tf.raw_ops.AssignVariableOp(resource=variable.handle, value=value)


def _set_field(clock: tf.Variable, field: Clock, value: int) -> None:
    update = tf.constant([value], tf.int64)
    _replace(clock, tf.tensor_scatter_nd_update(clock.read_value(), [[field.value]], update))


def _seed_of(table_name: str, initializer: Any) -> int:
    seed = getattr(initializer, "seed", 0)
    strategy = tf.distribute.get_strategy()
    has_workers = isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
    if has_workers and not hasattr(strategy.extended, "workers"):  # Ours has one copy of a row.
        # Every worker must give a new id the same row, and Keras makes up a seed in each.
        seed = seed and initializer.get_config().get("seed")
    return random.Random(f"{seed} {table_name}").getrandbits(23)
