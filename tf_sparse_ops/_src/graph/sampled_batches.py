"""Batches of sampled neighbourhoods, for a graph that does not fit one step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.graph.graph import Graph, as_graph, square
from tf_sparse_ops._src.graph.sampling import checked_fanouts, sample_neighbors
from tf_sparse_ops._src.stock.checks import checked_index
from tf_sparse_ops._src.types import TensorLike


def sample_batches(
    graph: Graph,
    x: TensorLike | tf.SparseTensor,
    labels: TensorLike | None,
    seeds: TensorLike,
    fanouts: Sequence[int],
    batch_size: int,
    *,
    shuffle: bool = False,
    seed: int | None = None,
) -> tf.data.Dataset:
    """Cuts `seeds` into batches, and samples the neighbourhood of each afresh in every epoch.

    >>> ring = tso.Graph([0, 1, 2], [1, 2, 0], 3)
    >>> batches = tso.data.sample_batches(ring, tf.ones([3, 5]), [7, 8, 9], [2, 0], [10], 2)
    >>> (x, (block,)), labels = next(iter(batches))
    >>> x.shape, int(block.num_dst), labels.numpy().tolist()
    (TensorShape([3, 5]), 2, [9, 7])

    Args:
        graph: The whole graph.
        x: `[nodes, ...]`: the features of all its nodes, dense or sparse.
        labels: `[nodes, ...]`, or `None` for `predict`.
        seeds: The numbers of the nodes to train on, or to score.
        fanouts: As in `sample_neighbors`.
        batch_size: The seeds in a batch. The last may have fewer.
        shuffle: Whether each epoch takes the seeds in a new order.
        seed: An integer that makes the epochs repeatable.

    Returns:
        A data set of `((x[nodes], blocks), labels[seeds])`, as `sample_neighbors` names them.
    """
    graph, fanouts = as_graph(graph), checked_fanouts(fanouts)
    batch_size, seeds = (
        arguments.integer("batch_size", batch_size, 1),
        arguments.as_indices("seeds", seeds),
    )
    arguments.check_rank("seeds", seeds, 1)
    with square(graph, "`sample_batches`"):
        seeds = checked_index("seeds", seeds, graph.num_dst)
    x_of = _reader("x", x, int(graph.num_src))
    labels_of = None if labels is None else _reader("labels", labels, int(graph.num_src))

    def epoch(words: tf.Tensor) -> tf.data.Dataset:
        order = tf.random.experimental.stateless_shuffle(seeds, words) if shuffle else seeds
        return tf.data.Dataset.range(0, len(seeds), batch_size).map(
            lambda first: (order[first : first + batch_size], tf.stack([words[0], first]))
        )

    def batch(chosen: tf.Tensor, words: tf.Tensor) -> tuple[Any, ...]:
        nodes, blocks, _ = sample_neighbors(graph, chosen, fanouts, words)
        inputs = x_of(nodes), blocks
        return (inputs,) if labels_of is None else (inputs, labels_of(chosen))

    epochs = tf.data.Dataset.random(seed, rerandomize_each_iteration=True).batch(2, True).take(1)
    counted = tf.data.experimental.assert_cardinality(-(-len(seeds) // batch_size))
    batches = epochs.flat_map(epoch).apply(counted)
    return batches.map(batch, tf.data.AUTOTUNE, deterministic=True).prefetch(2)


def _reader(name: str, value: Any, nodes: int) -> Callable[[tf.Tensor], Any]:
    """From the numbers of some nodes to their rows."""
    is_sparse = isinstance(value, tf.SparseTensor)
    rows = tf.sparse.reorder(value) if is_sparse else arguments.as_tensor(name, value)
    if rows.shape[:1] != [nodes]:
        raise ValueError(
            f"`{name}` must have a row for each of the {nodes} nodes, but has shape {rows.shape}"
        )
    if not is_sparse:
        return lambda chosen: tf.gather(rows, chosen)
    arguments.check_rank(name, rows, 2)
    owners, columns = tf.unstack(rows.indices, axis=1)
    starts = tf.searchsorted(owners, tf.range(nodes + 1, dtype=tf.int64), out_type=tf.int64)

    def sparse_rows(chosen: tf.Tensor) -> tf.SparseTensor:
        entries = tf.ragged.range(tf.gather(starts, chosen), tf.gather(starts, chosen + 1))
        indices = tf.stack([entries.value_rowids(), tf.gather(columns, entries.values)], axis=1)
        shape = [tf.size(chosen, tf.int64), rows.shape[1]]
        return tf.SparseTensor(indices, tf.gather(rows.values, entries.values), shape)

    return sparse_rows
