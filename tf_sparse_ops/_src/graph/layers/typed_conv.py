"""Convolutions on a graph of several node types."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, Self, Unpack

import keras
import tensorflow as tf

from tf_sparse_ops._src import arguments, target
from tf_sparse_ops._src.graph.edges import as_edges
from tf_sparse_ops._src.graph.graph import Graph
from tf_sparse_ops._src.graph.layers.graph_layer import GraphLayer
from tf_sparse_ops._src.graph.layers.nodes import Rows, destinations_of, nodes_in
from tf_sparse_ops._src.graph.specs import REDUCE_OPS
from tf_sparse_ops._src.graph.typed import agreed_sizes, ends_of, sizes_of
from tf_sparse_ops._src.kernel_layer import KernelLayer, serializable
from tf_sparse_ops._src.tensors import Size
from tf_sparse_ops._src.types import LayerOptions, TensorLike

_COMBINE = {"sum": tf.add, "mean": tf.add, "max": tf.maximum, "min": tf.minimum}


@serializable
class TypedConv(GraphLayer, KernelLayer):
    """Runs a convolution for each relation, and combines the results for each destination type.

    A relation between two types gets `(x_src, x_dst)`, and so no self loops.

    >>> layer = tso.layers.TypedConv({"author__writes__paper": tso.layers.SAGEConv(8)})
    >>> x = {"author": tf.ones([3, 5]), "paper": tf.ones([2, 7])}
    >>> layer(x, {"author__writes__paper": tso.Graph([0, 2], [1, 1], 3, 2)})["paper"].shape
    TensorShape([2, 8])

    Args:
        convs: A convolution for each key, such as `"author__writes__paper"`.
        reduce_op: `"sum"`, `"mean"`, `"max"` or `"min"`.
        **kwargs: The options of every Keras layer, such as `name`.

    Call arguments:
        x: `[nodes, F]` for each type.
        graphs: A `Graph` for each key of `convs`: whole graphs, or a sampled block.
        edge_weight: For the keys whose convolution is to get it.
        edge_features: Likewise.

    Returns:
        A dict with `[nodes, units]` for each type that is a destination.
    """

    config_names = ("reduce_op",)

    def __init__(
        self,
        convs: Mapping[str, keras.Layer],
        reduce_op: str = "sum",
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        if not isinstance(convs, Mapping) or not all(map(ends_of, convs)) or not convs:
            raise TypeError(f"`convs` must be a dict of layers by key, but is {convs!r}")
        self.convs = {key: convs[key] for key in sorted(convs)}
        self.reduce_op = arguments.choice("reduce_op", reduce_op, REDUCE_OPS)

    def build(self, x_shape: Any) -> None:
        """Each convolution builds itself at its first call, which may bring edge features."""

    def call(
        self,
        x: Mapping[str, Rows],
        graphs: Mapping[str, Graph],
        edge_weight: Mapping[str, TensorLike] | None = None,
        edge_features: Mapping[str, TensorLike] | None = None,
    ) -> dict[str, tf.Tensor]:
        edge_data = {"edge_weight": edge_weight or {}, "edge_features": edge_features or {}}
        self._check_names(x, graphs, edge_data)
        sizes = destination_sizes(x, {key: graphs[key] for key in self.convs})
        destinations = {kind: destinations_of(x[kind], size) for kind, size in sizes.items()}
        results: dict[str, list[tf.Tensor]] = {}
        for key, conv in self.convs.items():
            src, dst = ends_of(key)
            own = {name: given[key] for name, given in edge_data.items() if key in given}
            with tf.control_dependencies([sizes[dst]] if tf.is_tensor(sizes[dst]) else []):
                sources = tf.identity(x[src])
            rows = sources if src == dst else (sources, destinations[dst])
            results.setdefault(dst, []).append(conv(rows, graphs[key], **own))
        return {kind: self._combined(kind, each) for kind, each in results.items()}

    def _check_names(self, x: Any, graphs: Any, edge_data: Mapping[str, Any]) -> None:
        if not (isinstance(x, Mapping) and isinstance(graphs, Mapping)):
            raise TypeError("`TypedConv` takes `x` as a dict by type, and `graphs` as one by key")
        for key in self.convs:
            if key not in graphs:
                raise ValueError(f"`graphs` lacks the key {key!r}")
            for kind in (kind for kind in ends_of(key) if kind not in x):
                raise ValueError(
                    f"`x` lacks the type {kind!r}, which {key!r} needs. A layer gives only the "
                    "types that are destinations, so add the reverse of a relation."
                )
        for name, given in edge_data.items():
            for key in (key for key in given if key not in graphs):
                raise ValueError(f"`{name}` has the key {key!r}, which `graphs` lacks")

    def _combined(self, kind: str, results: list[tf.Tensor]) -> tf.Tensor:
        if len(widths := {each.shape[-1] for each in results}) > 1:
            raise ValueError(f"The convolutions into {kind!r} give the widths {sorted(widths)}")
        combined = functools.reduce(_COMBINE[self.reduce_op], results)
        return combined / len(results) if self.reduce_op == "mean" else combined

    def get_config(self) -> dict[str, Any]:
        convs = [[key, keras.saving.serialize_keras_object(c)] for key, c in self.convs.items()]
        return super().get_config() | {"convs": convs}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        convs = {key: keras.saving.deserialize_keras_object(c) for key, c in config["convs"]}
        return super().from_config(config | {"convs": convs})


def destination_sizes(x: Mapping[str, Rows], graphs: Mapping[str, Graph]) -> dict[str, Size]:
    """Once the graphs agree with each other and with `x`. Only a block may have fewer of them."""
    claims: list[tuple[str, str, Size]] = []
    for key, graph in graphs.items():
        (src, dst), (sources, targets) = ends_of(key), sizes_of(graph)
        claims.append((repr(key), src, sources))
        is_whole = as_edges(graph).is_unmarked()
        # A request's edges come without the mark of a block.
        if is_whole is not False and not target.current().is_saved and dst in x:
            if is_whole is not True:
                given = nodes_in(x[dst])
                with target.on_the_host():
                    targets = tf.where(is_whole, tf.cast(targets, tf.int64), given)
            claims.append((repr(key), dst, targets))
    whole = agreed_sizes([*claims, *(("`x`", kind, nodes_in(rows)) for kind, rows in x.items())])
    with tf.control_dependencies([size for size in whole.values() if tf.is_tensor(size)]):
        return agreed_sizes((repr(k), ends_of(k)[1], sizes_of(g)[1]) for k, g in graphs.items())
