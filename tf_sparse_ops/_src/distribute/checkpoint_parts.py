"""The tables of a checkpoint that several workers wrote, each its own rows, a slab at a time."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_sparse_ops._src import row_pieces
from tf_sparse_ops._src.compat.optimizers import StagedOptimizer
from tf_sparse_ops._src.compat.variables import ResizableVariable
from tf_sparse_ops._src.optim.optimizers.table_state import innermost
from tf_sparse_ops._src.row_variable import Array, RowVariable, slabs
from tf_sparse_ops._src.tables.config import Table
from tf_sparse_ops._src.tables.storage.parts import Pairs, merged_map, plan_move
from tf_sparse_ops._src.tables.storage.table import StoredTable

_INDEX = "parts/{worker}"
_SLAB = "parts/{worker}/{table}/{array}/{first_row}"


class TableState(NamedTuple):
    config: Table
    table: StoredTable
    arrays: dict[str, list[RowVariable]]
    """Its rows and each of their slots, by shard."""

    @classmethod
    def of(
        cls, config: Table, table: StoredTable, optimizers: Mapping[str, keras.Optimizer]
    ) -> "TableState":
        arrays = {"rows": list(table.rows.variables)}
        for name, optimizer in optimizers.items():
            for part in (
                each for each in innermost(optimizer) if isinstance(each, StagedOptimizer)
            ):
                for shard in table.rows.variables:
                    for role, slot in part._named_slots(shard).items():
                        arrays.setdefault(f"{name}.{role}", []).append(slot)
        return cls(config, table, arrays)

    def variables(self) -> list[keras.Variable]:
        return [
            *(v for shards in self.arrays.values() for v in shards),
            *self.table.map_parts.values(),
        ]

    def description(self) -> str:
        config, rows = self.config, self.table.rows.variables[0]
        sizes = f"rows {config.rows}, dim {config.dim}, shared_rows {config.shared_rows}"
        names = sorted([*self.arrays, *self.table.map_parts])
        return f"{config.ids} ids, {sizes}, {rows.dtype} x {rows.shape[1]}, with {', '.join(names)}"


def has_parts(file: Any) -> bool:
    return bool(file.has_tensor(_INDEX.format(worker=0)))


def write_part(prefix: str, tables: Mapping[str, TableState], worker: int, workers: int) -> None:
    """The slabs are views of the variables, so nothing is copied."""
    tensors, index = {}, dict[str, Any]()
    for key, state in tables.items():
        own: dict[str, ResizableVariable] = {name: shard for name, (shard,) in state.arrays.items()}
        index[key] = {"description": state.description(), "slabs": {}}
        for name, variable in (own | dict(state.table.map_parts)).items():
            values = variable.value.read_value()
            spans = list(slabs(len(values), values.shape[1:].num_elements() * values.dtype.size))
            index[key]["slabs"][name] = [[span.start, span.stop] for span in spans]
            for span in spans:
                slab = _SLAB.format(worker=worker, table=key, array=name, first_row=span.start)
                tensors[slab] = values[span.start : span.stop]
    tensors[_INDEX.format(worker=worker)] = tf.constant(
        json.dumps({"workers": workers, "tables": index})
    )
    with tf.device("CPU:0"):
        tf.raw_ops.SaveV2(
            prefix=prefix,
            tensor_names=list(tensors),
            shape_and_slices=[""] * len(tensors),
            tensors=list(tensors.values()),
        )


class SavedParts:
    def __init__(self, file: Any) -> None:
        self._file = file
        self.workers: int = self._index(0)["workers"]
        self._tables = [self._index(worker)["tables"] for worker in range(self.workers)]

    def _index(self, worker: int) -> Any:
        return json.loads(self._file.get_tensor(_INDEX.format(worker=worker)))

    def check(self, tables: Mapping[str, TableState]) -> None:
        saved = {key: entry["description"] for key, entry in self._tables[0].items()}
        own = {key: state.description() for key, state in tables.items()}
        for key in sorted(saved.keys() | own.keys()):
            # A model that is not compiled takes the weights alone.
            if not _without_other_slots(saved.get(key, "nothing"), own.get(key, "nothing")):
                raise ValueError(
                    f"The checkpoint does not fit the table {key!r}: it has "
                    f"{saved.get(key, 'nothing')} in place of {own.get(key, 'nothing')}. Make the "
                    "same tables, with the same optimizer."
                )

    def restore(self, key: str, state: TableState) -> None:
        table = state.table
        if self.workers == table.part.of:
            self._restore_own_part(key, state)
            return
        move = plan_move(
            state.config, self.workers, lambda w: self._array(w, key, "owners"), table.part
        )
        if move.owners is not None:
            everyone = range(self.workers)
            clocks = [table.map.as_own_clock(self._array(w, key, "clock")) for w in everyone]
            counters = (
                self._array(w, key, "counters") for w in everyone if "counters" in table.map_parts
            )
            new_counters = table.map.num_counters(table.map.size.rows) // 2
            table.map.take_all(merged_map(move.owners, clocks, counters, table.part, new_counters))
        for name, shards in state.arrays.items():
            if table.is_dynamic:
                _clear(table, shards, move.rows)
            for worker, pairs in enumerate(move.from_each):
                self._copy(worker, key, name, pairs, shards)

    def _restore_own_part(self, key: str, state: TableState) -> None:
        worker, table = state.table.part.worker, state.table
        if table.is_dynamic:
            table.map.take_all({name: self._array(worker, key, name) for name in table.map_parts})
        for name, (variable,) in state.arrays.items():
            variable.resize(self._spans(worker, key, name)[-1].stop)
            for span in self._spans(worker, key, name):
                variable.write(
                    np.arange(span.start, span.stop), self._slab(worker, key, name, span)
                )

    def _copy(
        self, worker: int, key: str, name: str, pairs: Pairs, shards: Sequence[RowVariable]
    ) -> None:
        for span in self._spans(worker, key, name):
            sources, targets = pairs.within(span)
            values = self._slab(worker, key, name, span)[sources] if len(sources) else None
            for shard, own in zip(shards, row_pieces.own_spans(shards), strict=True):
                if (
                    values is not None
                    and (chosen := (targets >= own.start) & (targets < own.stop)).any()
                ):
                    shard.write(targets[chosen] - own.start, values[chosen])

    def _spans(self, worker: int, key: str, name: str) -> list[range]:
        return [range(*ends) for ends in self._tables[worker][key]["slabs"][name]]

    def _slab(self, worker: int, key: str, name: str, span: range) -> Array:
        slab = _SLAB.format(worker=worker, table=key, array=name, first_row=span.start)
        return np.asarray(self._file.get_tensor(slab))

    def _array(self, worker: int, key: str, name: str) -> Array:
        return np.concatenate(
            [self._slab(worker, key, name, s) for s in self._spans(worker, key, name)]
        )


def _without_other_slots(saved: str, own: str) -> bool:
    (saved_sizes, _, saved_names), (own_sizes, _, own_names) = (
        each.partition(" with ") for each in (saved, own)
    )
    names = saved_names.split(", ")
    if "." not in own_names:
        names = [name for name in names if "." not in name]
    return saved_sizes == own_sizes and names == own_names.split(", ")


def _clear(table: StoredTable, shards: Sequence[RowVariable], rows: int) -> None:
    """The rows that no id has must not keep what the model had in them."""
    shards[-1].resize(rows - row_pieces.first_rows_of(shards)[-1])
    for shard in shards:
        for span in _slabs_of(shard):
            shard.write(np.arange(span.start, span.stop), table.map.unused_rows(shard, len(span)))


def _slabs_of(variable: RowVariable) -> Iterator[range]:
    return slabs(variable.own_rows(), 8 * variable.first_shape[1:].num_elements())
