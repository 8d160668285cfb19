"""`RGCNConv`'s sums, from every node's product with every relation's matrix."""

import tensorflow as tf

from tf_sparse_ops._src.stock.segments import counts, first_equal, replace, sums, take
from tf_sparse_ops._src.tensors import Size, num_rows


def relational_means(
    src: tf.Tensor, dst: tf.Tensor, types: tf.Tensor, x: tf.Tensor, kernel: tf.Tensor, size: Size
) -> tf.Tensor:
    """From `x [num_src, signals, F]` to `[size, signals, units]`."""
    count, _, units = kernel.shape
    products = tf.einsum("nsf,rfu->nrsu", x, kernel)
    products = tf.reshape(products, [num_rows(x) * count, tf.shape(x, tf.int64)[1], units])
    messages = take(products, replace(src * count + types, (src < 0) | (types < 0), -1))
    return sums(messages * mean_factors(dst, types, count, x.dtype)[:, None, None], dst, size)


def mean_factors(dst: tf.Tensor, types: tf.Tensor, count: int, dtype: tf.DType) -> tf.Tensor:
    """One over the number of edges that share each edge's destination and type."""
    first = first_equal(replace(dst * count + types, (dst < 0) | (types < 0), -1))
    return 1 / tf.cast(tf.gather(counts(first, num_rows(first)), first), dtype)
