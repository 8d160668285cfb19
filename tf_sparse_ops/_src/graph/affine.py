"""A dense layer on the nodes of a graph, whose rows are many and short."""

import functools
import operator
from collections.abc import Sequence

import tensorflow as tf

from tf_sparse_ops._src import fast_paths, target
from tf_sparse_ops._src.graph.native import affine as native
from tf_sparse_ops._src.graph.send_ue_recv import send_ue_along
from tf_sparse_ops._src.graph.specs import Edges
from tf_sparse_ops._src.stock.checks import require
from tf_sparse_ops._src.tensors import num_rows, widen

# Larger kernels leave the cache, and need the blocking that TensorFlow's product has.
_MAX_KERNEL_SIZE = 2**15


def affine(
    x: Sequence[tf.Tensor],
    kernels: Sequence[tf.Tensor],
    bias: tf.Tensor | None = None,
    relu: bool = False,
) -> tf.Tensor:
    """`x[0] @ kernels[0] + x[1] @ kernels[1] + ... + bias`, with the sums in the widened type."""
    suits_kernel = (
        all(each.dtype == tf.float32 and each.shape.rank == 2 for each in x)
        and all(each.shape.is_fully_defined() for each in kernels)
        and [each.shape[1] for each in x] == [each.shape[0] for each in kernels]
        and sum(each.shape.num_elements() for each in kernels) <= _MAX_KERNEL_SIZE
        and target.current().stays_on_cpus
        and fast_paths.is_on("dense_kernel")
    )
    form = target.choose(native.affine, _stock) if suits_kernel else _stock
    return form(x, kernels, bias, relu)


def _stock(
    x: Sequence[tf.Tensor], kernels: Sequence[tf.Tensor], bias: tf.Tensor | None, relu: bool
) -> tf.Tensor:
    terms = [widen(tf.matmul(*factors)) for factors in zip(x, kernels, strict=True)]
    total = with_bias(functools.reduce(operator.add, terms), bias)
    return tf.nn.relu(total) if relu else total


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


def with_bias(rows: tf.Tensor, bias: tf.Tensor | None) -> tf.Tensor:
    """On a GPU, the gradient of `bias_add` would not be deterministic."""
    return rows if bias is None else rows + tf.cast(bias, rows.dtype)
