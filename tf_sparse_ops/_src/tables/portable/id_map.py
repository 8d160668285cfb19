"""The map of a dynamic table. It gives the kernels' rows, but may lay its index out otherwise.

XLA needs fixed shapes, so an id that has nothing to write adds zeros, or takes a maximum with them.
"""

from collections.abc import Callable, Sequence

import tensorflow as tf

from tf_sparse_ops._src.stock.segments import first_equal, numbers, replace, sums
from tf_sparse_ops._src.tables import specs
from tf_sparse_ops._src.tables.portable.hashing import hashed_slots
from tf_sparse_ops._src.tables.specs import FeatureIds, IdMap
from tf_sparse_ops._src.tensors import ensure_shape, num_rows

_SLOTS_AT_ONCE = 8


def find_ids(maps: Sequence[IdMap], features: Sequence[FeatureIds]) -> list[tf.Tensor]:
    return _by_map(maps, features, lambda id_map, ids, _: _find(id_map, ids))


def admit_ids(
    maps: Sequence[IdMap], features: Sequence[FeatureIds], *, is_training: bool
) -> tuple[list[tf.Tensor], tf.Tensor]:
    had_refused = [each.clock.read_value()[2] for each in maps]
    for each in maps:
        each.clock.assign_add(tf.constant([int(is_training), 0, 0], tf.int64))
    rows = _by_map(maps, features, _admit)
    return rows, tf.stack([each.clock.read_value()[2] for each in maps]) > had_refused


def evict_ids(id_map: IdMap, unseen_for: int) -> tf.Tensor:
    owners, (calls, first_free, has_refused) = id_map.owners.read_value(), tf.unstack(id_map.clock)
    stale = (owners[:, 1] > 0) & (owners[:, 1] <= calls + 1 - unseen_for)
    # In this order, an eviction that was interrupted can be started again.
    id_map.clock.assign([calls, replace(first_free, tf.reduce_any(stale), 0), has_refused])
    id_map.owners.assign(owners := replace(owners, stale[:, None], 0))
    id_map.slots.assign(tf.zeros_like(id_map.slots))
    _add_to_index(id_map, owners[:, 0], replace(numbers(len(owners)), owners[:, 1] == 0, -1))
    return tf.where(stale)[:, 0]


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
            rows = tf.where(rows < 0, id_map.owners.shape[0] + shared[:, 0], rows)
        parts = tf.split(replace(rows, ~is_real, -1), [tf.size(each) for each in lists])
        for (number, f), part in zip(own.items(), parts, strict=True):
            results[number] = ensure_shape(tf.reshape(part, tf.shape(f.ids)), f.ids.shape)
    return [results[number] for number in range(len(features))]


def _first_slots(id_map: IdMap, ids: tf.Tensor) -> tf.Tensor:
    return hashed_slots(ids, 1, id_map.slots.shape[0], "mix", specs.SLOT_SEED)[:, 0]


def _rows_in(id_map: IdMap, slots: tf.Tensor) -> tf.Tensor:
    return tf.cast(id_map.slots.sparse_read(slots % id_map.slots.shape[0]), tf.int64) - 1


def _probe(
    id_map: IdMap, body: Callable[..., tuple[tf.Tensor, ...]], *state: tf.Tensor
) -> tf.Tensor:
    """Repeats `body(offset, pending, rows)` until no id is pending, and gives the rows."""
    return tf.while_loop(
        lambda offset, pending, _: (offset < id_map.slots.shape[0]) & tf.reduce_any(pending),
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
        slots = (first_slots + offset) % id_map.slots.shape[0]
        claims = replace(rows + 1, ~pending | (_rows_in(id_map, slots) >= 0), 0)
        id_map.slots.scatter_max(tf.IndexedSlices(tf.cast(claims, tf.int32), slots))
        return offset + 1, pending & (_rows_in(id_map, slots) != rows), rows

    _probe(id_map, claim, rows >= 0, rows)


def _admit(id_map: IdMap, given: tf.Tensor, is_real: tf.Tensor) -> tf.Tensor:
    capacity = id_map.owners.shape[0]
    calls, first_free, has_refused = tf.unstack(id_map.clock.read_value())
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
    id_map.owners.scatter_add(tf.IndexedSlices(entries, tf.maximum(new_rows, 0)))
    _add_to_index(id_map, ids, new_rows)

    reached = tf.reduce_max(tf.pad(offered + 1, [[1, 0]]))
    first_free = tf.clip_by_value(reached, first_free, capacity)
    id_map.clock.assign([calls, first_free, replace(has_refused, reached > capacity, 1)])
    return _find(id_map, given)


def _with_earlier_counts(id_map: IdMap, ids: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    if (counters := id_map.counters) is None:
        return counts
    slots = hashed_slots(ids, specs.COUNTERS_PER_ID, counters.shape[0], "mix", specs.COUNTER_SEED)
    earlier = tf.reduce_min(tf.cast(counters.sparse_read(slots), tf.int64), axis=1)
    totals = replace(tf.minimum(earlier + counts, id_map.admit_after), counts == 0, 0)
    raised = tf.cast(tf.broadcast_to(totals[:, None], tf.shape(slots)), counters.dtype)
    counters.scatter_max(tf.IndexedSlices(raised, slots))
    return totals
