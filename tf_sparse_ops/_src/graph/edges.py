"""Checks and groups the edges that the graph functions are given."""

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.dispatch import choose
from tf_sparse_ops._src.graph.native import edges as native
from tf_sparse_ops._src.graph.portable import edges as portable
from tf_sparse_ops._src.graph.specs import Edges
from tf_sparse_ops._src.tensors import Size, num_rows
from tf_sparse_ops._src.types import TensorLike


def listed_edges(src_index: TensorLike, dst_index: TensorLike) -> Edges:
    src, dst = arguments.as_index_pair(("src_index", "dst_index"), src_index, dst_index)
    return Edges(src, [], dst, [])


def grouped(edges: Edges, num_src: Size, num_dst: Size) -> Edges:
    if edges.dst_groups:
        return edges
    group = choose(native.group_edges, portable.group_edges)
    return Edges.of_graph(group(edges.src_index, edges.dst_index, num_src, num_dst))


def num_receivers(edges: Edges, out_size: TensorLike | None, x: tf.Tensor | None = None) -> Size:
    """`out_size`, or else what a `Graph` knows, or else the rows of `x`."""
    if out_size is not None:
        return arguments.as_size("out_size", out_size)
    return num_rows(edges.dst_groups[0]) - 1 if edges.dst_groups else num_rows(x)
