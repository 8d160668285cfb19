"""Batches of sampled neighbourhoods, for a graph that does not fit one step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tf_sparse_ops._src.graph.graph import Graph
from tf_sparse_ops._src.graph.loaders import Readers, RowsLike, in_batches, reader
from tf_sparse_ops._src.graph.sampling import as_list, checked_fanouts, sample_typed
from tf_sparse_ops._src.graph.typed import TypedGraph
from tf_sparse_ops._src.stock.checks import checked_index
from tf_sparse_ops._src.types import TensorLike


def sample_batches(
    graph: Graph | Mapping[str, Graph],
    x: RowsLike | Mapping[str, RowsLike | None] | None,
    labels: TensorLike | Mapping[str, TensorLike] | None,
    seeds: TensorLike | Mapping[str, TensorLike],
    fanouts: Sequence[int],
    batch_size: int,
    *,
    shuffle: bool = False,
    seed: int | None = None,
    edge_data: TensorLike | Mapping[str, TensorLike] | None = None,
) -> tf.data.Dataset:
    """Cuts `seeds` into batches, and samples the neighbourhood of each afresh in every epoch.

    >>> ring = tso.Graph([0, 1, 2], [1, 2, 0], 3)
    >>> batches = tso.data.sample_batches(ring, tf.ones([3, 5]), [7, 8, 9], [2, 0], [10], 2)
    >>> (x, (block,)), labels = next(iter(batches))
    >>> x.shape, int(block.num_dst), labels.numpy().tolist()
    (TensorShape([3, 5]), 2, [9, 7])

    Args:
        graph: The whole graph, or a dict of graphs by key.
        x: `[nodes, ...]`: the features of all its nodes, dense, sparse or from SciPy. `None` gives
            the nodes' numbers. For a dict it goes by type.
        labels: `[nodes, ...]`, or `None` for `predict`. For seeds of several types, a dict.
        seeds: The numbers of the nodes to train on, or to score. For a dict they go by type.
        fanouts: As in `sample_neighbors`.
        batch_size: The seeds in a batch. The last may have fewer.
        shuffle: Whether each epoch takes the seeds in a new order.
        seed: An integer that makes the epochs repeatable.
        edge_data: `[E, ...]`, for a dict by key. Its rows for each block are then the last input.

    Returns:
        A data set of `((x[nodes], blocks), labels[seeds])`, as `sample_neighbors` names them.
    """
    typed, fanouts = TypedGraph(graph, "`sample_batches`"), checked_fanouts(fanouts)
    readers, given = Readers(typed, x, edge_data), typed.by_type("seeds", seeds)
    lists = [checked_index("seeds", as_list("seeds", s), typed.sizes[t]) for t, s in given.items()]
    all_seeds = tf.concat(lists, axis=0)
    kinds = tf.repeat(tf.range(len(lists)), list(map(len, lists)))
    labels_of: dict[str, Any] = {}
    if labels is not None:
        is_one = len(given) == 1 and not isinstance(labels, Mapping)
        of_types = (
            dict.fromkeys(given, labels) if is_one else typed.by_type("labels", labels, given)
        )
        labels_of = {kind: reader("labels", of_types[kind], typed.sizes[kind]) for kind in given}

    def batch(chosen: tf.Tensor, words: tf.Tensor) -> tuple[Any, ...]:
        parts = tf.dynamic_partition(
            tf.gather(all_seeds, chosen), tf.gather(kinds, chosen), len(lists)
        )
        own = dict(zip(given, parts, strict=True))
        sample, _ = sample_typed(typed, own, fanouts, words, {})
        inputs = *readers.features_and_blocks(sample), *readers.edge_data(sample.edges)
        if labels is None:
            return (inputs,)
        rows = {kind: labels_of[kind](nodes) for kind, nodes in own.items()}
        return inputs, rows if isinstance(labels, Mapping) else next(iter(rows.values()))

    return in_batches(len(all_seeds), batch_size, batch, shuffle=shuffle, seed=seed)
