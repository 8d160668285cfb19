"""From the nodes of a batch of graphs to a row for each graph."""

from __future__ import annotations

from typing import Unpack

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.graph.send_recv import send_along
from tf_sparse_ops._src.graph.specs import REDUCE_OPS, Edges
from tf_sparse_ops._src.kernel_layer import KernelLayer, serializable
from tf_sparse_ops._src.stock.checks import require, require_each
from tf_sparse_ops._src.stock.segments import numbers
from tf_sparse_ops._src.tensors import num_rows
from tf_sparse_ops._src.types import LayerOptions, Shape, TensorLike


@serializable
class GraphPool(KernelLayer):
    """Reduces each graph's rows of `x` to one, where the graphs lie one after another.

    >>> x, sizes = tf.constant([[1.0], [3.0], [7.0]]), tf.constant([2, 0, 1])
    >>> tso.layers.GraphPool()(x, sizes).numpy().tolist()
    [[2.0], [0.0], [7.0]]

    Args:
        reduce_op: `"sum"`, `"mean"`, `"max"` or `"min"`. Ties share the gradient.
        **kwargs: The options of every Keras layer, such as `name`.

    Call arguments:
        x: `[nodes, ...]`.
        sizes: `[graphs]`: each graph's number of nodes, as `tso.data.batch_graphs` gives them.

    Returns:
        `[graphs, ...]`.
    """

    config_names = ("reduce_op",)

    def __init__(self, reduce_op: str = "mean", **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.reduce_op = arguments.choice("reduce_op", reduce_op, REDUCE_OPS)

    def call(self, x: TensorLike, sizes: TensorLike) -> tf.Tensor:
        x, sizes = (
            arguments.as_tensor("x", x),
            tf.cast(arguments.as_indices("sizes", sizes), tf.int64),
        )
        arguments.check_has_rows("x", x)
        arguments.check_rank("sizes", sizes, 1)
        rows, total = num_rows(x), tf.reduce_sum(sizes)
        message = "`sizes` adds up to {total} nodes, but `x` has {rows} rows"
        with (
            require_each(
                (sizes >= 0) & (sizes <= rows), "sizes", sizes, "is not in [0, {rows}]", rows=rows
            ),
            require(total == rows, message, total=total, rows=rows),
        ):
            graph_of = tf.searchsorted(tf.cumsum(sizes), numbers(rows), "right", tf.int64)
        edges = Edges(numbers(rows), [], graph_of, [])
        return send_along(edges, x, self.reduce_op, num_rows(sizes), ties="split")[0]

    def compute_output_shape(self, x_shape: Shape, sizes_shape: Shape) -> Shape:
        return (sizes_shape[0], *x_shape[1:])
