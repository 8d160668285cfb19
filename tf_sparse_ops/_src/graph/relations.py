"""Sums, over the types of edges, each node's mean message of that type."""

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.graph.native import relations as native
from tf_sparse_ops._src.graph.portable import relations as portable
from tf_sparse_ops._src.graph.portable.edges import checked_ends
from tf_sparse_ops._src.graph.send_ue_recv import send_ue_along
from tf_sparse_ops._src.graph.specs import Edges
from tf_sparse_ops._src.stock.checks import checked_index, with_shape
from tf_sparse_ops._src.target import choose
from tf_sparse_ops._src.tensors import Size, num_rows
from tf_sparse_ops._src.types import TensorLike


def relational_means(
    edges: Edges,
    edge_type: TensorLike,
    x: tf.Tensor | tf.SparseTensor,
    kernel: tf.Tensor,
    size: Size,
) -> tf.Tensor:
    """A message is its sender's row times `kernel[edge_type]`. `x` is `[nodes, ..., F]`."""
    types = arguments.as_indices("edge_type", edge_type)
    arguments.check_shape("edge_type", types, edges.dst_index.shape)
    src, dst = checked_ends(edges, num_rows(x), size)
    types = checked_index(
        "edge_type", with_shape("edge_type", types, [num_rows(src)]), kernel.shape[0]
    )
    if isinstance(x, tf.SparseTensor):
        return _of_sparse(src, dst, types, x, kernel, size)
    means = choose(native.relational_means, portable.relational_means)
    if x.shape.rank == 3:
        return means(src, dst, types, x, kernel, size)
    return tf.squeeze(means(src, dst, types, x[:, None], kernel, size), axis=1)


def _of_sparse(
    src: tf.Tensor,
    dst: tf.Tensor,
    types: tf.Tensor,
    x: tf.SparseTensor,
    kernel: tf.Tensor,
    size: Size,
) -> tf.Tensor:
    """Each stored value of a sender picks one row of the edge's matrix."""
    (count, features, units), x = kernel.shape, tf.sparse.reorder(x)
    rows, columns = tf.unstack(x.indices, 2, axis=1)
    entries = tf.ragged.range(tf.searchsorted(rows, src), tf.searchsorted(rows, src, "right"))
    edge_of, entries = entries.value_rowids(), entries.values
    picked = tf.gather(types, edge_of) * features + tf.gather(columns, entries)
    weights = tf.gather(portable.mean_factors(dst, types, count, kernel.dtype), edge_of)
    weights *= tf.gather(tf.cast(x.values, kernel.dtype), entries)
    terms = Edges(picked, [], tf.gather(dst, edge_of), [])
    return send_ue_along(terms, tf.reshape(kernel, [-1, units]), weights, "mul", out_size=size)
