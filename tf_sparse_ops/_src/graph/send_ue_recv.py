"""Message passing with data on the edges."""

from __future__ import annotations

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.graph.edges import as_edges, num_receivers, takes_graph
from tf_sparse_ops._src.graph.native import messages as native
from tf_sparse_ops._src.graph.operands import nodes_and_edges
from tf_sparse_ops._src.graph.portable import messages as portable
from tf_sparse_ops._src.graph.send_recv import checked_reduction
from tf_sparse_ops._src.graph.specs import MESSAGE_OPS, Edges, EdgesLike
from tf_sparse_ops._src.target import choose
from tf_sparse_ops._src.types import TensorLike


@takes_graph
def send_ue_recv(
    x: TensorLike,
    y: TensorLike,
    src_index: EdgesLike,
    dst_index: TensorLike | None = None,
    message_op: str = "add",
    reduce_op: str = "sum",
    out_size: TensorLike | None = None,
    *,
    ties: str = "all",
) -> tf.Tensor:
    """`send_u_recv` of the messages `x[src_index[e]] op y[e]`, which are never stored.

    >>> tso.send_ue_recv([[1.0, 2.0]], [10.0, 0.5], [0, 0], [0, 0], "mul").numpy().tolist()
    [[10.5, 21.0]]

    Args:
        x: `[num_src, ...]` floats, a row for each sending node.
        y: `[E]`, or `[E, ...]` with the rank of `x`. Axes after the first broadcast.
        src_index: `[E]`: each edge's row of `x`. Or a `Graph`, in place of both lists.
        dst_index: `[E]`: each edge's row of the result.
        message_op: `"add"`, `"sub"`, `"mul"` or `"div"`.
        reduce_op: `"sum"`, `"mean"`, `"max"` or `"min"`.
        out_size: The number of rows in the result, by default a `Graph`'s, or else `len(x)`.
        ties: In max and min, whether `"all"` edges that equal the result take the full gradient,
            or `"split"` it equally.

    Returns:
        `[out_size, ...]`, where a row has the shape of a message.
    """
    edges = as_edges(src_index, dst_index)
    return send_ue_along(edges, x, y, message_op, reduce_op, out_size, ties)


def send_ue_along(
    edges: Edges,
    x: TensorLike,
    y: TensorLike,
    message_op: str,
    reduce_op: str = "sum",
    out_size: TensorLike | None = None,
    ties: str = "all",
) -> tf.Tensor:
    message_op = arguments.choice("message_op", message_op, MESSAGE_OPS)
    reduce_op, split_ties = checked_reduction(reduce_op, ties)
    x, y, restore = nodes_and_edges(x, y)
    if not y.shape[:1].is_compatible_with(edges.dst_index.shape):
        raise ValueError(
            f"`y` must have a row for each of the {edges.dst_index.shape[0]} edges, "
            f"but has {y.shape[0]}"
        )
    size = num_receivers(edges, out_size, x)
    send = choose(native.send_ue_recv, portable.send_ue_recv)
    return restore(send(edges, x, message_op, y, size, reduce_op, split_ties))
