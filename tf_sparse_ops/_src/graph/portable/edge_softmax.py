"""The softmax over each node's incoming edges."""

import math

import tensorflow as tf

from tf_sparse_ops._src.graph.portable.edges import checked_end
from tf_sparse_ops._src.limits import MAX_SIZE
from tf_sparse_ops._src.stock.checks import as_list, checked_index, checked_size, with_shape
from tf_sparse_ops._src.stock.segments import (
    as_matrix,
    extremes,
    first_equal,
    replace,
    sums,
    take,
    with_rows_like,
)
from tf_sparse_ops._src.tensors import Size, num_rows


def edge_softmax(
    scores: tf.Tensor, size: Size, dst_index: tf.Tensor, dst_groups: list[tf.Tensor]
) -> tuple[tf.Tensor, tf.Tensor]:
    """The softmax, and the log-sum-exp of each node's scores."""
    size = checked_size("out_size", size)
    dst = checked_end("dst_index", dst_index, dst_groups, size)
    dst = with_shape("dst_index", dst, [num_rows(scores)])
    rows = replace(as_matrix(scores), dst[:, None] < 0, -math.inf)
    shifts = extremes(rows, dst, size, "max")
    shifts = replace(shifts, shifts == -math.inf, 0)
    powers = tf.exp(rows - take(shifts, dst))
    totals = sums(powers, dst, size)
    # Where every edge is masked, 1 stands in for the total and keeps the gradients finite.
    masked = totals == 0
    totals = replace(totals, masked, 1)
    shares = powers * take(1 / totals, dst)
    log_sums = replace(shifts + tf.math.log(totals), masked, -math.inf)
    return with_rows_like(shares, scores), with_rows_like(log_sums, scores)


def counted_nodes(dst_index: tf.Tensor) -> tuple[tf.Tensor, Size]:
    """Renumbers them below a size that XLA can know, which the largest index is not."""
    dst = checked_index("dst_index", as_list("dst_index", dst_index), MAX_SIZE)
    return replace(first_equal(dst), dst < 0, -1), num_rows(dst)
