"""Predicts for every node of a graph that is too large for one pass."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tf_sparse_ops._src import arguments, target
from tf_sparse_ops._src.compat.layers import all_layers_of
from tf_sparse_ops._src.graph.graph import Graph
from tf_sparse_ops._src.graph.layers.convolution import Convolution
from tf_sparse_ops._src.graph.layers.graph_layer import GraphLayer
from tf_sparse_ops._src.graph.layers.propagation import Normalizing
from tf_sparse_ops._src.graph.layers.rgcn_conv import RGCNConv
from tf_sparse_ops._src.graph.layers.typed_conv import TypedConv
from tf_sparse_ops._src.graph.loaders import RowsLike, as_rows, reader
from tf_sparse_ops._src.graph.sampling import sample_typed
from tf_sparse_ops._src.graph.typed import TypedGraph, ends_of

Array = npt.NDArray[np.floating]


def predict_nodes(
    layers: Sequence[keras.Layer],
    x: RowsLike | Mapping[str, RowsLike | None] | None,
    graph: Graph | Mapping[str, Graph],
    batch_size: int,
) -> Array | dict[str, Array]:
    """Applies each layer to every node before the next, and so reads each edge once for a layer.

    The result is that of the whole graph, also for a layer that divides by degrees.

    >>> layers = [tso.layers.GCNConv(8, "relu"), tso.layers.SAGEConv(2)]
    >>> tso.predict_nodes(layers, tf.ones([3, 5]), tso.Graph([0, 1], [1, 2], 3), 2).shape
    (3, 2)

    Args:
        layers: Layers or models that take `(x, block)`, and pass messages once.
        x: As in `sample_batches`.
        graph: The whole graph, or a dict of graphs by key.
        batch_size: How many destinations a layer gets at a time.

    Returns:
        The last layer's output for every node, or a dict of those by type.
    """
    _require_one_hop_each(layers)
    typed = TypedGraph(graph, "`predict_nodes`")
    batch_size = arguments.integer("batch_size", batch_size, 1)
    with tf.device("CPU:0"):
        rows = {
            kind: tf.range(typed.sizes[kind], dtype=tf.int64)
            if each is None
            else as_rows("x", each, typed.sizes[kind])
            for kind, each in typed.by_type("x", x, typed.sizes).items()
        }
    for layer in layers:
        if _gains_nothing_from_batches(layer, typed, batch_size):
            rows = _applied(layer, typed, rows, typed.graphs)
        else:
            rows = _in_batches(layer, typed, rows, batch_size)
    result: Array | dict[str, Array] = typed.as_given({t: np.asarray(r) for t, r in rows.items()})
    return result


def _require_one_hop_each(layers: Sequence[keras.Layer]) -> None:
    if isinstance(layers, keras.Layer):
        raise TypeError("`layers` must list a model's convolutions, and not be the model itself")
    for layer in layers:
        if not (isinstance(layer, keras.Model | GraphLayer) or _takes_two(layer)):
            raise TypeError(
                f"'{layer.name}' passes no messages. Leave it out, or put it in a model with a "
                "layer that does."
            )


def _takes_two(layer: keras.Layer) -> bool:
    """Otherwise it takes `(x, block)` as one argument, as a functional model does."""
    parameters = inspect.signature(layer.call).parameters.values()
    return sum(each.default is each.empty for each in parameters) > 1


def _gains_nothing_from_batches(layer: keras.Layer, typed: TypedGraph, batch_size: int) -> bool:
    """A batch with more edges than there are nodes reads most of them, and holds those edges too.

    A fused convolution on the whole graph then takes little more memory, and far less time.
    """
    nodes, edges = sum(typed.sizes.values()), sum(int(g.num_edges) for g in typed.graphs.values())
    is_fused = isinstance(layer, Convolution) and not isinstance(layer, RGCNConv)
    on_the_cpu = target.current().has_kernels and target.current().stays_on_cpus
    return is_fused and on_the_cpu and edges * batch_size >= nodes * nodes


def _applied(
    layer: keras.Layer, typed: TypedGraph, rows: Mapping[str, Any], graphs: Mapping[str, Graph]
) -> dict[str, Any]:
    inputs = typed.as_given(rows), typed.as_given(graphs)
    return typed.by_type("a layer's output", layer(*inputs) if _takes_two(layer) else layer(inputs))


def _in_batches(
    layer: keras.Layer, typed: TypedGraph, rows: Mapping[str, Any], batch_size: int
) -> dict[str, Array]:
    with tf.device("CPU:0"):
        readers = {kind: reader("x", each, typed.sizes[kind]) for kind, each in rows.items()}
    with_degrees, results = _teller_of_degrees(layer, typed), {}
    for kind in sorted({ends_of(key)[1] for key in typed.graphs}):
        size = typed.sizes[kind]
        for first in range(0, max(size, 1), batch_size):
            with tf.device("CPU:0"):
                seeds = tf.range(first, min(first + batch_size, size), dtype=tf.int64)
                (nodes, (block,), _), _ = sample_typed(typed, {kind: seeds}, [-1], [0, 0], {})
                own = {each: read(nodes[each]) for each, read in readers.items()}
            with with_degrees(nodes):
                output = _applied(layer, typed, own, block).get(kind)
            if output is None:
                break
            if len(output) != len(seeds):
                raise ValueError(
                    f"'{layer.name}' gave {len(output)} rows for {len(seeds)} destinations. A "
                    "layer that passes no messages goes into a model with one that does."
                )
            if not first:
                results[kind] = np.empty([size, *output.shape[1:]], output.dtype.as_numpy_dtype)
            results[kind][first : first + batch_size] = output
    return results


def _teller_of_degrees(layer: keras.Layer, typed: TypedGraph) -> Callable[[Any], Any]:
    """Gives a context in which the layer knows the whole graph's degrees of a block's nodes."""
    parts = all_layers_of(layer)
    own = [each.convs.items() for each in parts if isinstance(each, TypedConv)]
    keyed = [pair for each in own for pair in each] if typed.has_types else [(*typed.graphs, layer)]
    degrees = [
        (each, ends_of(key)[1], _degrees(typed.graphs[key], each.add_self_loops))
        for key, conv in keyed
        for each in all_layers_of(conv)
        if isinstance(each, Normalizing)
    ]

    @contextlib.contextmanager
    def with_degrees(nodes: Mapping[str, tf.Tensor]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for each, kind, of_all in degrees:
                stack.enter_context(each._knowing_degrees(of_all[nodes[kind]]))
            yield

    return with_degrees


def _degrees(graph: Graph, self_loops: bool) -> npt.NDArray[np.int64]:
    degrees: npt.NDArray[np.int64] = graph.in_degrees().numpy()
    if not self_loops:
        return degrees
    src, dst = np.asarray(graph.src), np.asarray(graph.dst)
    return degrees + 1 - np.bincount(dst[src == dst], minlength=len(degrees))
