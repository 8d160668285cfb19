"""The map of a dynamic table. It gives the kernels' rows, but may lay its index out otherwise.

It neither grows nor replaces rows.
XLA needs fixed shapes, so an id that has nothing to write adds zeros, or takes a maximum with them.
"""

from collections.abc import Callable, Sequence

import tensorflow as tf

from tf_sparse_ops._src.compat.variables import shape_of
from tf_sparse_ops._src.stock.checks import literal, require
from tf_sparse_ops._src.stock.hashing import hashed_slots
from tf_sparse_ops._src.stock.segments import first_equal, numbers, replace, sums
from tf_sparse_ops._src.tables import specs
from tf_sparse_ops._src.tables.specs import Admitted, Clock, FeatureIds, IdMap, Plan
from tf_sparse_ops._src.tensors import Size, ensure_shape, num_rows

_SLOTS_AT_ONCE = 8


def find_ids(maps: Sequence[IdMap], features: Sequence[FeatureIds]) -> list[tf.Tensor]:
    return _by_map(maps, features, lambda id_map, ids, _: _find(id_map, ids))


def admit_ids(
    maps: Sequence[IdMap], features: Sequence[FeatureIds], _: Plan, is_training: bool
) -> Admitted:
    fresh = {}

    def admit(id_map: IdMap, ids: tf.Tensor, is_real: tf.Tensor) -> tf.Tensor:
        rows, fresh[id_map.name] = _admit(id_map, ids, is_real)
        return rows

    for each in maps:
        _set_clock(
            each, {Clock.CALLS: each.clock.read_value()[Clock.CALLS.value] + int(is_training)}
        )
    rows = _by_map(maps, features, admit)
    return Admitted(
        rows, [fresh.get(each.name, tf.fill([1, 2], tf.constant(-1, tf.int64))) for each in maps]
    )


def free_rows(id_map: IdMap, rows: tf.Tensor) -> None:
    owners, clock = id_map.owners.read_value(), id_map.clock.read_value()
    kept = tf.tensor_scatter_nd_update(owners, rows[:, None], tf.zeros([len(rows), 2], tf.int64))
    size = tf.math.count_nonzero(kept[:, 1])
    # In this order, a change that was interrupted can be started again.
    _set_clock(
        id_map, {Clock.FIRST_FREE: tf.reduce_min([clock[Clock.FIRST_FREE.value], *rows[:1]])}
    )
    id_map.owners.assign(kept)
    id_map.slots.assign(tf.zeros_like(id_map.slots))
    _add_to_index(id_map, kept[:, 0], replace(numbers(len(kept)), kept[:, 1] == 0, -1))
    evicted = clock[Clock.EVICTED.value] + tf.math.count_nonzero(owners[:, 1]) - size
    _set_clock(id_map, {Clock.SIZE: size, Clock.EVICTED: evicted})


def cannot_grow_message(name: str) -> str:
    return (
        f"The dynamic table '{name}' had no row for a new id. Under XLA or `tso.portable()` a "
        "table cannot grow or replace rows, so pass `jit_compile=False`. Or give it more `rows`, "
        "or "
        '`max_rows=rows, when_full="keep"`.'
    )


def _set_clock(id_map: IdMap, changes: dict[Clock, tf.Tensor]) -> None:
    places, values = [[place.value] for place in changes], tf.stack(list(changes.values()))
    id_map.clock.assign(tf.tensor_scatter_nd_update(id_map.clock.read_value(), places, values))


def _in_table(id_map: IdMap, rows: tf.Tensor) -> tf.Tensor:
    return tf.where(rows < id_map.first_shared, rows, rows + id_map.shared_rows)


def _by_map(
    maps: Sequence[IdMap],
    features: Sequence[FeatureIds],
    own_rows: Callable[[IdMap, tf.Tensor, tf.Tensor], tf.Tensor],
) -> list[tf.Tensor]:
    """`own_rows` gets a map, the ids of all its features, and which of those are no padding."""
    results = {}
    for place, id_map in enumerate(maps):
        own = {number: f for number, f in enumerate(features) if f.table == place}
        if not own:
            continue
        lists = [tf.cast(tf.reshape(f.ids, [-1]), tf.int64) for f in own.values()]
        are_real = [
            tf.ones_like(ids, tf.bool) if f.padding_id is None else ids != f.padding_id
            for f, ids in zip(own.values(), lists, strict=True)
        ]
        ids, is_real = tf.concat(lists, axis=0), tf.concat(are_real, axis=0)
        rows = own_rows(id_map, ids, is_real)
        if id_map.shared_rows:
            shared = hashed_slots(ids, 1, id_map.shared_rows, "mix", specs.SHARED_ROW_SEED)
            rows = tf.where(rows < 0, id_map.first_shared + shared[:, 0], _in_table(id_map, rows))
        parts = tf.split(replace(rows, ~is_real, -1), [tf.size(each) for each in lists])
        for (number, f), part in zip(own.items(), parts, strict=True):
            results[number] = ensure_shape(tf.reshape(part, tf.shape(f.ids)), f.ids.shape)
    return [results[number] for number in range(len(features))]


def _length(variable: tf.Variable) -> Size:
    return variable.shape[0] or shape_of(variable.handle)[0]


def _first_slots(id_map: IdMap, ids: tf.Tensor) -> tf.Tensor:
    return hashed_slots(ids, 1, _length(id_map.slots), "mix", specs.SLOT_SEED)[:, 0]


def _rows_in(id_map: IdMap, slots: tf.Tensor) -> tf.Tensor:
    return tf.cast(id_map.slots.sparse_read(slots % _length(id_map.slots)), tf.int64) - 1


def _probe(
    id_map: IdMap, body: Callable[..., tuple[tf.Tensor, ...]], *state: tf.Tensor
) -> tf.Tensor:
    """Repeats `body(offset, pending, rows)` until no id is pending, and gives the rows."""
    return tf.while_loop(
        lambda offset, pending, _: (offset < _length(id_map.slots)) & tf.reduce_any(pending),
        body,
        (tf.constant(0, tf.int64), *state),
    )[2]


def _find(id_map: IdMap, ids: tf.Tensor) -> tf.Tensor:
    window = _first_slots(id_map, ids)[:, None] + numbers(_SLOTS_AT_ONCE)

    def look(offset: tf.Tensor, pending: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, ...]:
        held = _rows_in(id_map, window + offset)
        is_other = id_map.owners.sparse_read(tf.maximum(held, 0))[..., 0] != ids[:, None]
        rows = tf.maximum(rows, tf.reduce_max(replace(held, is_other, -1), axis=1))
        return offset + _SLOTS_AT_ONCE, pending & (rows < 0) & tf.reduce_all(held >= 0, 1), rows

    return _probe(id_map, look, tf.ones_like(ids, tf.bool), -tf.ones_like(ids))


def _add_to_index(id_map: IdMap, ids: tf.Tensor, rows: tf.Tensor) -> None:
    """Of the rows that want one empty slot, the highest gets it, and the others move on."""
    first_slots = _first_slots(id_map, ids)

    def claim(offset: tf.Tensor, pending: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, ...]:
        slots = (first_slots + offset) % _length(id_map.slots)
        claims = replace(rows + 1, ~pending | (_rows_in(id_map, slots) >= 0), 0)
        id_map.slots.scatter_max(tf.IndexedSlices(tf.cast(claims, tf.int32), slots))
        return offset + 1, pending & (_rows_in(id_map, slots) != rows), rows

    _probe(id_map, claim, rows >= 0, rows)


def _admit(id_map: IdMap, given: tf.Tensor, is_real: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    capacity, clock = (
        _length(id_map.owners),
        tf.unstack(id_map.clock.read_value()[: len(Clock)], len(Clock)),
    )
    calls = clock[Clock.CALLS]
    order = tf.argsort(given)
    ids, is_real = tf.gather(given, order), tf.gather(is_real, order)
    rows = _find(id_map, ids)
    stamps = replace(tf.fill(tf.shape(ids), calls + 1), ~is_real | (rows < 0), 0)
    stamped = tf.stack([tf.fill(tf.shape(ids), tf.constant(tf.int64.min)), stamps], axis=1)
    id_map.owners.scatter_max(tf.IndexedSlices(stamped, tf.maximum(rows, 0)))

    # An id's first place has its count, and its other places have 0.
    counts = sums(tf.cast(is_real & (rows < 0), tf.int64), first_equal(ids), num_rows(ids))
    earns = _with_earlier_counts(id_map, ids, counts) >= id_map.admit_after
    free_so_far = tf.cumsum(tf.cast(id_map.owners.read_value()[:, 1] == 0, tf.int64))
    offered = tf.searchsorted(free_so_far, tf.cumsum(tf.cast(earns, tf.int64)))
    offered = replace(tf.cast(offered, tf.int64), ~earns, -1)
    new_rows = replace(offered, offered == capacity, -1)
    entries = tf.stack([ids, tf.fill(tf.shape(ids), calls + 1)], axis=1)
    entries = replace(entries, new_rows[:, None] < 0, 0)
    turned_away = tf.math.count_nonzero(offered == capacity)
    is_stuck = (turned_away > 0) & ((capacity < id_map.max_rows) | tf.constant(id_map.replaces))
    # XLA drops this check, so the clock keeps its verdict for the next call from Python.
    with require(~is_stuck, literal(cannot_grow_message(id_map.name))):
        id_map.owners.scatter_add(tf.IndexedSlices(entries, tf.maximum(new_rows, 0)))
    _add_to_index(id_map, ids, new_rows)

    reached = tf.reduce_max(tf.pad(offered + 1, [[1, 0]]))
    changes = {
        Clock.FIRST_FREE: tf.clip_by_value(reached, clock[Clock.FIRST_FREE], capacity),
        Clock.HAS_REFUSED: replace(clock[Clock.HAS_REFUSED], is_stuck, 1),
        Clock.SIZE: capacity - free_so_far[-1] + tf.math.count_nonzero(new_rows >= 0),
        Clock.TURNED_AWAY: clock[Clock.TURNED_AWAY] + turned_away,
    }
    _set_clock(id_map, changes)
    keys = tf.bitwise.bitwise_xor(ids, clock[Clock.SEED])
    is_ready = (clock[Clock.SEED] < 0) & (new_rows < id_map.first_shared)
    fresh = _in_table(id_map, replace(new_rows, is_ready, -1))
    return _find(id_map, given), tf.stack([fresh, keys], axis=1)


def _with_earlier_counts(id_map: IdMap, ids: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    """A new generation takes the counters of the one that is forgotten, if there is one."""
    if (counters := id_map.counters) is None:
        return counts
    clock, size = id_map.clock.read_value(), _length(counters)
    older, waited = clock[Clock.OLDER_COUNTERS.value], clock[Clock.WAITED.value]

    def places(first: Size, end: Size) -> tf.Tensor:
        return first + hashed_slots(
            ids, specs.COUNTERS_PER_ID, end - first, "mix", specs.COUNTER_SEED
        )

    def least(first: Size, end: Size) -> tf.Tensor:
        return tf.reduce_min(tf.cast(counters.sparse_read(places(first, end)), tf.int64), axis=1)

    recent = least(older, size)
    earlier = tf.maximum(recent, replace(least(0, older), older == 0, 0))
    totals = replace(tf.minimum(earlier + counts, id_map.admit_after), counts == 0, 0)

    waited += tf.math.count_nonzero((counts > 0) & (recent == 0))
    turns = (older > 0) & (waited > (size - older) // specs.COUNTERS_FOR_A_WAITING_ID)
    moved = numbers(size) + replace(older, ~turns, 0)
    kept = tf.gather(tf.cast(counters.read_value(), tf.int32), tf.minimum(moved, size - 1))
    counters.assign(tf.cast(replace(kept, moved >= size, 0), counters.dtype))
    older = tf.where(turns, size - older, older)
    waited = tf.where(turns, tf.math.count_nonzero(counts), waited)
    _set_clock(id_map, {Clock.OLDER_COUNTERS: older, Clock.WAITED: waited})

    slots = places(older, size)
    raised = tf.cast(tf.broadcast_to(totals[:, None], tf.shape(slots)), counters.dtype)
    counters.scatter_max(tf.IndexedSlices(raised, slots))
    return totals
