"""What the data sets of sampled batches share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.graph.sampling import TypedSample
from tf_sparse_ops._src.graph.typed import TypedGraph
from tf_sparse_ops._src.tensors import Size
from tf_sparse_ops._src.types import SciPyMatrix, TensorLike

RowsLike: TypeAlias = TensorLike | tf.SparseTensor | SciPyMatrix


def in_batches(
    count: int,
    batch_size: int,
    batch: Callable[[tf.Tensor, tf.Tensor], Any],
    *,
    shuffle: bool,
    seed: int | None,
) -> tf.data.Dataset:
    """`batch` gets some of the numbers below `count`, and a seed that is new in every epoch."""
    batch_size = arguments.integer("batch_size", batch_size, 1)

    def epoch(words: tf.Tensor) -> tf.data.Dataset:
        order = tf.range(count, dtype=tf.int64)
        order = tf.random.experimental.stateless_shuffle(order, words) if shuffle else order
        return tf.data.Dataset.range(0, count, batch_size).map(
            lambda first: (order[first : first + batch_size], tf.stack([words[0], first]))
        )

    epochs = tf.data.Dataset.random(seed, rerandomize_each_iteration=True).batch(2, True).take(1)
    counted = tf.data.experimental.assert_cardinality(-(-count // batch_size))
    batches = epochs.flat_map(epoch).apply(counted)
    return batches.map(batch, tf.data.AUTOTUNE, deterministic=True).prefetch(2)


class Readers:
    """Turns a sample into a model's inputs."""

    def __init__(self, typed: TypedGraph, x: Any, edge_data: Any) -> None:
        self._typed = typed
        given = dict.fromkeys(typed.sizes) if x is None else typed.by_type("x", x, typed.sizes)
        self._x = {kind: reader("x", given[kind], size) for kind, size in typed.sizes.items()}
        given = {} if edge_data is None else typed.by_key("edge_data", edge_data)
        self._edge_data = {
            key: reader("edge_data", rows, int(typed.graphs[key].num_edges), "edges")
            for key, rows in given.items()
        }

    def features_and_blocks(self, sample: TypedSample) -> tuple[Any, tuple[Any, ...]]:
        x = {kind: read(sample.nodes[kind]) for kind, read in self._x.items()}
        return self._typed.as_given(x), tuple(map(self._typed.as_given, sample.blocks))

    def edge_data(self, edges: Sequence[Mapping[str, tf.Tensor]]) -> list[tuple[Any, ...]]:
        """One more input, or none."""
        rows = ({key: read(own[key]) for key, read in self._edge_data.items()} for own in edges)
        return [tuple(map(self._typed.as_given, rows))] if self._edge_data else []


def as_rows(name: str, value: Any, count: Size, what: str = "nodes") -> Any:
    """A tensor, or a sparse one in the order of its rows."""
    if hasattr(value, "tocoo"):
        entries = value.tocoo(copy=True)
        entries.sum_duplicates()
        cells = np.stack([entries.row, entries.col], axis=1).astype(np.int64)
        value = tf.SparseTensor(cells, entries.data.astype(np.float32), entries.shape)
    is_sparse = isinstance(value, tf.SparseTensor)
    rows = tf.sparse.reorder(value) if is_sparse else arguments.as_tensor(name, value)
    if rows.shape[:1] != [count]:
        raise ValueError(
            f"`{name}` must have a row for each of the {count} {what}, but has shape {rows.shape}"
        )
    return rows


def reader(name: str, value: Any, count: Size, what: str = "nodes") -> Callable[[tf.Tensor], Any]:
    """From some numbers to their rows. With no rows, the numbers stay."""
    if value is None:
        return lambda chosen: chosen
    rows = as_rows(name, value, count, what)
    if not isinstance(rows, tf.SparseTensor):
        return lambda chosen: tf.gather(rows, chosen)
    arguments.check_rank(name, rows, 2)
    owners, columns = tf.unstack(rows.indices, axis=1)
    starts = tf.searchsorted(owners, tf.range(count + 1, dtype=tf.int64), out_type=tf.int64)

    def sparse_rows(chosen: tf.Tensor) -> tf.SparseTensor:
        entries = tf.ragged.range(tf.gather(starts, chosen), tf.gather(starts, chosen + 1))
        indices = tf.stack([entries.value_rowids(), tf.gather(columns, entries.values)], axis=1)
        shape = [tf.size(chosen, tf.int64), rows.shape[1]]
        return tf.SparseTensor(indices, tf.gather(rows.values, entries.values), shape)

    return sparse_rows
