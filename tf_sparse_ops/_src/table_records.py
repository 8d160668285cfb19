"""What a table's variables say of themselves, so that optimizers need not know its layer."""

import dataclasses
import enum
import uuid
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import keras
import tensorflow as tf

from tf_sparse_ops._src.arguments import unwrap
from tf_sparse_ops._src.row_variable import RowVariable
from tf_sparse_ops._src.types import Variable

# By `id`, since variables have no hash.
_LOOKED_UP: weakref.WeakValueDictionary[int, tf.Variable] = weakref.WeakValueDictionary()


@dataclasses.dataclass
class Loaded:
    """What the last Keras file that a table's layer read had for the table. By default, nothing."""

    tags: Sequence[str] = ()
    sizes: Sequence[int] = ()
    """The rows in each of its shards there."""


@dataclasses.dataclass
class Changes:
    """What has been done to a table whose optimizer has loaded its state, but is not built yet."""

    tag: str
    """That state knows the table by this."""
    evicted_rows: list[int] = dataclasses.field(default_factory=list)
    was_set: bool = False


class Trainer(enum.IntEnum):
    """What trains a dynamic table, as in cc/core/id_map.h."""

    NONE = 0
    FOLLOWS = 1
    CANNOT_FOLLOW = 2


class LiveMap(Protocol):
    """The map of a table that may grow, or give a row to another id."""

    def state(self) -> Any: ...

    def sample(self, dtype: tf.DType) -> tf.Tensor: ...

    def note_trainer(self, trainer: Trainer) -> None: ...

    def raise_what_xla_could_not(self) -> None: ...


class TableRecord:
    """What the shards of one of our tables share."""

    def __init__(self) -> None:
        self.tag = uuid.uuid4().hex
        """In a file, this ties the table's rows to the optimizer's state for them."""
        self.loaded: Loaded | None = None
        self.unseen_changes: list[Changes] = []
        self.optimizers: weakref.WeakSet[keras.Optimizer] = weakref.WeakSet()
        """Those of ours that were built for it."""
        self.live: LiveMap | None = None

    def note_trainer(self, trainer: Trainer) -> None:
        if self.live is not None:
            self.live.note_trainer(trainer)

    def note_loaded(self, loaded: Loaded) -> None:
        self.loaded, self.unseen_changes = loaded, []
        _LAST_LOADED.update(dict.fromkeys(loaded.tags, self))

    def tags_to_save(self) -> list[str]:
        """An optimizer that is not built yet saves the state that it loaded under the old tags."""
        return [self.tag, *(changes.tag for changes in self.unseen_changes)]


_LAST_LOADED: weakref.WeakValueDictionary[str, TableRecord] = weakref.WeakValueDictionary()


def watch_loaded_table(changes: Changes) -> None:
    """Keras loads a model's layers just before its optimizer, so the last table is the model's."""
    if (table := _LAST_LOADED.get(changes.tag)) is not None:
        table.unseen_changes.append(changes)


class Shard(RowVariable):
    """Some or all of the rows of one of our tables."""

    table: TableRecord

    @property
    def overwrite_with_gradient(self) -> bool:
        """Keras's optimizers ask this of each weight that they train. Ours do not."""
        if self.spread:
            raise ValueError(
                f"Each worker has other rows of '{self.path}', which Keras's optimizers and "
                "wrappers cannot step. Use one of `tso.optimizers`, or a `Split` with one of them "
                "for its `tables`. Under `mixed_float16`, wrap that in our `LossScaleOptimizer`."
            )
        self.table.note_trainer(Trainer.CANNOT_FOLLOW)
        return False


def shards_by_table(variables: Iterable[Variable]) -> dict[TableRecord, list[Shard]]:
    found: dict[TableRecord, list[Shard]] = {}
    for variable in variables:
        if isinstance(variable, Shard):
            found.setdefault(variable.table, []).append(variable)
    return found


def note_optimizer(optimizer: keras.Optimizer, variables: Iterable[Variable]) -> None:
    for table in shards_by_table(variables):
        table.optimizers.add(optimizer)


def is_of_a_table_layer(variable: Variable) -> bool:
    """Ours say so. Keras's `Embedding` is known by what it calls its weight."""
    is_in_a_layer = getattr(variable, "path", "").endswith("/embeddings")
    return isinstance(variable, Shard) or (is_in_a_layer and len(variable.shape) == 2)


def note_lookup(variable: Variable) -> None:
    """For a variable that the user passes to one of our lookups."""
    value = unwrap(variable)
    if isinstance(value, tf.Variable):
        _LOOKED_UP[id(value)] = value


def was_looked_up(variable: Variable) -> bool:
    return id(unwrap(variable)) in _LOOKED_UP
