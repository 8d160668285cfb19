"""Graph attention whose ranking of the neighbours depends on the node (Brody et al., 2022)."""

from __future__ import annotations

from typing import Any, Unpack

import tensorflow as tf

from tf_sparse_ops._src.graph.graph import Graph
from tf_sparse_ops._src.graph.layers.attention import Attended, AttentionConvolution
from tf_sparse_ops._src.graph.layers.convolution import checked_flag
from tf_sparse_ops._src.graph.layers.nodes import Features, Nodes, feature_widths
from tf_sparse_ops._src.graph.send_ue_recv import send_ue_along
from tf_sparse_ops._src.graph.specs import Attention
from tf_sparse_ops._src.kernel_layer import serializable
from tf_sparse_ops._src.tensors import as_shape, num_rows
from tf_sparse_ops._src.types import Activation, DenseOptions, Shape, TensorLike


@serializable
class GATv2Conv(AttentionConvolution):
    """Like `GATConv`, but an edge's score is `attention . leaky_relu(S x[src] + D x[dst] + edge)`.

    The values are `S x[src]`. An added loop has the mean of its node's other edges' features.

    >>> tso.layers.GATv2Conv(8, heads=4)(tf.ones([3, 5]), tso.Graph([0, 1], [1, 2], 3)).shape
    TensorShape([3, 32])

    Args:
        units: The width of a head.
        heads: The number of heads.
        concat: Whether the heads are joined side by side, or averaged.
        dropout: The share of attention weights to drop in training.
        activation: As in `keras.layers.Dense`.
        use_bias: Likewise.
        add_self_loops: Whether each node gets exactly one loop, in place of any that it has. A pair
            of inputs gets none.
        seed: An integer that makes the dropout repeatable.
        **kwargs: Also `Dense`'s initializers, regularizers and constraints.

    Call arguments:
        x: `[nodes, F]`, dense or sparse, or `[B, nodes, F]`. Or a pair `(x_src, x_dst)`.
        src_index: `[E]`: where each edge starts. Or a `Graph`, in place of both lists.
        dst_index: `[E]`: where each edge ends.
        edge_features: `[E, G]`, projected by `edge_kernel`.
        return_attention: Whether to return the weights too, before dropout, as `[E, heads]`.
        training: Whether to apply the dropout.

    Returns:
        `[num_dst, heads * units]`, or `[num_dst, units]` without `concat`.
    """

    config_names = ("add_self_loops",)

    def __init__(
        self,
        units: int,
        heads: int = 1,
        concat: bool = True,
        dropout: float = 0.0,
        activation: Activation = None,
        use_bias: bool = True,
        add_self_loops: bool = True,
        seed: int | None = None,
        **kwargs: Unpack[DenseOptions],
    ) -> None:
        super().__init__(units, heads, concat, dropout, activation, use_bias, seed, **kwargs)
        self.add_self_loops = checked_flag("add_self_loops", add_self_loops)

    def build(self, x_shape: Any, edge_features_shape: Shape | None = None) -> None:
        src_width, dst_width = feature_widths(x_shape)
        self.src_kernel, self.src_bias = self._add_projection("src", src_width)
        self.dst_kernel, self.dst_bias = self._add_projection("dst", dst_width)
        self.attention = self._add_kernel("attention", (self.heads, self.units))
        self.edge_kernel = self._add_edge_kernel(edge_features_shape)
        self.bias = self._add_bias()

    def call(
        self,
        x: Features,
        src_index: TensorLike | Graph,
        dst_index: TensorLike | None = None,
        *,
        edge_features: TensorLike | None = None,
        return_attention: bool = False,
        training: bool | None = None,
    ) -> Attended:
        nodes = Nodes.of(x, src_index, dst_index)
        at_src = self._project(nodes.src, self.src_kernel, self.src_bias)
        at_dst = self._project(nodes.dst, self.dst_kernel, self.dst_bias)
        attention = tf.reshape(tf.cast(self.attention, at_src.dtype), [1, -1])
        self_loops, at_edges = bool(self.add_self_loops) and not nodes.is_pair, None
        if (features := self._edge_rows(nodes, edge_features)) is not None:
            features = tf.cast(features, at_src.dtype)
            if self_loops:
                features = tf.concat([features, _loop_features(nodes, features)], axis=0)
            at_edges = self._project(features, self.edge_kernel)
        inputs = Attention(at_dst, at_src, at_src, attention, edge_key=at_edges)
        return self._attend(nodes, inputs, self_loops, training, return_attention)


def _loop_features(nodes: Nodes, features: tf.Tensor) -> tf.Tensor:
    counted = tf.cast(~nodes.edges.is_loop(), features.dtype)[:, None]
    terms = tf.concat([counted, counted * features], axis=1)
    zeros = tf.zeros(as_shape(num_rows(nodes.src), terms.shape[1]), terms.dtype)
    sums = send_ue_along(nodes.edges, zeros, terms, "add", out_size=nodes.num_dst)
    return sums[:, 1:] / tf.maximum(sums[:, :1], 1)
