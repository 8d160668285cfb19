"""GraphSAGE (Hamilton, Ying and Leskovec, 2017)."""

from __future__ import annotations

from typing import Any, Unpack

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.graph.graph import Graph
from tf_sparse_ops._src.graph.layers.convolution import Convolution
from tf_sparse_ops._src.graph.layers.nodes import Features, Nodes, dense, feature_widths
from tf_sparse_ops._src.graph.send_recv import send_along
from tf_sparse_ops._src.kernel_layer import serializable
from tf_sparse_ops._src.tensors import widen
from tf_sparse_ops._src.types import Activation, DenseOptions, TensorLike


@serializable
class SAGEConv(Convolution):
    """`aggregate(neighbours of x) kernel + x root_kernel + bias`.

    >>> x_src, x_dst = tf.ones([3, 5]), tf.ones([2, 7])
    >>> tso.layers.SAGEConv(16)((x_src, x_dst), tso.Graph([0, 2], [1, 1], 3, 2)).shape
    TensorShape([2, 16])

    Args:
        units: The width of the output.
        aggregator: `"sum"`, `"mean"`, or `"max"`, whose ties share the gradient.
        activation: As in `keras.layers.Dense`.
        use_bias: Likewise.
        **kwargs: Also `Dense`'s initializers, regularizers and constraints.

    Call arguments:
        x: `[nodes, F]`, dense or sparse, or `[B, nodes, F]`. Or a pair `(x_src, x_dst)`.
        src_index: `[E]`: where each edge starts. Or a `Graph`, in place of both lists.
        dst_index: `[E]`: where each edge ends.

    Returns:
        `[num_dst, units]`.
    """

    config_names = ("aggregator",)

    def __init__(
        self,
        units: int,
        aggregator: str = "mean",
        activation: Activation = None,
        use_bias: bool = True,
        **kwargs: Unpack[DenseOptions],
    ) -> None:
        super().__init__(units, activation, use_bias, **kwargs)
        self.aggregator = arguments.choice("aggregator", aggregator, ("sum", "mean", "max"))

    def build(self, x_shape: Any) -> None:
        src_width, dst_width = feature_widths(x_shape)
        self.kernel = self._add_kernel("kernel", (src_width, self.units))
        self.root_kernel = self._add_kernel("root_kernel", (dst_width, self.units))
        self.bias = self._add_bias()

    def call(
        self, x: Features, src_index: TensorLike | Graph, dst_index: TensorLike | None = None
    ) -> tf.Tensor:
        nodes = Nodes.of(x, src_index, dst_index).with_every_destination()

        def aggregate(rows: tf.Tensor) -> tf.Tensor:
            return send_along(nodes.edges, rows, self.aggregator, nodes.num_dst, ties="split")[0]

        # A sum or a mean commutes with the product, so the narrower side travels.
        is_wide = self.units < self.kernel.shape[0] or isinstance(nodes.src, tf.SparseTensor)
        if self.aggregator != "max" and is_wide:
            received = aggregate(self._project(nodes.src, self.kernel))
        else:
            gathered = aggregate(widen(tf.cast(dense(nodes.src), self.variable_dtype)))
            if not isinstance(nodes.dst, tf.SparseTensor):
                kernels = [self.kernel, self.root_kernel]
                return self._project_and_finish([gathered, nodes.dst], kernels)
            received = self._project(gathered, self.kernel)
        return self._finish(self._project(nodes.dst, self.root_kernel) + received)
