"""Small layers that work on a graph's nodes and edges."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Unpack

import keras
import tensorflow as tf

from tf_sparse_ops._src.graph.edges import as_edges
from tf_sparse_ops._src.graph.graph import Graph, as_graph, marked_as_block
from tf_sparse_ops._src.graph.layers.graph_layer import GraphLayer
from tf_sparse_ops._src.graph.layers.nodes import Rows, destinations_of
from tf_sparse_ops._src.graph.layers.typed_conv import destination_sizes
from tf_sparse_ops._src.graph.typed import sizes_of
from tf_sparse_ops._src.kernel_layer import KernelLayer, SeededLayer, serializable
from tf_sparse_ops._src.stock.checks import require
from tf_sparse_ops._src.target import on_the_host
from tf_sparse_ops._src.tensors import are_equal, as_shape, num_rows
from tf_sparse_ops._src.types import LayerOptions


@serializable
class Destinations(GraphLayer, KernelLayer):
    """Gives the rows of `x` that are a block's destinations, for a residual connection.

    >>> tso.layers.Destinations()(tf.ones([3, 5]), tso.Graph([2], [0], 3, 1)).shape
    TensorShape([1, 5])

    Args:
        **kwargs: The options of every Keras layer, such as `name`.

    Call arguments:
        x: `[nodes, F]` or `[B, nodes, F]`, or a dict of those by type.
        block: A `Graph`, or a dict of them by key.

    Returns:
        The first `num_dst` rows. Of a dict, those of each type that is a destination.
    """

    def __init__(self, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)

    def call(
        self, x: Rows | Mapping[str, Rows], block: Graph | Mapping[str, Graph]
    ) -> tf.Tensor | dict[str, tf.Tensor]:
        if not (isinstance(x, Mapping) or isinstance(block, Mapping)):
            return destinations_of(x, sizes_of(as_graph(block))[1])
        if not (isinstance(x, Mapping) and isinstance(block, Mapping)):
            raise TypeError("`x` and `block` must both be dicts, or neither")
        sizes = destination_sizes(x, block)
        return {kind: destinations_of(x[kind], size) for kind, size in sizes.items() if kind in x}


@serializable
class DropEdge(GraphLayer, SeededLayer):
    """In training, drops each edge of a `Graph` by itself (Rong et al., 2020).

    >>> int(tso.layers.DropEdge(1.0)(tso.Graph([0], [1], 2), training=True).num_edges)
    0

    Args:
        rate: The chance that an edge is dropped.
        seed: Seeds the draws.
        **kwargs: The options of every Keras layer, such as `name`.

    Call arguments:
        graph: A `Graph`, which may be a block, or a dict of them by key.
        edge_data: `[E, ...]`, to lose the same rows.
        training: Whether to drop any.

    Returns:
        A `Graph` on the same nodes, or that and the rest of `edge_data`.
    """

    config_names = ("rate", "seed")

    def __init__(
        self, rate: float, seed: int | None = None, **kwargs: Unpack[LayerOptions]
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        if not 0 <= rate <= 1:
            raise ValueError(f"`rate` = {rate} is not in [0, 1]")
        self.rate, self.seed = rate, seed
        self.seed_generator = keras.random.SeedGenerator(seed)

    def call(
        self,
        graph: Graph | Mapping[str, Graph],
        edge_data: tf.Tensor | None = None,
        training: bool | None = None,
    ) -> Graph | dict[str, Graph] | tuple[Graph, tf.Tensor]:
        if not isinstance(graph, Mapping):
            fewer, rows = self._dropped(as_graph(graph), edge_data, training)
            return fewer if rows is None else (fewer, rows)
        if edge_data is not None:
            raise TypeError("With `edge_data`, call `DropEdge` on each graph of the dict")
        return {
            key: self._dropped(as_graph(graph[key]), None, training)[0] for key in sorted(graph)
        }

    def _dropped(
        self, graph: Graph, edge_data: tf.Tensor | None, training: bool | None
    ) -> tuple[Graph, tf.Tensor | None]:
        if training and self.rate:
            edges = graph.num_edges
            draws = tf.random.stateless_uniform(as_shape(edges), self.seed_generator.next())
            kept = tf.where(draws >= self.rate)[:, 0]
            if edge_data is not None:
                message = "`edge_data` must have a row for each of {edges} edges, but has {rows}"
                with require(
                    are_equal(edges, rows := num_rows(edge_data)), message, edges=edges, rows=rows
                ):
                    edge_data = tf.gather(edge_data, kept)
            fewer = Graph(*(tf.gather(each, kept) for each in graph.edges()), *sizes_of(graph))
            is_unmarked = as_edges(graph).is_unmarked()
            with on_the_host():
                is_marked = tf.logical_not(is_unmarked)
            graph = marked_as_block(fewer, where=is_marked)
        return graph, edge_data

    def compute_output_spec(self, graph: Any, edge_data: Any = None, training: Any = None) -> Any:
        if isinstance(graph, Mapping):
            return {key: self.compute_output_spec(each) for key, each in graph.items()}
        fewer = Graph(*(keras.KerasTensor((None,), "uint32") for _ in Graph._fields))
        if edge_data is None:
            return fewer
        return fewer, keras.KerasTensor((None, *edge_data.shape[1:]), edge_data.dtype)
