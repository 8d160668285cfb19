"""The graph transformer of Shi et al. (2021)."""

from __future__ import annotations

from typing import Any, Unpack

from tf_sparse_ops._src.graph.graph import Graph
from tf_sparse_ops._src.graph.layers.attention import Attended, AttentionConvolution
from tf_sparse_ops._src.graph.layers.nodes import Features, Nodes, feature_widths
from tf_sparse_ops._src.graph.specs import Attention
from tf_sparse_ops._src.kernel_layer import serializable
from tf_sparse_ops._src.types import Activation, DenseOptions, Shape, TensorLike


@serializable
class TransformerConv(AttentionConvolution):
    """`graph_attention` on projections of `x`, plus `x root_kernel + bias`.

    >>> tso.layers.TransformerConv(8, heads=4)(tf.ones([3, 5]), tso.Graph([0, 1], [1, 2], 3)).shape
    TensorShape([3, 32])

    Args:
        units: The width of a head.
        heads: The number of heads.
        concat: Whether the heads are joined side by side, or averaged.
        dropout: The share of attention weights to drop in training.
        activation: As in `keras.layers.Dense`.
        use_bias: Likewise.
        seed: An integer that makes the dropout repeatable.
        **kwargs: Also `Dense`'s initializers, regularizers and constraints.

    Call arguments:
        x: `[nodes, F]`, dense or sparse, or `[B, nodes, F]`. Or a pair `(x_src, x_dst)`.
        src_index: `[E]`: where each edge starts. Or a `Graph`, in place of both lists.
        dst_index: `[E]`: where each edge ends.
        edge_features: `[E, G]`. Their projection is added to the keys and to the values.
        return_attention: Whether to return the weights too, before dropout, as `[E, heads]`.
        training: Whether to apply the dropout.

    Returns:
        `[num_dst, heads * units]`, or `[num_dst, units]` without `concat`.
    """

    def __init__(
        self,
        units: int,
        heads: int = 1,
        concat: bool = True,
        dropout: float = 0.0,
        activation: Activation = None,
        use_bias: bool = True,
        seed: int | None = None,
        **kwargs: Unpack[DenseOptions],
    ) -> None:
        super().__init__(units, heads, concat, dropout, activation, use_bias, seed, **kwargs)

    def build(self, x_shape: Any, edge_features_shape: Shape | None = None) -> None:
        src_width, dst_width = feature_widths(x_shape)
        self.query_kernel, self.query_bias = self._add_projection("query", dst_width)
        self.key_kernel, self.key_bias = self._add_projection("key", src_width)
        self.value_kernel, self.value_bias = self._add_projection("value", src_width)
        self.root_kernel = self._add_kernel("root_kernel", (dst_width, self.output_width))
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
        features = self._edge_rows(nodes, edge_features)
        at_edges = None if features is None else self._project(features, self.edge_kernel)
        inputs = Attention(
            self._project(nodes.dst, self.query_kernel, self.query_bias) * self.units**-0.5,
            self._project(nodes.src, self.key_kernel, self.key_bias),
            self._project(nodes.src, self.value_kernel, self.value_bias),
            edge_key=at_edges,
            edge_value=at_edges,
        )
        root = self._project(nodes.dst, self.root_kernel)
        return self._attend(nodes, inputs, False, training, return_attention, root)
