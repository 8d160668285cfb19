"""The graph isomorphism network (Xu et al., 2019), also with edge features (Hu et al., 2020)."""

from __future__ import annotations

from typing import Any, Self, Unpack

import keras
import tensorflow as tf

from tf_sparse_ops._src.graph.graph import Graph
from tf_sparse_ops._src.graph.layers.convolution import checked_flag
from tf_sparse_ops._src.graph.layers.graph_layer import GraphLayer
from tf_sparse_ops._src.graph.layers.network import apply_network
from tf_sparse_ops._src.graph.layers.nodes import (
    Features,
    Nodes,
    feature_widths,
    for_each_row,
    is_pair,
    signals_first,
)
from tf_sparse_ops._src.graph.send_recv import send_along
from tf_sparse_ops._src.graph.send_ue_recv import send_ue_along
from tf_sparse_ops._src.graph.send_uv import send_uv_along
from tf_sparse_ops._src.kernel_layer import KernelLayer, serializable
from tf_sparse_ops._src.tensors import widen
from tf_sparse_ops._src.types import LayerOptions, Shape, TensorLike


@serializable
class GINConv(GraphLayer, KernelLayer):
    """`network((1 + epsilon) x + the sum of the neighbours of x)`.

    With edge features, a neighbour's term is `relu(x[src] + edge_features)`, as in `GINEConv`.

    >>> layer = tso.layers.GINConv(keras.layers.Dense(16, "relu"))
    >>> layer(tf.ones([3, 5]), tso.Graph([0, 1], [1, 2], 3)).shape
    TensorShape([3, 16])

    Args:
        network: A layer or model, most often two dense layers.
        epsilon: How much more a node's own features count than a neighbour's.
        train_epsilon: Whether `epsilon` is a weight, which starts at the value given.
        **kwargs: The options of every Keras layer, such as `name`.

    Call arguments:
        x: `[nodes, F]` or `[B, nodes, F]`. Or a pair `(x_src, x_dst)` of one width.
        src_index: `[E]`: where each edge starts. Or a `Graph`, in place of both lists.
        dst_index: `[E]`: where each edge ends.
        edge_features: `[E, F]`.
        training: Passed on to `network`.

    Returns:
        What `network` makes of `[num_dst, F]`.
    """

    config_names = ("epsilon", "train_epsilon")

    def __init__(
        self,
        network: keras.Layer,
        epsilon: float = 0.0,
        train_epsilon: bool = False,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        if not isinstance(network, keras.Layer):
            raise TypeError(f"`network` must be a Keras layer or model, but is {network!r}")
        self.network, self.epsilon = network, float(epsilon)
        self.train_epsilon = checked_flag("train_epsilon", train_epsilon)

    def build(self, x_shape: Any) -> None:
        if len(set(feature_widths(x_shape))) > 1:
            raise ValueError(
                f"GINConv adds the two parts of `x`, so they need one width: {x_shape}"
            )
        if self.train_epsilon:
            start = keras.initializers.Constant(self.epsilon)
            self.trained_epsilon = self.add_weight((), start, name="epsilon", autocast=False)
        if not self.network.built:
            self.network(keras.KerasTensor(_summed_shape(x_shape), self.compute_dtype))

    def call(
        self,
        x: Features,
        src_index: TensorLike | Graph,
        dst_index: TensorLike | None = None,
        *,
        edge_features: TensorLike | None = None,
        training: bool | None = None,
    ) -> tf.Tensor:
        nodes = Nodes.of(x, src_index, dst_index).with_every_destination()
        if any(isinstance(rows, tf.SparseTensor) for rows in (nodes.src, nodes.dst)):
            raise TypeError(
                "GINConv takes no sparse `x`. Put a dense layer or a GCNConv before it."
            )
        src, dst = (widen(tf.cast(rows, self.variable_dtype)) for rows in (nodes.src, nodes.dst))
        if edge_features is None:
            sums = send_along(nodes.edges, src, out_size=nodes.num_dst)[0]
        else:
            features = tf.cast(
                nodes.edge_rows("edge_features", edge_features, src.shape[-1]), src.dtype
            )
            at_edges = send_uv_along(nodes.edges, src, tf.zeros_like(dst), "add")
            messages = tf.nn.relu(at_edges + for_each_row(features, at_edges))
            sums = send_ue_along(
                nodes.edges, tf.zeros_like(src), messages, "add", out_size=nodes.num_dst
            )
        epsilon = tf.cast(self.trained_epsilon, dst.dtype) if self.train_epsilon else self.epsilon
        own = (1 + epsilon) * dst if self.train_epsilon or self.epsilon else dst
        total = signals_first(sums + own)
        return apply_network(self.network, tf.cast(total, self.compute_dtype))

    def compute_output_shape(self, x_shape: Any) -> Shape:
        return tuple(self.network.compute_output_shape(_summed_shape(x_shape)))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"network": keras.saving.serialize_keras_object(self.network)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = config | {"network": keras.saving.deserialize_keras_object(config["network"])}
        return super().from_config(config)


def _summed_shape(x_shape: Any) -> Shape:
    shape = x_shape[1] if is_pair(x_shape) else x_shape
    return (None,) * (len(shape) - 1) + (shape[-1],)
