"""The graph convolution of Kipf and Welling (2017)."""

from __future__ import annotations

from typing import Unpack

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.graph.graph import Graph, as_edges
from tf_sparse_ops._src.graph.layers.convolution import (
    Convolution,
    ConvolutionOptions,
    is_pair,
)
from tf_sparse_ops._src.graph.send_recv import send_along
from tf_sparse_ops._src.graph.send_ue_recv import send_ue_along
from tf_sparse_ops._src.graph.specs import Edges
from tf_sparse_ops._src.kernel_layer import serializable
from tf_sparse_ops._src.stock.segments import counts, take
from tf_sparse_ops._src.tensors import num_rows
from tf_sparse_ops._src.types import Activation, Shape, TensorLike


@serializable
class GCNConv(Convolution):
    """`D^-1/2 A D^-1/2 x W + b`, where `D` holds the sums of each node's incoming weights.

    >>> tso.layers.GCNConv(16, "relu")(tf.ones([3, 5]), tso.Graph([0, 1], [1, 2], 3)).shape
    TensorShape([3, 16])

    Args:
        units: The width of the output.
        activation: As in `keras.layers.Dense`.
        use_bias: Likewise.
        add_self_loops: Whether each node gets exactly one loop. It has the weight of the node's
            last loop among the edges, or else 1.
        **kwargs: Also `Dense`'s initializers, regularizers and constraints.

    Call arguments:
        x: `[nodes, F]`.
        src_index: `[E]`: where each edge starts. Or a `Graph`, in place of both lists.
        dst_index: `[E]`: where each edge ends.
        edge_weight: `[E]` floats, by default ones.

    Returns:
        `[nodes, units]`.
    """

    config_names = ("add_self_loops",)

    def __init__(
        self,
        units: int,
        activation: Activation = None,
        use_bias: bool = True,
        add_self_loops: bool = True,
        **kwargs: Unpack[ConvolutionOptions],
    ) -> None:
        super().__init__(units, activation, use_bias, **kwargs)
        self.add_self_loops = add_self_loops

    def build(self, x_shape: Shape) -> None:
        if is_pair(x_shape):
            raise ValueError("GCNConv needs one set of nodes, so `x` cannot be a pair")
        self.kernel = self._add_kernel("kernel", (self._feature_widths(x_shape)[0], self.units))
        self._add_bias()

    def call(
        self,
        x: TensorLike,
        src_index: TensorLike | Graph,
        dst_index: TensorLike | None = None,
        *,
        edge_weight: TensorLike | None = None,
    ) -> tf.Tensor:
        edges, x = as_edges(src_index, dst_index), self._project(x, self.kernel)
        nodes = num_rows(x)
        if edge_weight is not None:
            edge_weight = tf.cast(arguments.as_floats("edge_weight", edge_weight), x.dtype)
            arguments.check_shape("edge_weight", edge_weight, edges.dst_index.shape)
        # The loops are a term of their own, so that a Graph need not be grouped again.
        loop_weight = None
        if self.add_self_loops:
            edge_weight, loop_weight = _with_one_loop_each(edges, edge_weight, x)

        def adjacency_times(rows: tf.Tensor) -> tf.Tensor:
            if edge_weight is None:
                sums = send_along(edges, rows, out_size=nodes)[0]
            else:
                sums = send_ue_along(edges, rows, edge_weight, "mul", out_size=nodes)
            return sums if loop_weight is None else sums + loop_weight * rows

        degrees = adjacency_times(tf.ones_like(x[:, :1]))
        unreached = tf.cast(degrees == 0, x.dtype)
        scale = (1 - unreached) * tf.math.rsqrt(degrees + unreached)
        return self._finish(scale * adjacency_times(scale * x))


def _with_one_loop_each(
    edges: Edges, weights: tf.Tensor | None, x: tf.Tensor
) -> tuple[tf.Tensor | None, tf.Tensor]:
    """Weights for the edges, and `[nodes, 1]` for extra loops, that add up to one loop a node."""
    dst, nodes = tf.cast(edges.dst_index, tf.int64), num_rows(x)
    # A bad index is left for the op on all the edges, which can say where it stands.
    looped = tf.where(edges.is_loop() & (dst >= 0) & (dst < nodes), dst, -1)
    loops = tf.cast(counts(looped, nodes), x.dtype)[:, None]
    if weights is None:
        return None, 1 - loops
    numbers = tf.range(num_rows(dst), dtype=tf.int64)
    last = take(tf.math.unsorted_segment_max(numbers, looped, nodes), looped)
    return tf.where(numbers >= last, weights, 0), tf.cast(loops == 0, x.dtype)
