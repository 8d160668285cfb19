"""Graph attention (Velickovic et al., 2018)."""

from __future__ import annotations

import math
from typing import Any, Unpack

import keras
import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.graph.edge_softmax import softmax_along
from tf_sparse_ops._src.graph.edges import grouped
from tf_sparse_ops._src.graph.graph import Graph, as_edges
from tf_sparse_ops._src.graph.layers.convolution import (
    Convolution,
    ConvolutionOptions,
    Features,
    as_pair,
    is_pair,
)
from tf_sparse_ops._src.graph.send_ue_recv import send_ue_along
from tf_sparse_ops._src.graph.send_uv import send_uv_along
from tf_sparse_ops._src.kernel_layer import SeededLayer, serializable
from tf_sparse_ops._src.tensors import num_rows
from tf_sparse_ops._src.types import Activation, TensorLike


def _leaky_relu(scores: tf.Tensor, slope: float = 0.2) -> tf.Tensor:
    if scores.dtype == tf.float64:  # The fused op holds its slope as a float32.
        return tf.where(scores > 0, scores, slope * scores)
    return tf.nn.leaky_relu(scores, slope)


@serializable
class GATConv(Convolution, SeededLayer):
    """Each head gives a node a mean of its neighbours' projections, weighted by attention.

    Call it as `layer(x, src_index, dst_index)`, or with a `Graph`. For a sampled block, `x` is a
    pair `(x_src, x_dst)`, each with a kernel of its own, and no self loops are added. Nothing
    wider than `[edges, heads]` is kept for the edges.

    >>> tso.layers.GATConv(8, heads=4)(tf.ones([3, 5]), tso.Graph([0, 1], [1, 2], 3)).shape
    TensorShape([3, 32])

    Args:
        units: The width of a head.
        heads: The number of heads.
        concat: Whether the heads are joined side by side, or averaged.
        dropout: The share of attention weights to drop in training.
        activation: As in `keras.layers.Dense`.
        use_bias: Likewise.
        add_self_loops: Whether each node gets exactly one loop, in place of any that it has.
        seed: An integer that makes the dropout repeatable.
        **kwargs: Also `Dense`'s initializers, regularizers and constraints. Those of the kernel
            serve the attention vectors too.

    Call arguments:
        x: `[nodes, F]`, or a pair `[num_src, F]` and `[num_dst, G]`.
        src_index: `[E]`: where each edge starts. Or a `Graph`, in place of both lists.
        dst_index: `[E]`: where each edge ends.
        training: Whether to apply the dropout.

    Returns:
        `[num_dst, heads * units]`, or `[num_dst, units]` without `concat`.
    """

    config_names = ("heads", "concat", "dropout", "add_self_loops", "seed")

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
        **kwargs: Unpack[ConvolutionOptions],
    ) -> None:
        super().__init__(units, activation, use_bias, **kwargs)
        if not 0 <= dropout < 1:
            raise ValueError(f"`dropout` = {dropout} is not in [0, 1)")
        self.heads = arguments.integer("heads", heads, 1)
        self.concat, self.dropout, self.add_self_loops = concat, dropout, add_self_loops
        self.seed = seed
        if dropout:
            self.seed_generator = keras.random.SeedGenerator(seed)

    @property
    def output_width(self) -> int:
        return self.heads * self.units if self.concat else self.units

    def build(self, x_shape: Any) -> None:
        src_width, dst_width = self._feature_widths(x_shape)
        self.kernel = self._add_kernel("kernel", (src_width, self.heads * self.units))
        self.dst_kernel = None
        if is_pair(x_shape):
            self.dst_kernel = self._add_kernel("dst_kernel", (dst_width, self.heads * self.units))
        self.src_attention = self._add_kernel("src_attention", (self.heads, self.units))
        self.dst_attention = self._add_kernel("dst_attention", (self.heads, self.units))
        self._add_bias()

    def call(
        self,
        x: Features,
        src_index: Features | Graph,
        dst_index: Features | None = None,
        *,
        training: bool | None = None,
    ) -> tf.Tensor:
        at_src, at_dst = self._project_to_heads(x)
        edges = grouped(as_edges(src_index, dst_index), num_rows(at_src), num_rows(at_dst))
        src_scores, dst_scores = (
            tf.reduce_sum(heads * tf.cast(attention, heads.dtype), axis=2)
            for heads, attention in ((at_src, self.src_attention), (at_dst, self.dst_attention))
        )
        scores = send_uv_along(edges, src_scores, dst_scores, "add")
        with_loops = self.add_self_loops and not is_pair(x)
        if with_loops:
            scores += tf.where(edges.is_loop(), tf.constant(-math.inf, scores.dtype), 0)[:, None]
        shares, log_sums = softmax_along(edges, _leaky_relu(scores))
        output = send_ue_along(edges, at_src, self._drop(shares, training)[:, :, None], "mul")

        if with_loops:
            # The loop joins the softmax afterwards, so that a Graph need not be grouped again.
            lead = _leaky_relu(src_scores + dst_scores) - log_sums
            own = self._drop(tf.sigmoid(lead), training)
            output = tf.sigmoid(-lead)[:, :, None] * output + own[:, :, None] * at_src
        if self.concat:
            return self._finish(tf.reshape(output, [-1, self.output_width]))
        return self._finish(tf.reduce_mean(output, axis=1))

    def _project_to_heads(self, x: Features) -> tuple[tf.Tensor, tf.Tensor]:
        def heads(rows: TensorLike, kernel: keras.Variable) -> tf.Tensor:
            return tf.reshape(self._project(rows, kernel), [-1, self.heads, self.units])

        if not is_pair(x):
            return (projected := heads(x, self.kernel)), projected
        dst_kernel = self.kernel if self.dst_kernel is None else self.dst_kernel
        x_src, x_dst = as_pair(x)
        return heads(x_src, self.kernel), heads(x_dst, dst_kernel)

    def _drop(self, shares: tf.Tensor, training: bool | None) -> tf.Tensor:
        if not (training and self.dropout):
            return shares
        return keras.random.dropout(shares, self.dropout, seed=self.seed_generator)
