"""The product of sparse features with a kernel."""

import tensorflow as tf

from tf_sparse_ops._src import target
from tf_sparse_ops._src.graph.send_ue_recv import send_ue_along
from tf_sparse_ops._src.graph.specs import Edges
from tf_sparse_ops._src.stock.checks import require
from tf_sparse_ops._src.tensors import num_rows


def sparse_product(x: tf.SparseTensor, kernel: tf.Tensor) -> tf.Tensor:
    product = target.choose(_as_messages, tf.sparse.sparse_dense_matmul)
    return product(tf.cast(x, kernel.dtype), kernel)


def _as_messages(x: tf.SparseTensor, kernel: tf.Tensor) -> tf.Tensor:
    """Each value sends a row of the kernel. On a GPU, the stock product would sum in any order."""
    width, wanted = x.shape[1] or x.dense_shape[1], kernel.shape[0]
    message = f"`x` must have {wanted} columns, but has {{width}}"
    with require(width == wanted, message, width=width):
        edges = Edges(x.indices[:, 1], [], x.indices[:, 0], [])
    return send_ue_along(edges, kernel, x.values, "mul", out_size=num_rows(x))
