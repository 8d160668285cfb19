"""Batches of many small graphs, each as one graph that holds them side by side."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.graph.graph import Graph
from tf_sparse_ops._src.stock.checks import require
from tf_sparse_ops._src.types import TensorLike

LabelledGraph: TypeAlias = tuple[Sequence[TensorLike], TensorLike | None]
_PARTS = "x", "src", "dst", "edge_features"
_SHUFFLED_AT_ONCE = 10_000


def batch_graphs(
    graphs: Sequence[LabelledGraph] | tf.data.Dataset,
    batch_size: int,
    *,
    shuffle: bool = False,
    seed: int | None = None,
    node_labels: bool = False,
) -> tf.data.Dataset:
    """Joins small graphs into batches, with no padding and no graph dropped.

    >>> pair, lone = (np.ones((2, 5)), [0], [1]), (np.ones((1, 5)), [], [])
    >>> (sizes, x, graph), labels = next(iter(tso.data.batch_graphs([(lone, 0), (pair, 1)], 8)))
    >>> sizes.numpy().tolist(), x.shape, graph.edges()[1].numpy().tolist()
    ([1, 2], TensorShape([3, 5]), [2])

    Args:
        graphs: A list or data set of `((x, src, dst), label)`, or of
            `((x, src, dst, edge_features), label)`. Each graph numbers its own nodes from 0.
            For `predict`, the labels may be `None`.
        batch_size: The graphs in a batch. The last may have fewer.
        shuffle: Whether each epoch takes the graphs in a new order. A data set is shuffled 10,000
            at a time.
        seed: An integer that makes that order repeatable.
        node_labels: Whether a label has a row for each node, and so is joined like `x`.

    Returns:
        A data set of `((sizes, x, graph), labels)`, with any `edge_features` after `graph`. `sizes`
        holds each graph's number of nodes, for `GraphPool`. It comes first since Keras weighs a
        batch by the rows of its first input.
    """
    batch_size = arguments.integer("batch_size", batch_size, 1)
    if isinstance(graphs, tf.data.Dataset):
        _check_structure("An element of `graphs`", graphs.element_spec)
        shuffled = graphs.shuffle(_SHUFFLED_AT_ONCE, seed) if shuffle else graphs
        batches = shuffled.ragged_batch(batch_size)
    else:
        whole = _stacked(graphs, node_labels)
        _joined(*whole, node_labels)  # So that an error names the graph by its place in the list.
        numbers = tf.data.Dataset.range(len(graphs))
        numbers = numbers.shuffle(len(graphs), seed) if shuffle else numbers
        batches = numbers.batch(batch_size).map(
            lambda chosen: tf.nest.map_structure(
                lambda part: None if part is None else tf.gather(part, chosen), whole
            )
        )
    return batches.map(lambda parts, labels: _joined(parts, labels, node_labels)).prefetch(2)


def _check_structure(name: str, element: Any) -> None:
    is_pair = isinstance(element, tuple | list) and len(element) == 2
    if not (is_pair and isinstance(element[0], tuple | list) and len(element[0]) in (3, 4)):
        raise TypeError(
            f"{name} must be `((x, src, dst), label)` or `((x, src, dst, edge_features), label)`"
        )


def _stacked(graphs: Sequence[LabelledGraph], node_labels: bool) -> tuple[Any, Any]:
    if len(graphs) == 0:
        raise ValueError("`graphs` must not be empty")
    for number, graph in enumerate(graphs):
        _check_structure(f"`graphs[{number}]`", graph)
        if len(graph[0]) != len(graphs[0][0]):
            raise ValueError(
                f"`graphs[{number}]` and `graphs[0]` must both have edge features, or neither"
            )
    all_parts, labels = zip(*graphs, strict=True)
    parts = tuple(map(_ragged, _PARTS, zip(*all_parts, strict=True)))
    if all(label is None for label in labels):
        return parts, None
    if node_labels:
        return parts, _ragged("label", labels)
    return parts, _ragged("label", [np.asarray(label)[None] for label in labels]).values


def _ragged(name: str, given: Sequence[TensorLike]) -> tf.RaggedTensor:
    arrays = [np.asarray(each) for each in given]
    for number in (number for number, array in enumerate(arrays) if array.ndim == 0):
        raise ValueError(f"`{name}` of graph {number} must have rank 1 or more, but is a scalar")
    # An empty list has no type or width of its own.
    filled = {number: array for number, array in enumerate(arrays) if len(array)}
    filled = filled or {0: max(arrays, key=lambda array: array.shape[1:])}
    first = next(iter(filled))
    for number in (n for n, array in filled.items() if array.shape[1:] != filled[first].shape[1:]):
        raise ValueError(
            f"`{name}` has shape {arrays[number].shape} in graph {number}, but "
            f"{arrays[first].shape} in graph {first}"
        )
    values = np.concatenate(list(filled.values()))
    values = values.astype(np.int64) if name in ("src", "dst") and values.size == 0 else values
    return tf.RaggedTensor.from_row_lengths(values, [len(array) for array in arrays])


def _joined(parts: Sequence[Any], labels: Any, node_labels: bool) -> tuple[Any, ...]:
    x, src, dst, *features = map(_as_ragged, parts)
    checked = {"dst": (dst, src, "edges")}
    if features:
        checked["edge_features"] = features[0], src, "edges"
    if node_labels and labels is not None:
        checked["label"] = (labels := _as_ragged(labels)), x, "nodes"
    with contextlib.ExitStack() as checks:
        for name, (part, like, what) in checked.items():
            checks.enter_context(_same_lengths(name, part, like, what))
        graph = Graph(_shifted("src", src, x), _shifted("dst", dst, x), x.row_splits[-1])
    if node_labels and labels is not None:
        labels = labels.values
    labels = None if labels is None else tf.nest.map_structure(_unpadded, labels)
    inputs = x.row_lengths(), x.values, graph, *(each.values for each in features)
    return (inputs,) if labels is None else (inputs, labels)


def _as_ragged(part: tf.Tensor | tf.RaggedTensor) -> tf.RaggedTensor:
    """A data set whose graphs are all of one size gives dense batches."""
    return part if isinstance(part, tf.RaggedTensor) else tf.RaggedTensor.from_tensor(part)


def _unpadded(labels: tf.Tensor | tf.RaggedTensor) -> tf.Tensor:
    """A data set that does not state the shape of its labels gives ragged batches of them."""
    if not isinstance(labels, tf.RaggedTensor):
        return labels
    shape = labels.bounding_shape()
    message = (
        "`label` must have one shape in every graph, but a batch has some that are smaller than "
        "{largest}. For a label for each node, pass `node_labels=True`."
    )
    is_even = tf.size(labels.flat_values, tf.int64) == tf.reduce_prod(shape)
    with require(is_even, message, largest=shape[1:]):
        return labels.to_tensor()


def _first(is_bad: tf.Tensor, **lists: tf.Tensor) -> dict[str, tf.Tensor]:
    place = tf.argmax(tf.concat([is_bad, [True]], axis=0))
    return {name: tf.pad(each, [[0, 1]])[place] for name, each in lists.items()}


def _same_lengths(name: str, part: tf.RaggedTensor, like: tf.RaggedTensor, what: str) -> Any:
    given, wanted = part.row_lengths(), like.row_lengths()
    found = _first(given != wanted, graph=tf.range(part.nrows()), given=given, wanted=wanted)
    message = f"`{name}` has {{given}} rows in graph {{graph}}, which has {{wanted}} {what}"
    return require(given == wanted, message, **found)


def _shifted(name: str, index: tf.RaggedTensor, x: tf.RaggedTensor) -> tf.Tensor:
    values, graph_of = (
        tf.cast(arguments.as_indices(name, index.values), tf.int64),
        index.value_rowids(),
    )
    arguments.check_rank(name, values, 1)
    sizes = tf.gather(x.row_lengths(), graph_of)
    is_bad = (values < 0) | (values >= sizes)
    places = tf.range(tf.size(values, tf.int64)) - tf.gather(index.row_starts(), graph_of)
    found = _first(is_bad, graph=graph_of, place=places, value=values, size=sizes)
    with require(
        ~is_bad,
        f"`{name}[{{place}}]` = {{value}} is not in [0, {{size}}), in graph {{graph}}",
        **found,
    ):
        return values + tf.gather(x.row_starts(), graph_of)
