"""The propagation of LightGCN (He et al., 2020)."""

from __future__ import annotations

from typing import Unpack

import tensorflow as tf

from tf_sparse_ops._src.graph.graph import Graph
from tf_sparse_ops._src.graph.layers.convolution import checked_flag
from tf_sparse_ops._src.graph.layers.graph_layer import GraphLayer
from tf_sparse_ops._src.graph.layers.nodes import Nodes, Rows, dense, is_pair, signals_first
from tf_sparse_ops._src.graph.layers.propagation import Normalizing
from tf_sparse_ops._src.kernel_layer import KernelLayer, serializable
from tf_sparse_ops._src.tensors import widen
from tf_sparse_ops._src.types import LayerOptions, Shape, TensorLike


@serializable
class LGConv(GraphLayer, KernelLayer, Normalizing):
    """`D^-1/2 A D^-1/2 x`, with no weights and no added loops.

    >>> x = tf.constant([[1.0], [3.0]])
    >>> tso.layers.LGConv()(x, tso.Graph([0, 1], [1, 0], 2)).numpy().tolist()
    [[3.0], [1.0]]

    Args:
        normalize: Whether to divide by the degrees. Without that, the layer can run on a sampled
            block, with an `edge_weight` from `gcn_weights`.
        **kwargs: The options of every Keras layer, such as `name`.

    Call arguments:
        x: `[nodes, F]`, dense or sparse, or `[B, nodes, F]`.
        src_index: `[E]`: where each edge starts. Or a `Graph`, in place of both lists.
        dst_index: `[E]`: where each edge ends.
        edge_weight: `[E]` floats, by default ones. No degree may be negative.

    Returns:
        `[num_dst, F]`.
    """

    config_names = ("normalize",)

    def __init__(self, normalize: bool = True, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.normalize = checked_flag("normalize", normalize)

    def call(
        self,
        x: Rows,
        src_index: TensorLike | Graph,
        dst_index: TensorLike | None = None,
        *,
        edge_weight: TensorLike | None = None,
    ) -> tf.Tensor:
        if is_pair(x):
            raise ValueError("LGConv needs one set of nodes, so `x` cannot be a pair")
        nodes = Nodes.of(x, src_index, dst_index)
        rows = widen(tf.cast(dense(nodes.src), self.variable_dtype))
        output = self._propagate(nodes, rows, edge_weight, self.normalize)
        return tf.cast(signals_first(output), self.compute_dtype)

    def compute_output_shape(self, x_shape: Shape) -> Shape:
        return (*x_shape[:-2], None, x_shape[-1])
