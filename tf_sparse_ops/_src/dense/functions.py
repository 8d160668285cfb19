"""A sum of products of many rows with small kernels."""

import functools
import operator
from collections.abc import Sequence

import tensorflow as tf

from tf_sparse_ops._src import fast_paths, target
from tf_sparse_ops._src.dense.native import affine as native
from tf_sparse_ops._src.dense.native import keyed
from tf_sparse_ops._src.tensors import widen

# Larger kernels leave the cache, and need the blocking that TensorFlow's product has.
_MAX_KERNEL_SIZE = 2**17


def affine(
    x: Sequence[tf.Tensor],
    kernels: Sequence[tf.Tensor],
    bias: tf.Tensor | None = None,
    relu: bool = False,
) -> tf.Tensor:
    """`x[0] @ kernels[0] + x[1] @ kernels[1] + ... + bias`, with the sums in the widened type."""
    form = native.affine if suits_kernel(x, kernels) else _stock
    return form(x, kernels, bias, relu)


def suits_kernel(x: Sequence[tf.Tensor], kernels: Sequence[tf.Tensor]) -> bool:
    """Whether `affine` would run our own op."""
    return (
        _are_for_our_ops(x)
        and all(each.shape.is_fully_defined() for each in kernels)
        and [each.shape[1] for each in x] == [each.shape[0] for each in kernels]
        and sum(each.shape.num_elements() for each in kernels) <= _MAX_KERNEL_SIZE
    )


def worthwhile_keys(x: Sequence[tf.Tensor]) -> list[keyed.Key]:
    """The keys for `keyed_affine`, if they cover half of the columns. It takes any kernel."""
    keys = keyed.keys_of(x) if _are_for_our_ops(x) and fast_paths.is_on("distinct_products") else []
    return keys if 2 * sum(key.width for key in keys) >= sum(each.shape[1] for each in x) else []


def _are_for_our_ops(x: Sequence[tf.Tensor]) -> bool:
    now = target.current()
    return (
        all(isinstance(each, tf.Tensor) for each in x)
        and all(each.dtype == tf.float32 and each.shape.rank == 2 for each in x)
        and now.has_kernels
        and now.stays_on_cpus
        and fast_paths.is_on("dense_kernel")
    )


def _stock(
    x: Sequence[tf.Tensor], kernels: Sequence[tf.Tensor], bias: tf.Tensor | None, relu: bool
) -> tf.Tensor:
    terms = [widen(tf.matmul(*factors)) for factors in zip(x, kernels, strict=True)]
    total = with_bias(functools.reduce(operator.add, terms), bias)
    return tf.nn.relu(total) if relu else total


def with_bias(rows: tf.Tensor, bias: tf.Tensor | None) -> tf.Tensor:
    """On a GPU, the gradient of `bias_add` would not be deterministic."""
    return rows if bias is None else rows + tf.cast(bias, rows.dtype)
