"""Data for each edge, made of the data at its two ends."""

from __future__ import annotations

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.graph.edges import as_edges, takes_graph
from tf_sparse_ops._src.graph.native import messages as native
from tf_sparse_ops._src.graph.operands import nodes_and_nodes
from tf_sparse_ops._src.graph.portable import messages as portable
from tf_sparse_ops._src.graph.specs import MESSAGE_OPS, Edges, EdgesLike
from tf_sparse_ops._src.target import choose
from tf_sparse_ops._src.types import TensorLike

UV_OPS = (*MESSAGE_OPS, "dot")


@takes_graph
def send_uv(
    x: TensorLike,
    y: TensorLike,
    src_index: EdgesLike,
    dst_index: TensorLike | None = None,
    message_op: str = "add",
) -> tf.Tensor:
    """`x[src_index[e]] op y[dst_index[e]]` for each edge `e`.

    >>> x = [[1.0, 2.0], [3.0, 4.0]]
    >>> tso.send_uv(x, x, src_index=[0, 1], dst_index=[1, 1], message_op="dot").numpy().tolist()
    [[11.0], [25.0]]

    Args:
        x: `[num_src, ...]` floats, a row for each sending node.
        y: `[num_dst]`, or `[num_dst, ...]` with the rank of `x`. Axes after the first broadcast.
        src_index: `[E]`: each edge's row of `x`. Or a `Graph`, in place of both lists.
        dst_index: `[E]`: each edge's row of `y`.
        message_op: `"add"`, `"sub"`, `"mul"`, `"div"`, or `"dot"`, which sums the product over the
            last axis and keeps that with size 1.

    Returns:
        `[E, ...]`, a message for each edge.
    """
    return send_uv_along(as_edges(src_index, dst_index), x, y, message_op)


def send_uv_along(edges: Edges, x: TensorLike, y: TensorLike, message_op: str) -> tf.Tensor:
    message_op = arguments.choice("message_op", message_op, UV_OPS)
    x, dot = arguments.as_floats("x", x), message_op == "dot"
    at_src, at_dst, restore = nodes_and_nodes(x, y, dot=dot)
    send = choose(native.send_uv, portable.send_uv)
    return restore(send(edges, at_src, "mul" if dot else message_op, at_dst, x.dtype))
