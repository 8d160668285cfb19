"""Message passing along the edges of a graph."""

from __future__ import annotations

from typing import Literal, NamedTuple, overload

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.graph.edges import as_edges, num_receivers, takes_graph
from tf_sparse_ops._src.graph.native import send_recv as native
from tf_sparse_ops._src.graph.portable import messages as portable
from tf_sparse_ops._src.graph.specs import REDUCE_OPS, TIES, Edges, EdgesLike
from tf_sparse_ops._src.target import choose
from tf_sparse_ops._src.types import TensorLike


class SendRecvDetails(NamedTuple):
    """What `send_u_recv` knows besides its output.

    >>> _, details = tso.send_u_recv([1.0, 2.0], [0, 1], [1, 1], return_details=True)
    >>> details.dst_count.numpy().tolist()
    [0, 2]

    Attributes:
        dst_count: int32 `[out_size]`: how many edges end at each node.
    """

    dst_count: tf.Tensor


@overload
def send_u_recv(
    x: TensorLike,
    src_index: EdgesLike,
    dst_index: TensorLike | None = None,
    reduce_op: str = ...,
    out_size: TensorLike | None = ...,
    *,
    ties: str = ...,
    return_details: Literal[False] = ...,
) -> tf.Tensor: ...
@overload
def send_u_recv(
    x: TensorLike,
    src_index: EdgesLike,
    dst_index: TensorLike | None = None,
    reduce_op: str = ...,
    out_size: TensorLike | None = ...,
    *,
    ties: str = ...,
    return_details: Literal[True],
) -> tuple[tf.Tensor, SendRecvDetails]: ...
@takes_graph
def send_u_recv(
    x: TensorLike,
    src_index: EdgesLike,
    dst_index: TensorLike | None = None,
    reduce_op: str = "sum",
    out_size: TensorLike | None = None,
    *,
    ties: str = "all",
    return_details: bool = False,
) -> tf.Tensor | tuple[tf.Tensor, SendRecvDetails]:
    """Sends `x[src_index[e]]` along each edge `e`, and reduces what arrives at `dst_index[e]`.

    A node that receives nothing gets 0.

    >>> tso.send_u_recv([1.0, 2.0, 4.0], src_index=[0, 2, 1], dst_index=[1, 1, 0]).numpy()
    array([2., 5., 0.], dtype=float32)

    Args:
        x: `[num_src, ...]`, a row for each sending node: floats, int32 or int64.
        src_index: `[E]`: each edge's row of `x`. Or a `Graph`, in place of both lists.
        dst_index: `[E]`: each edge's row of the result.
        reduce_op: `"sum"`, `"mean"`, `"max"` or `"min"`.
        out_size: The number of rows in the result, by default a `Graph`'s, or else `len(x)`.
        ties: In max and min, whether `"all"` edges that equal the result take the full gradient,
            or `"split"` it equally.
        return_details: Whether to return a `SendRecvDetails` too.

    Returns:
        `[out_size, ...]` in the type of `x`, or that and the details.
    """
    edges = as_edges(src_index, dst_index)
    output, dst_count = send_along(edges, x, reduce_op, out_size, ties, bool(return_details))
    return (output, SendRecvDetails(dst_count)) if return_details else output


@takes_graph
def graph_send_recv(
    x: TensorLike,
    src_index: EdgesLike,
    dst_index: TensorLike | None = None,
    pool_type: str = "sum",
    out_size: TensorLike | None = None,
) -> tf.Tensor:
    """`send_u_recv`, under the name that it had in earlier versions of Paddle.

    >>> tso.graph_send_recv([1.0, 3.0], [0, 1], [0, 0], pool_type="mean").numpy().tolist()
    [2.0, 0.0]

    Args:
        x: `[num_src, ...]`, a row for each sending node: floats, int32 or int64.
        src_index: `[E]`: each edge's row of `x`. Or a `Graph`, in place of both lists.
        dst_index: `[E]`: each edge's row of the result.
        pool_type: `"sum"`, `"mean"`, `"max"` or `"min"`.
        out_size: The number of rows in the result, by default a `Graph`'s, or else `len(x)`.

    Returns:
        `[out_size, ...]` in the type of `x`.
    """
    reduce_op = arguments.choice("pool_type", pool_type, REDUCE_OPS)
    return send_u_recv(x, src_index, dst_index, reduce_op, out_size)


def send_along(
    edges: Edges,
    x: TensorLike,
    reduce_op: str = "sum",
    out_size: TensorLike | None = None,
    ties: str = "all",
    with_counts: bool = False,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The output and, if asked for, `dst_count`."""
    reduce_op, split_ties = checked_reduction(reduce_op, ties)
    x = arguments.as_tensor("x", x)
    arguments.check_dtype("x", x.dtype, arguments.FLOAT_TYPES + arguments.INDEX_TYPES)
    arguments.check_has_rows("x", x)
    size = num_receivers(edges, out_size, x)
    send = choose(native.send_recv, portable.send_recv)
    return send(edges, x, size, reduce_op, split_ties, with_counts)


def checked_reduction(reduce_op: str, ties: str) -> tuple[str, bool]:
    """`reduce_op`, and whether it has ties to split."""
    reduce_op = arguments.choice("reduce_op", reduce_op, REDUCE_OPS)
    split = arguments.choice("ties", ties, TIES) == "split"
    return reduce_op, split and reduce_op in ("max", "min")
