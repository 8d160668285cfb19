"""Our optimizers' state in Keras's files. It follows each table's rows, wherever they were loaded.

Keras numbers an optimizer's variables. A further entry says what each of them is the state of.
"""

import collections
import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tf_sparse_ops._src import formats, row_pieces, stores, table_records
from tf_sparse_ops._src.arguments import unwrap
from tf_sparse_ops._src.compat.optimizers import StagedOptimizer, trained_by
from tf_sparse_ops._src.optim.optimizers.fresh_rows import restart_rows, slots_in
from tf_sparse_ops._src.optim.optimizers.table_state import variables_as_saved
from tf_sparse_ops._src.tensors import widen

LAYOUT_KEY = "layout"
_KNOWN_BY_NAME = "iteration", "learning_rate", "key"

Layout = dict[str, Any]
Role = tuple[str | None, str]
"""The weight that a variable belongs to, if any, and which part of its state it is."""


def layout_of(optimizer: StagedOptimizer) -> Layout:
    trained = trained_by(optimizer)
    tags = {table: table.tag for table in table_records.shards_by_table(trained)}
    others = _other_weights(trained)
    return {
        formats.VERSION_KEY: formats.FORMAT_VERSION,
        "tables": list(tags.values()),
        "weights": list(map(_path_of, others)),
        "roles": _roles(optimizer, tags, range(len(others))),
    }


def save_layout(layout: Layout, store: Any) -> None:
    store[LAYOUT_KEY] = stores.from_text(json.dumps(layout))


def take_layout(entries: dict[str, Any]) -> Layout | None:
    """None for a file of 0.2, or of one of Keras's optimizers."""
    if LAYOUT_KEY not in entries:
        return None
    layout: Layout = json.loads(stores.to_text(entries.pop(LAYOUT_KEY)))
    formats.version_of(layout)
    return layout


def load_by_role(optimizer: StagedOptimizer, layout: Layout, entries: Mapping[str, Any]) -> None:
    """A weight that the file has no state for keeps the state that it has."""
    saved = collections.defaultdict(list)
    for place, role in enumerate(layout["roles"]):
        if str(place) in entries:
            saved[tuple(role)].append(entries[str(place)])
    trained = trained_by(optimizer)
    tags = _tags_in_file(list(table_records.shards_by_table(trained)), layout["tables"])
    places = _places_in_file(list(map(_path_of, _other_weights(trained))), layout["weights"])
    own = collections.defaultdict(list)
    for role, variable in zip(_roles(optimizer, tags, places), optimizer.variables, strict=True):
        own[role].append(variable)
    loaded = {
        id(each) for role in own if row_pieces.load(own[role], saved[role]) for each in own[role]
    }
    changes = {each["tag"]: table_records.Changes(**each) for each in layout.get("changes", ())}
    were_set = {table for table, tag in tags.items() if tag in changes and changes[tag].was_set}
    # Only the first step starts an average from its weight, and the file's count is past that.
    for weight in trained:
        average = optimizer._named_slots(weight).get("average")
        was_set = getattr(weight, "table", None) in were_set
        if average is not None and (id(average) not in loaded or was_set):
            average.value.assign(widen(tf.convert_to_tensor(unwrap(weight))))
    for table, shards in table_records.shards_by_table(trained).items():
        if tags[table] in changes:
            _restart(optimizer, shards, np.array(changes[tags[table]].evicted_rows, np.int64))


def _restart(optimizer: keras.Optimizer, shards: Sequence[Any], rows: npt.NDArray[Any]) -> None:
    for shard, span in zip(shards, row_pieces.own_spans(shards), strict=True):
        if len(own := rows[(rows >= span.start) & (rows < span.stop)] - span.start):
            fresh = tf.IndexedSlices(shard.value.sparse_read(own), tf.constant(own))
            restart_rows(slots_in([optimizer], shard), fresh)


class WaitingState:
    """What an optimizer has loaded before it was built, and what has become of the tables since."""

    def __init__(self, layout: Layout, arrays: dict[str, Any]) -> None:
        self._loaded_layout, self.arrays = layout, arrays
        earlier = {each["tag"]: each for each in layout.get("changes", ())}
        self._changes = [
            table_records.Changes(**earlier.get(tag, {"tag": tag})) for tag in layout["tables"]
        ]
        for changes in self._changes:
            table_records.watch_loaded_table(changes)

    def layout(self) -> Layout:
        return self._loaded_layout | {"changes": list(map(dataclasses.asdict, self._changes))}

    def arrays_to_save(self) -> dict[str, Any]:
        """Without the state of the ids that have left, which may have asked to be forgotten."""
        evicted = {f"table {each.tag}": np.array(each.evicted_rows, int) for each in self._changes}
        first_rows: collections.Counter[tuple[str, str]] = collections.Counter()
        for place, (owner, name) in enumerate(self._loaded_layout["roles"]):
            if owner in evicted and (array := self.arrays.get(str(place))) is not None:
                rows = evicted[owner] - first_rows[owner, name]
                array[rows[(rows >= 0) & (rows < len(array))]] = 0
                first_rows[owner, name] += len(array)
        return self.arrays

    def load_into(self, optimizer: StagedOptimizer) -> None:
        load_by_role(optimizer, self.layout(), self.arrays)
        for table in table_records.shards_by_table(trained_by(optimizer)):
            table.unseen_changes.clear()


def load_by_position(optimizer: keras.Optimizer, arrays: Sequence[Any]) -> bool:
    """False, with nothing written, if the arrays do not fit."""
    variables = variables_as_saved(optimizer, resharded_tables(trained_by(optimizer)))
    if [each.shape for each in variables] != [each.shape for each in arrays]:
        return False
    for variable, array in zip(variables, arrays, strict=True):
        variable.assign(array)
    return True


def resharded_tables(weights: Sequence[Any]) -> dict[table_records.TableRecord, Sequence[int]]:
    """For each table that was loaded from other shards than its own, the sizes of those."""
    return {
        table: table.loaded.sizes
        for table, shards in table_records.shards_by_table(weights).items()
        if table.loaded
        and table.loaded.sizes
        and not row_pieces.are_alike(shards, table.loaded.sizes)
    }


def _roles(
    optimizer: StagedOptimizer,
    tags: Mapping[table_records.TableRecord, str | None],
    places: Sequence[int | None],
) -> list[Role]:
    """The file knows a table by its tag, and another weight by its place among those."""
    of_slots: dict[int, Role] = {}
    other_places = iter(places)
    for weight in trained_by(optimizer):
        if isinstance(weight, table_records.Shard):
            owner = f"table {tags[weight.table]}"
        else:
            owner = f"weight {next(other_places)}"
        of_slots |= {id(s): (owner, name) for name, s in optimizer._named_slots(weight).items()}
    unnamed = map(str, range(len(optimizer.variables)))
    return [
        of_slots.get(id(each))
        or (None, each.name if each.name in _KNOWN_BY_NAME else next(unnamed))
        for each in optimizer.variables
    ]


def _tags_in_file(
    own: Sequence[table_records.TableRecord], saved: Sequence[str]
) -> dict[table_records.TableRecord, str | None]:
    """A table whose layer has read no file goes by its place, as when only the state is loaded."""
    by_place = dict(zip(own, saved, strict=True)) if len(own) == len(saved) else {}
    return {
        table: next(filter(saved.__contains__, table.loaded.tags), None)
        if table.loaded
        else by_place.get(table)
        for table in own
    }


def _places_in_file(own: Sequence[str], saved: Sequence[str]) -> Sequence[int | None]:
    """Keras numbers layers anew in each model, so paths decide only if the weights differ."""
    if [path.rpartition("/")[2] for path in own] == [path.rpartition("/")[2] for path in saved]:
        return range(len(own))
    return [saved.index(path) if saved.count(path) == 1 else None for path in own]


def _other_weights(weights: Sequence[Any]) -> list[Any]:
    return [weight for weight in weights if not isinstance(weight, table_records.Shard)]


def _path_of(weight: Any) -> str:
    path: str = getattr(weight, "path", weight.name)
    return path
