"""Checks edges, and groups them for a `Graph`."""

from collections.abc import Sequence

import tensorflow as tf

from tf_sparse_ops._src.graph.specs import Edges
from tf_sparse_ops._src.stock.checks import (
    as_list,
    checked_index,
    checked_size,
    require,
    with_shape,
)
from tf_sparse_ops._src.stock.segments import counts, replace
from tf_sparse_ops._src.tensors import Size, num_rows

Groups = Sequence[tf.Tensor]


def checked_end(name: str, index: tf.Tensor, groups: Groups, nodes: Size) -> tf.Tensor:
    """The portable forms need no groups, but a `Graph` must still have that many nodes."""
    grouped = num_rows(groups[0]) - 1 if groups else nodes
    message = (
        f"the graph's `{name}` chooses among {{nodes}} nodes, "
        "but the data for them has {rows} rows"
    )
    with require(not groups or grouped == nodes, message, nodes=grouped, rows=nodes):
        return checked_index(name, as_list(name, index), nodes)


def checked_ends(edges: Edges, num_src: Size, num_dst: Size) -> tuple[tf.Tensor, tf.Tensor]:
    """Both ends are -1 where either is bad."""
    src = checked_end("src_index", *edges[:2], num_src)
    dst = checked_end("dst_index", *edges[2:], num_dst)
    dst = with_shape("dst_index", dst, [num_rows(src)])
    return replace(src, dst < 0, -1), replace(dst, src < 0, -1)


def group_edges(
    src_index: tf.Tensor, dst_index: tf.Tensor, num_src: Size, num_dst: Size
) -> list[tf.Tensor]:
    num_src, num_dst = checked_size("num_src", num_src), checked_size("num_dst", num_dst)
    src, dst = checked_ends(Edges(src_index, [], dst_index, []), num_src, num_dst)
    arrays = []
    for end, other_end, nodes in ((src, dst, num_src), (dst, src, num_dst)):
        order = tf.argsort(tf.where(end >= 0, end, nodes), stable=True)
        starts = tf.pad(tf.cumsum(counts(end, nodes)), [[1, 0]])
        arrays += [end, starts, order, tf.gather(other_end, order)]
    return [tf.cast(array, tf.uint32) for array in arrays]
