"""Gives the rows that a dynamic table has added or reused their first values, or first state."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import tensorflow as tf

from tf_sparse_ops._src import target
from tf_sparse_ops._src.compat.variables import copies_of
from tf_sparse_ops._src.optim.native import fresh_rows as native
from tf_sparse_ops._src.optim.portable import fresh_rows as portable
from tf_sparse_ops._src.optim.specs import Renewal
from tf_sparse_ops._src.row_pieces import first_rows_of
from tf_sparse_ops._src.row_variable import RowVariable
from tf_sparse_ops._src.table_records import Shard, shards_by_table
from tf_sparse_ops._src.target import choose

_Item = TypeVar("_Item")


def renew_rows(renewals: Iterable[Renewal]) -> None:
    """On each replica's copy, in one call for each device and type."""
    of_copies = (
        each._replace(variable=copy) for each in renewals for copy in copies_of(each.variable)
    )
    for alike in grouped(of_copies, lambda each: (each.variable.device, each.variable.dtype)):
        choose(native.renew_rows, portable.renew_rows, reading=[alike[0].variable])(alike)


def follow_tables(
    weights: Sequence[Any], slots_of: Callable[[Shard], Iterable[RowVariable]]
) -> None:
    """Brings an optimizer's slots up to date with the tables among its weights."""
    tables = {t: shards for t, shards in shards_by_table(weights).items() if t.live is not None}
    growing = (
        (*copies, slot.start or 0.0)
        for *_, last in tables.values()
        for slot in (slots_of(last) if last.grows else ())
        for copies in zip(copies_of(last.value), copies_of(slot.value), strict=True)
    )
    for alike in grouped(growing, lambda each: (each[0].device, each[0].dtype, each[1].dtype)):
        choose(native.grow_slots, portable.grow_slots, reading=alike[0][:1])(alike)
    if not target.current().has_kernels:
        return
    maps = {table.live: shards for table, shards in tables.items() if table.live is not None}
    renewals = []
    for alike_maps in grouped(maps, lambda each: each.state().clock.device):
        for live, fresh in zip(alike_maps, native.take_fresh_rows(alike_maps), strict=True):
            for shard, first_row in zip(maps[live], first_rows_of(maps[live]), strict=True):
                for slot in slots_of(shard):
                    # A moving average starts as its row does.
                    sample = (
                        live.sample(slot.dtype)
                        if slot.start is None
                        else tf.constant([[slot.start]], slot.dtype)
                    )
                    renewals.append(Renewal(slot.value, first_row, fresh, sample))
    renew_rows(renewals)


def grouped(items: Iterable[_Item], kind_of: Callable[[_Item], Hashable]) -> Iterator[list[_Item]]:
    groups: dict[Hashable, list[_Item]] = {}
    for item in items:
        groups.setdefault(kind_of(item), []).append(item)
    return iter(groups.values())
