"""The graph convolution of Kipf and Welling (2017)."""

from __future__ import annotations

from typing import Any, Unpack

import tensorflow as tf

from tf_sparse_ops._src.graph.graph import Graph
from tf_sparse_ops._src.graph.layers.convolution import (
    Convolution,
    checked_flag,
)
from tf_sparse_ops._src.graph.layers.nodes import Nodes, Rows, feature_widths, is_pair
from tf_sparse_ops._src.graph.layers.propagation import Normalizing
from tf_sparse_ops._src.kernel_layer import serializable
from tf_sparse_ops._src.tensors import widen
from tf_sparse_ops._src.types import Activation, DenseOptions, Shape, TensorLike


@serializable
class GCNConv(Convolution, Normalizing):
    """`D^-1/2 A D^-1/2 x W + b`, where `D` holds the sums of each node's incoming weights.

    >>> tso.layers.GCNConv(16, "relu")(tf.ones([3, 5]), tso.Graph([0, 1], [1, 2], 3)).shape
    TensorShape([3, 16])

    Args:
        units: The width of the output.
        activation: As in `keras.layers.Dense`.
        use_bias: Likewise.
        add_self_loops: Whether each node gets exactly one loop. It has the weight of the node's
            last loop among the edges, or else 1. By default it follows `normalize`.
        normalize: Whether to divide by the degrees. Without that, the layer can run on a sampled
            block, with an `edge_weight` from `gcn_weights`.
        **kwargs: Also `Dense`'s initializers, regularizers and constraints.

    Call arguments:
        x: `[nodes, F]`, dense or sparse, or `[B, nodes, F]`.
        src_index: `[E]`: where each edge starts. Or a `Graph`, in place of both lists.
        dst_index: `[E]`: where each edge ends.
        edge_weight: `[E]` floats, by default ones. No degree may be negative.

    Returns:
        `[num_dst, units]`.
    """

    config_names = ("add_self_loops", "normalize")

    def __init__(
        self,
        units: int,
        activation: Activation = None,
        use_bias: bool = True,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        **kwargs: Unpack[DenseOptions],
    ) -> None:
        super().__init__(units, activation, use_bias, **kwargs)
        self.normalize = checked_flag("normalize", normalize)
        self.add_self_loops = checked_flag(
            "add_self_loops", normalize if add_self_loops is None else add_self_loops
        )

    @classmethod
    def _upgraded_from_0_2(cls, config: dict[str, Any]) -> dict[str, Any]:
        config = super()._upgraded_from_0_2(config)
        if "add_self_loops" in config:  # It took effect only with `normalize`.
            config["add_self_loops"] = bool(config["add_self_loops"] and config.get("normalize", 1))
        return config

    def build(self, x_shape: Shape) -> None:
        if is_pair(x_shape):
            raise ValueError("GCNConv needs one set of nodes, so `x` cannot be a pair")
        self.kernel = self._add_kernel("kernel", (feature_widths(x_shape)[0], self.units))
        self.bias = self._add_bias()

    def call(
        self,
        x: Rows,
        src_index: TensorLike | Graph,
        dst_index: TensorLike | None = None,
        *,
        edge_weight: TensorLike | None = None,
    ) -> tf.Tensor:
        nodes = Nodes.of(x, src_index, dst_index)

        def aggregate(rows: tf.Tensor) -> tf.Tensor:
            return self._propagate(nodes, rows, edge_weight, self.normalize)

        # The narrower side travels. If neither is, `x` does, since it may need no gradient.
        is_wide = self.units < self.kernel.shape[0] or isinstance(nodes.src, tf.SparseTensor)
        if is_wide or self.compute_dtype == "float16":  # A hub's sum of `x` could overflow that.
            return self._finish(aggregate(self._project(nodes.src, self.kernel)))
        gathered = aggregate(widen(tf.cast(nodes.src, self.variable_dtype)))
        return self._project_and_finish([gathered], [self.kernel])
