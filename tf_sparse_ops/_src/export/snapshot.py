"""What a server needs of a model's state, as arrays whose rows keep their places from day to day.

Where tables are spread over workers, all make each call together, and the first gets the rows.
"""

import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_sparse_ops._src.compat.layers import all_layers_of
from tf_sparse_ops._src.compat.variables import local_copy, plain_variables
from tf_sparse_ops._src.row_variable import Array, RowVariable
from tf_sparse_ops._src.table_records import is_of_a_table_layer
from tf_sparse_ops._src.tables.layers.table_layer import TableLayer
from tf_sparse_ops._src.tables.storage.rows import Rows
from tf_sparse_ops._src.tables.storage.served_map import ServedMap
from tf_sparse_ops._src.tables.storage.table import StoredTable
from tf_sparse_ops._src.workers import Workers


class Changes(NamedTuple):
    """To one of the server's variables."""

    size: int
    rows: Array
    values: Array


class Weight(NamedTuple):
    """This process's rows of one of the server's variables. A scalar is one row."""

    variable: keras.Variable
    table: StoredTable | None = None

    def values(self) -> tf.Tensor:
        values = tf.convert_to_tensor(local_copy(getattr(self.variable, "value", self.variable)))
        return values if values.shape.rank else values[None]

    @property
    def is_a_table(self) -> bool:
        return self.table is not None or is_of_a_table_layer(self.variable)

    def changes(self, own_rows: Array | None = None) -> Changes:
        """Those that bring a server these rows, or all."""
        values, table = self.values(), self.table
        chosen = np.asarray(values if own_rows is None else tf.gather(values, own_rows))
        rows = np.arange(len(values)) if own_rows is None else own_rows
        if table is None or table.workers is None:
            return Changes(len(values), rows, chosen)
        size = table.part.of * max(table.workers.stacked(tf.constant(len(values))).numpy())
        size, rows = size if table.is_dynamic else table.layout.rows, served_rows(table, rows)
        rows, chosen = (_at_first(table.workers, each[rows < size]) for each in (rows, chosen))
        return Changes(int(size), rows, chosen)


def served_rows(table: StoredTable, own_rows: Array) -> Array:
    """The workers' rows of a dynamic table alternate, so that none moves when a part grows."""
    if table.is_dynamic:
        return np.asarray(own_rows * table.part.of + table.part.worker)
    return table.part.whole_rows(own_rows)


def ids_and_rows(table: StoredTable, map_rows: Array, ids: Array) -> Array:
    """`[n, 2]`, from the ids in these rows of each worker's map."""
    pairs = np.stack([ids, served_rows(table, table.map.size.in_table(map_rows))], axis=1)
    return _at_first(table.workers, pairs)


def _at_first(workers: Workers | None, own: Array) -> Array:
    return own if workers is None else workers.rows_at_first(own)


class Snapshot:
    def __init__(self, model: Any, bits: int, *, hashes_maps: bool) -> None:
        """With `bits` the tables are packed. The model stays as it is."""
        layers = all_layers_of(model) if isinstance(model, keras.Layer) else []
        tables = [
            t
            for each in layers
            if isinstance(each, TableLayer)
            for t in each._state.tables.values()
        ]
        self.workers = next((table.workers for table in tables if table.workers), None)
        if self.workers is None:
            strategy = getattr(model, "distribute_strategy", tf.distribute.get_strategy())
            self.workers = getattr(strategy.extended, "workers", None)
        self.rows: dict[StoredTable, Rows] = {}
        for table in tables:
            table.catch_up()
            with plain_variables():
                packs = bits and not table.rows.bits
                self.rows[table] = table.packed(bits, as_zeros=False) if packs else table.rows
        self.maps = [t for t in tables if t.is_dynamic and (hashes_maps or t.workers)]
        replaced = {id(each) for table in tables for each in table.rows.variables}
        replaced |= {id(each) for table in self.maps for each in table.map_parts.values()}
        self.weights = [Weight(each, t) for t, rows in self.rows.items() for each in rows.variables]
        self.weights += [
            Weight(v) for v in getattr(model, "variables", ()) if id(v) not in replaced
        ]

    @property
    def is_writer(self) -> bool:
        return self.workers is None or self.workers.index == 0

    def write_together(self, write: Callable[[], object]) -> None:
        """The first worker writes, and the others wait for it."""
        if self.workers is None:
            write()
        else:
            self.workers.do_together(write if self.is_writer else lambda: None)


class Served:
    """A snapshot as an export holds it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.variables = [_whole(weight) for weight in snapshot.weights]
        self.maps = {table: _served_map(table) for table in snapshot.maps}
        self._rows = {table: copy.copy(rows) for table, rows in snapshot.rows.items()}
        for table, rows in self._rows.items():
            pairs = zip(snapshot.weights, self.variables, strict=True)
            rows.variables = [variable for weight, variable in pairs if weight.table is table]

    @contextlib.contextmanager
    def standing_in(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for table, rows in self._rows.items():
                stack.enter_context(table.standing_in(rows, self.maps.get(table)))
            yield


def _whole(weight: Weight) -> Any:
    if weight.table is None or weight.table.workers is None:
        return weight.variable
    size, rows, values = weight.changes()
    # Only the first worker has got the rows.
    shape = size if weight.table.part.worker == 0 else 1, *values.shape[1:]
    with plain_variables():
        whole = RowVariable(
            "zeros", shape, weight.variable.dtype, False, False, grows=weight.table.is_dynamic
        )
    whole.write(rows, values)
    return whole


def _served_map(table: StoredTable) -> ServedMap:
    ids, rows = ids_and_rows(table, *table.map.own_rows()).T
    part, size, shared = table.part, table.map.size, np.arange(table.map.config.shared_rows)
    owners: Sequence[Array] = [part._replace(worker=w).has_rows(shared) * w for w in range(part.of)]
    return ServedMap(ids, rows, (size.rows + shared // part.of) * part.of + sum(owners))
