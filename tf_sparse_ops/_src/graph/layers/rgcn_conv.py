"""The relational graph convolution (Schlichtkrull et al., 2018)."""

from __future__ import annotations

from typing import Any, Unpack

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.graph.graph import Graph
from tf_sparse_ops._src.graph.layers.convolution import Convolution
from tf_sparse_ops._src.graph.layers.nodes import Features, Nodes, feature_widths
from tf_sparse_ops._src.graph.relations import relational_means
from tf_sparse_ops._src.kernel_layer import serializable
from tf_sparse_ops._src.types import Activation, DenseOptions, TensorLike


@serializable
class RGCNConv(Convolution):
    """`x root_kernel + bias`, plus for each relation the mean of its neighbours times its matrix.

    It takes a product for each node and relation that have an edge, and copies no matrix.

    >>> layer = tso.layers.RGCNConv(16, num_relations=2)
    >>> layer(tf.ones([3, 5]), tso.Graph([0, 1], [1, 2], 3), edge_type=tf.constant([1, 0])).shape
    TensorShape([3, 16])

    Args:
        units: The width of the output.
        num_relations: The number of types of edge.
        num_bases: If given, each relation's matrix is its own mix of so many shared ones.
        activation: As in `keras.layers.Dense`.
        use_bias: Likewise.
        **kwargs: Also `Dense`'s initializers, regularizers and constraints.

    Call arguments:
        x: `[nodes, F]`, dense or sparse, or `[B, nodes, F]`. Or a pair `(x_src, x_dst)`.
        src_index: `[E]`: where each edge starts. Or a `Graph`, in place of both lists.
        dst_index: `[E]`: where each edge ends.
        edge_type: `[E]`: each edge's relation.

    Returns:
        `[num_dst, units]`.
    """

    config_names = ("num_relations", "num_bases")

    def __init__(
        self,
        units: int,
        num_relations: int,
        num_bases: int | None = None,
        activation: Activation = None,
        use_bias: bool = True,
        **kwargs: Unpack[DenseOptions],
    ) -> None:
        super().__init__(units, activation, use_bias, **kwargs)
        self.num_relations = arguments.integer("num_relations", num_relations, 1)
        self.num_bases = None if num_bases is None else arguments.integer("num_bases", num_bases, 1)

    def build(self, x_shape: Any) -> None:
        src_width, dst_width = feature_widths(x_shape)
        shape = self.num_bases or self.num_relations, src_width, self.units
        self.kernel = self._add_kernel("kernel", shape)
        if self.num_bases:
            self.coefficients = self._add_kernel(
                "coefficients", (self.num_relations, self.num_bases)
            )
        self.root_kernel = self._add_kernel("root_kernel", (dst_width, self.units))
        self.bias = self._add_bias()

    def call(
        self,
        x: Features,
        src_index: TensorLike | Graph,
        dst_index: TensorLike | None = None,
        *,
        edge_type: TensorLike,
    ) -> tf.Tensor:
        nodes = Nodes.of(x, src_index, dst_index).with_every_destination()
        own = self._project(nodes.dst, self.root_kernel)
        kernel = tf.cast(self.kernel, own.dtype)
        if self.num_bases:
            kernel = tf.tensordot(tf.cast(self.coefficients, own.dtype), kernel, axes=1)
        rows = (
            nodes.src if isinstance(nodes.src, tf.SparseTensor) else tf.cast(nodes.src, own.dtype)
        )
        return self._finish(
            own + relational_means(nodes.edges, edge_type, rows, kernel, nodes.num_dst)
        )
