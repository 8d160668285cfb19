"""Data for each edge, made of the data at its two ends."""

import tensorflow as tf

from tf_sparse_ops import _arguments as arguments
from tf_sparse_ops._arguments import TensorLike
from tf_sparse_ops._forms import is_portable
from tf_sparse_ops.ops.edges import Edges
from tf_sparse_ops.ops.messages import MESSAGE_OPS, Messages
from tf_sparse_ops.ops.operands import nodes_and_nodes
from tf_sparse_ops.portable_ops import messages as portable

UV_OPS = (*MESSAGE_OPS, "dot")


def send_uv(
    x: TensorLike,
    y: TensorLike,
    src_index: TensorLike,
    dst_index: TensorLike,
    message_op: str = "add",
) -> tf.Tensor:
    """`x[src_index[e]] op y[dst_index[e]]` for each edge `e`.

    >>> x = [[1.0, 2.0], [3.0, 4.0]]
    >>> tso.send_uv(x, x, src_index=[0, 1], dst_index=[1, 1], message_op="dot").numpy().tolist()
    [[11.0], [25.0]]

    Args:
        x: One row of floats for each sending node.
        y: One row for each receiving node, of rank 1 or the rank of `x`. Axes after the first
            broadcast.
        src_index: Each edge's row of `x`.
        dst_index: Each edge's row of `y`.
        message_op: `"add"`, `"sub"`, `"mul"`, `"div"`, or `"dot"`, which sums the product over the
            last axis and keeps that with size 1.
    """
    return send_uv_along(Edges.of_lists(src_index, dst_index), x, y, message_op)


def send_uv_along(edges: Edges, x: TensorLike, y: TensorLike, message_op: str) -> tf.Tensor:
    message_op = arguments.choice("message_op", message_op, UV_OPS)
    x, dot = arguments.as_floats("x", x), message_op == "dot"
    at_src, at_dst, restore = nodes_and_nodes(x, y, dot=dot)
    operands = at_src, "mul" if dot else message_op, at_dst, x.dtype
    if is_portable():
        return restore(portable.send_uv(edges, *operands))
    return restore(Messages(edges).per_edge(*operands))
