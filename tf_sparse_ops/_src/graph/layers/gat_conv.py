"""Graph attention (Velickovic et al., 2018)."""

from __future__ import annotations

from typing import Any, Unpack

import keras
import tensorflow as tf

from tf_sparse_ops._src.graph.graph import Graph
from tf_sparse_ops._src.graph.layers.attention import Attended, AttentionConvolution
from tf_sparse_ops._src.graph.layers.convolution import checked_flag
from tf_sparse_ops._src.graph.layers.nodes import Features, Nodes, feature_widths, is_pair
from tf_sparse_ops._src.graph.specs import Attention
from tf_sparse_ops._src.kernel_layer import serializable
from tf_sparse_ops._src.tensors import widen
from tf_sparse_ops._src.types import Activation, DenseOptions, TensorLike


@serializable
class GATConv(AttentionConvolution):
    """Each head gives a node a mean of its neighbours' projections, weighted by attention.

    An edge's score is `leaky_relu(src_attention . W x[src] + dst_attention . W x[dst])`. Built on a
    pair of inputs, the layer has a `dst_kernel` in place of the second `W`.

    >>> tso.layers.GATConv(8, heads=4)(tf.ones([3, 5]), tso.Graph([0, 1], [1, 2], 3)).shape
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

    def build(self, x_shape: Any) -> None:
        src_width, dst_width = feature_widths(x_shape)
        self.kernel = self._add_kernel("kernel", (src_width, self.heads * self.units))
        self.dst_kernel = None
        if is_pair(x_shape):
            self.dst_kernel = self._add_kernel("dst_kernel", (dst_width, self.heads * self.units))
        self.src_attention = self._add_kernel("src_attention", (self.heads, self.units))
        self.dst_attention = self._add_kernel("dst_attention", (self.heads, self.units))
        self.bias = self._add_bias()

    def call(
        self,
        x: Features,
        src_index: TensorLike | Graph,
        dst_index: TensorLike | None = None,
        *,
        return_attention: bool = False,
        training: bool | None = None,
    ) -> Attended:
        nodes = Nodes.of(x, src_index, dst_index)
        at_src = self._project(nodes.src, self.kernel)
        if self.dst_kernel is None and not nodes.is_pair:
            query, key = self._scores(
                nodes.src, self.kernel, self.dst_attention, self.src_attention
            )
            query = nodes.of_destinations(query)
        else:
            dst_kernel = self.kernel if self.dst_kernel is None else self.dst_kernel
            (query,) = self._scores(nodes.dst, dst_kernel, self.dst_attention)
            (key,) = self._scores(nodes.src, self.kernel, self.src_attention)
        inputs = Attention(query, key, at_src, attention=tf.ones([1, self.heads], key.dtype))
        self_loops = bool(self.add_self_loops) and not nodes.is_pair
        return self._attend(nodes, inputs, self_loops, training, return_attention)

    def _scores(
        self, x: tf.Tensor | tf.SparseTensor, kernel: keras.Variable, *attentions: keras.Variable
    ) -> list[tf.Tensor]:
        """As `x (W . attention)`, which needs no large temporary and keeps the heads apart."""
        by_head = widen(tf.reshape(kernel, [-1, self.heads, self.units]))
        folded = [tf.reduce_sum(by_head * tf.cast(each, by_head.dtype), -1) for each in attentions]
        scores = self._project(x, tf.concat(folded, axis=1))
        return list(tf.split(scores, len(attentions), axis=-1))
