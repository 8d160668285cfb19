"""The step of cc/core/rowwise_adagrad.h."""

import tensorflow as tf

from tf_sparse_ops._src.cast.portable import round_by_chance
from tf_sparse_ops._src.optim.portable.touched_rows import TouchedRows
from tf_sparse_ops._src.stock.checks import require
from tf_sparse_ops._src.stock.philox import words_at
from tf_sparse_ops._src.stock.segments import numbers
from tf_sparse_ops._src.tensors import widen


def sparse_apply_rowwise_adagrad(
    var: tf.Variable,
    accum: tf.Variable,
    grad: tf.Tensor,
    indices: tf.Tensor,
    lr: tf.Tensor,
    epsilon: float,
    key: tf.Tensor,
    counter: tf.Tensor,
) -> None:
    with require(lr > 0, "`lr` = {lr} must be > 0", lr=lr):
        rows = TouchedRows.of(var, grad, indices, lr > 0)
    dtype = rows.grad.dtype
    squares = tf.reduce_mean(tf.square(rows.grad), axis=1, keepdims=True)
    totals = tf.cast(tf.cast(rows.read(accum), dtype) + squares, accum.dtype)
    scales = tf.math.divide_no_nan(tf.cast(lr, dtype), tf.sqrt(tf.cast(totals, dtype)) + epsilon)
    moved = widen(rows.read(var)) - scales * rows.grad
    if var.dtype != dtype:
        width = tf.shape(moved, tf.int64)[1]
        positions = rows.indices[:, None] * width + numbers(width)
        moved = round_by_chance(moved, words_at(positions, key, counter[1]), var.dtype)
    rows.write(accum, totals)
    rows.write(var, moved)
