"""Which rows of a table each worker has, and how they move to another number of workers.

One process is one worker of one, so the same moves make a whole table out of parts, and back.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_sparse_ops._src.row_variable import Array, slabs
from tf_sparse_ops._src.stock.hashing import hashed_slots
from tf_sparse_ops._src.tables.config import Table
from tf_sparse_ops._src.tables.native.id_map import index_of
from tf_sparse_ops._src.tables.specs import COUNTERS_FOR_A_WAITING_ID, OWNER_SEED, Clock
from tf_sparse_ops._src.tables.storage.id_map import MapSize

_SMALL_SKETCH = 1 << 20


class Part(NamedTuple):
    """One worker's, as in cc/core/split_ids.h."""

    worker: int
    of: int

    def share(self, rows: int) -> int:
        return -(-rows // self.of)

    def map_size(self, config: Table) -> MapSize:
        """Ids never fall quite evenly, so a part of a map can always grow."""
        is_live = self.of > 1 or config._is_live()
        return MapSize(self.share(config.rows), self.share(config.shared_rows), is_live)

    def whole_rows(self, own_rows: Array) -> Array:
        """Of a table of row numbers. The last may lie past its end."""
        return np.asarray(own_rows * self.of + (self.worker - self._hash(own_rows)) % self.of)

    def has_rows(self, rows: Array) -> Array:
        return np.asarray((rows + self._hash(rows // self.of)) % self.of == self.worker)

    def has_ids(self, ids: Array) -> Array:
        return np.asarray(self._hash(ids) == self.worker)

    def _hash(self, ids: Array) -> Array:
        owners = np.zeros(len(ids), np.int64)
        for span in slabs(len(ids) if self.of > 1 else 0, row_bytes=128):
            given = tf.constant(ids[span.start : span.stop], tf.int64)
            owners[span.start : span.stop] = hashed_slots(given, 1, self.of, "mix", OWNER_SEED)[
                :, 0
            ]
        return owners


WHOLE = Part(0, 1)


class Pairs(NamedTuple):
    """Rows of a variable, in rising order, and where each goes in another."""

    sources: Array
    targets: Array

    def within(self, span: range) -> "Pairs":
        """With the sources counted from the span's start."""
        first, end = np.searchsorted(self.sources, [span.start, span.stop])
        return Pairs(self.sources[first:end] - span.start, self.targets[first:end])


class Move(NamedTuple):
    from_each: list[Pairs]
    rows: int
    """That the variables need."""
    owners: Array | None = None


def plan_move(config: Table, parts: int, owners_in: Callable[[int], Array], to: Part) -> Move:
    """`owners_in` reads the `owners` of each part of a dynamic table."""
    sources = [Part(worker, parts) for worker in range(parts)]
    if config.ids != "dynamic":
        return Move([_by_row(config.rows, each, to) for each in sources], to.share(config.rows))
    size, from_each, taken = to.map_size(config), [], list[Array]()
    for source in sources:
        owners, old_size = owners_in(source.worker), source.map_size(config)
        rows = np.flatnonzero(owners[:, 1])
        rows = rows[to.has_ids(owners[rows, 0])]
        new_rows = sum(map(len, taken)) + np.arange(len(rows))
        taken.append(owners[rows])
        shared = _by_row(config.shared_rows, source, to)
        old = np.concatenate([old_size.in_table(rows), old_size.rows + shared.sources])
        new = np.concatenate([size.in_table(new_rows), size.rows + shared.targets])
        from_each.append(Pairs(old[order := np.argsort(old, kind="stable")], new[order]))
    free = np.zeros([max(size.rows - sum(map(len, taken)), 0), 2], np.int64)
    owners = np.concatenate([*taken, free])
    return Move(from_each, len(owners) + size.shared_rows, owners)


def _by_row(rows: int, source: Part, to: Part) -> Pairs:
    whole = source.whole_rows(np.arange(source.share(rows)))
    own = np.flatnonzero((whole < rows) & to.has_rows(whole))
    return Pairs(own, whole[own] // to.of)


def merged_map(
    owners: Array, clocks: Sequence[Array], counters: Iterable[Array], to: Part, new_counters: int
) -> dict[str, Array]:
    """The arrays of a map with these owners, which takes over from those with these clocks."""
    clock = clocks[0][: len(Clock)].copy()
    clock[Clock.OLDER_COUNTERS :] = 0
    clock[[Clock.FIRST_FREE, Clock.SIZE]] = 0, np.count_nonzero(owners[:, 1])
    clock[Clock.SEED] = max(clock[Clock.SEED], ~clock[Clock.SEED])  # Its new ids start by id.
    for total in Clock.EVICTED, Clock.TURNED_AWAY:
        clock[total] = sum(each[total] for each in clocks) * (to.worker == 0)
    arrays = {"owners": owners, "slots": index_of(tf.constant(owners)).numpy(), "clock": clock}
    merged = None
    for sketches, own_clock in zip(counters, clocks, strict=False):
        generations = np.split(sketches, [own_clock[Clock.OLDER_COUNTERS]])
        if merged is None:
            most = max(new_counters, COUNTERS_FOR_A_WAITING_ID * len(owners), _SMALL_SKETCH)
            merged = np.zeros(min(max(map(len, generations)), most), sketches.dtype)
        for generation in generations:
            _add_counts(generation, merged)
    if merged is not None:
        # As a newer generation that is full, they outlive one more whole generation.
        clock[Clock.OLDER_COUNTERS] = older = max(new_counters, len(merged))
        clock[Clock.WAITED] = len(merged) // COUNTERS_FOR_A_WAITING_ID
        arrays["counters"] = np.concatenate([np.zeros(older, merged.dtype), merged])
    return arrays


def _add_counts(sketch: Array, to: Array) -> None:
    """A counter stands for a range of hashes, so no count falls in a sketch of another size."""
    places = np.flatnonzero(sketch).astype(np.uint64)
    if len(places):
        first, last = ((places + end) * len(to) - end for end in (0, 1))
        first, last = first // len(sketch), last // len(sketch)
        for offset in range(int((last - first).max()) + 1):
            np.maximum.at(to, np.minimum(first + offset, last), sketch[places])
