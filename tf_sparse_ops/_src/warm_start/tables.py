"""Moves a table, with its ids and its optimizer's state, into another description of it."""

from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np

from tf_sparse_ops._src import row_pieces
from tf_sparse_ops._src.optim.optimizers.table_state import Slot, innermost, row_slots
from tf_sparse_ops._src.row_variable import Array
from tf_sparse_ops._src.tables.config import Table
from tf_sparse_ops._src.tables.specs import Clock
from tf_sparse_ops._src.tables.storage.parts import WHOLE, Pairs, merged_map
from tf_sparse_ops._src.tables.storage.table import StoredTable

Optimizers = tuple[keras.Optimizer | None, keras.Optimizer | None]
"""The new model's, and the old one's."""


def paired_slots(optimizers: Optimizers, new: Any, old: Any) -> list[tuple[Slot, Slot]]:
    """The state of two weights, if the same kind of optimizer has the same for both."""

    def state(optimizer: keras.Optimizer | None, weight: Any) -> tuple[type | None, list[Slot]]:
        parts = innermost(optimizer) if optimizer and optimizer.built else ()
        found = ((type(part), row_slots(part, weight)) for part in parts)
        return next((each for each in found if each[1]), (None, []))

    (kind, slots), (old_kind, old_slots) = map(state, optimizers, (new, old))
    is_alike = kind is old_kind and len(slots) == len(old_slots)
    return list(zip(slots, old_slots, strict=True)) if is_alike else []


def copy_table(
    new: StoredTable, config: Table, old: StoredTable, old_config: Table, optimizers: Optimizers
) -> bool:
    """Whether all of the old one has come over."""
    is_other_hash = config.ids == "hash" and config.rows != old_config.rows
    if (config.ids, config.dim) != (old_config.ids, old_config.dim) or is_other_hash:
        return False
    for table in new, old:
        table.catch_up()
    rows, is_whole = config.rows, config.rows >= old_config.rows
    pairs = Pairs(*[np.arange(min(rows, old_config.rows))] * 2)
    if new.is_dynamic:
        pairs, arrays, is_whole = _moved_map(new, old)
        rows = len(arrays["owners"]) + config.shared_rows

    def moved(shards: Sequence[Any], values: Array) -> Array:
        own = _whole(shards)
        result = np.resize(own, [rows, *own.shape[1:]])
        if new.is_dynamic:
            shared = slice(config.rows, config.rows + config.shared_rows)
            result[:] = new.map.unused_rows(shards[0], rows)
            result[shared] = own[shared]
        result[pairs.targets] = values[pairs.sources]
        return result

    values = _whole(old.rows.variables)
    if new.rows.bits or old.rows.bits:
        values = new.rows.encoded(old.rows.decoded(values))
    results = [(list(new.rows.variables), moved(new.rows.variables, values))]
    results += [
        (shards, moved(shards, _whole(olds))) for shards, olds in _slots(new, old, optimizers)
    ]
    for name, part in new.map_parts.items():
        part.assign(arrays[name])
    for shards, array in results:
        row_pieces.load(shards, [array])
    return is_whole


def _whole(shards: Sequence[Any]) -> Array:
    return np.concatenate([shard.numpy() for shard in shards])


def _slots(
    new: StoredTable, old: StoredTable, optimizers: Optimizers
) -> Iterator[tuple[list[Any], list[Any]]]:
    """For each kind of slot, its shards in both."""
    first, old_first = new.rows.variables[0], old.rows.variables[0]
    of_new = [paired_slots(optimizers, shard, old_first) for shard in new.rows.variables]
    of_old = [paired_slots(optimizers, first, shard) for shard in old.rows.variables]
    for kind in range(len(of_new[0])):
        yield [each[kind][0][0] for each in of_new], [each[kind][1][0] for each in of_old]


def _moved_map(new: StoredTable, old: StoredTable) -> tuple[Pairs, dict[str, Array], bool]:
    """With too few `max_rows`, the ids that were read last come over."""
    config, old_config = new.map.config, old.map.config
    old_owners, clock = old.map.whole("owners"), old.map.whole("clock")
    rows = np.flatnonzero(old_owners[:, 1])
    kept = np.sort(rows[np.argsort(-old_owners[rows, 1], kind="stable")[: config.max_rows]])
    owners = np.zeros([max(config.rows, len(kept)), 2], np.int64)
    owners[: len(kept)] = old_owners[kept]

    shares_alike = config.shared_rows == old_config.shared_rows
    shared = np.arange(config.shared_rows * shares_alike)
    sources = WHOLE.map_size(old_config).in_table(kept), old_config.rows + shared
    targets = WHOLE.map_size(config).in_table(np.arange(len(kept))), config.rows + shared

    clock[Clock.FIRST_ROWS] = config.rows
    clock[Clock.EVICTED] += len(rows) - len(kept)
    arrays = merged_map(owners, [clock], [], WHOLE, 0)
    if "counters" in new.map_parts:
        dtype = np.dtype(new.map_parts["counters"].dtype)
        counts = np.zeros(new.map.num_counters(config.rows), dtype)
        arrays["clock"][Clock.OLDER_COUNTERS] = len(counts) // 2
        if "counters" in old.map_parts:
            counts = np.minimum(old.map.whole("counters"), np.uint16(config.admit_after)).astype(
                dtype
            )
            generations = [Clock.OLDER_COUNTERS, Clock.WAITED]
            arrays["clock"][generations] = clock[generations]
        arrays["counters"] = counts
    is_whole = len(kept) == len(rows) and (shares_alike or not old_config.shared_rows)
    return Pairs(np.concatenate(sources), np.concatenate(targets)), arrays, is_whole
