"""Groups edges, and reads them back out of an op for its gradient."""

import tensorflow as tf

from tf_sparse_ops._src.graph.specs import Edges
from tf_sparse_ops._src.library import raw_ops
from tf_sparse_ops._src.tensors import Size, as_shape


def group_edges(
    src_index: tf.Tensor, dst_index: tf.Tensor, num_src: Size, num_dst: Size
) -> list[tf.Tensor]:
    return list(raw_ops.tso_group_edges(src_index, dst_index, num_src, num_dst))


def edges_of(op: tf.Operation, first_input: int) -> Edges:
    src, *rest = op.inputs[first_input:]
    split, length = op.get_attr("Nsrc"), op.get_attr("Ndst")
    return Edges(src, rest[:split], rest[split], rest[split + 1 :][:length])


def in_degrees(edges: Edges, num_src: Size, num_dst: Size) -> tf.Tensor:
    nothing = tf.zeros(as_shape(num_src, 0))
    return raw_ops.tso_send_recv(nothing, num_dst, *edges, with_counts=True)[1]


tf.no_gradient("Tso>GroupEdges")
