"""Knows which variables are tables, since a variable does not say who owns or reads it."""

import dataclasses
import gc
import uuid
import weakref
from collections.abc import Iterable, Sequence

import keras

from tf_sparse_ops._src.compat import variable_id
from tf_sparse_ops._src.types import Variable

# By `id`, since variables have no hash.
_OF_KERAS_LAYERS: weakref.WeakValueDictionary[int, Variable] = weakref.WeakValueDictionary()
_LOOKED_UP: set[str] = set()


@dataclasses.dataclass
class Loaded:
    """What the last Keras file that a table's layer read had for the table. By default, nothing."""

    tags: Sequence[str] = ()
    sizes: Sequence[int] = ()
    """The rows in each of its shards there."""
    was_set: bool = False
    was_evicted: bool = False
    """Whether rows have changed in these ways since."""


class TableRecord:
    """What the shards of one of our tables share."""

    def __init__(self) -> None:
        self.tag = uuid.uuid4().hex
        """In a file, this ties the table's rows to the optimizer's state for them."""
        self.loaded: Loaded | None = None
        self.optimizers: weakref.WeakSet[keras.Optimizer] = weakref.WeakSet()
        """Those of ours that were built for it."""

    def tags_to_save(self) -> list[str]:
        """An optimizer that is not built yet saves the state that it loaded under the old tags."""
        may_wait = self.loaded and not (self.optimizers or self.loaded.was_evicted)
        return [self.tag, *(self.loaded.tags if self.loaded and may_wait else ())]


class Shard(keras.Variable):
    """Some or all of the rows of one of our tables."""

    table: TableRecord


def shards_by_table(variables: Iterable[Variable]) -> dict[TableRecord, list[Shard]]:
    found: dict[TableRecord, list[Shard]] = {}
    for variable in variables:
        if isinstance(variable, Shard):
            found.setdefault(variable.table, []).append(variable)
    return found


def note_optimizer(optimizer: keras.Optimizer, variables: Iterable[Variable]) -> None:
    for table in shards_by_table(variables):
        table.optimizers.add(optimizer)


def note_lookup(variable: Variable) -> None:
    _LOOKED_UP.add(variable_id(variable))


def was_looked_up(variable: Variable) -> bool:
    return variable_id(variable) in _LOOKED_UP


def of_table_layers(variables: Iterable[Variable]) -> list[bool]:
    """For each, whether it is the table of one of our layers or of a `keras.layers.Embedding`."""
    variables = list(variables)
    # The name decides nothing. Without one that Keras's layer gives, the search is spared.
    if any(each.name == "embeddings" and not _is_known_table(each) for each in variables):
        _note_keras_tables()
    return list(map(_is_known_table, variables))


def _is_known_table(variable: Variable) -> bool:
    return isinstance(variable, Shard) or id(variable) in _OF_KERAS_LAYERS


def _note_keras_tables() -> None:
    """Keras keeps no list of its layers, and they may be older than our import."""
    for each in gc.get_objects():
        if issubclass(type(each), keras.layers.Embedding) and getattr(each, "built", False):
            for weight in each.weights:
                if weight.name == "embeddings":
                    _OF_KERAS_LAYERS[id(weight)] = weight
