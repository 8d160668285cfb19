"""Brings dense, ragged and sparse bags of ids into the one form that the kernels take."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_sparse_ops._src import arguments, target
from tf_sparse_ops._src.row_sums import summed_rows
from tf_sparse_ops._src.stock.checks import literal, require, require_each
from tf_sparse_ops._src.tables.native import sparse_ids as native
from tf_sparse_ops._src.tables.portable import sparse_ids as portable
from tf_sparse_ops._src.tables.specs import Lookup
from tf_sparse_ops._src.target import choose
from tf_sparse_ops._src.tensors import ensure_shape, num_rows
from tf_sparse_ops._src.types import BagsLike, TensorLike


class Bags(NamedTuple):
    """Without `offsets`, the bags are the last axis of `ids`."""

    ids: tf.Tensor
    offsets: tf.Tensor | None
    weights: tf.Tensor | None
    restore: Callable[[tf.Tensor], tf.Tensor | tf.RaggedTensor] = lambda output: output
    """Gives the kernel's output the layout that the caller's ids had."""

    def lookup(
        self, padding_id: TensorLike | None, combiner: str, *, dim: int, hash: str, seed: int
    ) -> Lookup:
        padding = [] if padding_id is None else [as_padding(padding_id)]
        offsets, weights = (
            [] if given is None else [given] for given in (self.offsets, self.weights)
        )
        return Lookup(self.ids, padding, offsets, weights, combiner, dim, hash, seed)


def as_ids(name: str, value: TensorLike) -> tf.Tensor:
    ids = arguments.as_indices(name, value, labels=True)
    return tf.strings.to_hash_bucket_fast(ids, 2**63 - 1) if ids.dtype == tf.string else ids


def as_padding(padding_id: TensorLike) -> tf.Tensor:
    if isinstance(padding_id, int):
        padding_id = arguments.hashed_id("padding_id", padding_id)
    padding = tf.cast(as_ids("padding_id", padding_id), tf.int64)
    arguments.check_rank("padding_id", padding, 0)
    return padding


def as_bags(
    ids: BagsLike,
    offsets: TensorLike | None,
    weights: BagsLike | None,
    combiner: str,
    table_dtype: tf.DType,
    *,
    strings: bool = True,
) -> Bags:
    check_weights_suit(ids, weights, combiner)
    if offsets is not None and _form(ids) != "dense":
        raise ValueError(
            f"`offsets` cannot be used with {_form(ids)} `ids`, which has its own bags"
        )

    if isinstance(ids, tf.RaggedTensor):
        bags = _from_ragged(ids, weights, combiner)
    elif isinstance(ids, tf.SparseTensor):
        bags = from_sparse(ids, weights, combiner)
    else:
        bags = Bags(ids, offsets, weights)

    ids = as_ids("ids", bags.ids) if strings else arguments.as_indices("ids", bags.ids)
    offsets, weights = bags.offsets, bags.weights
    if offsets is not None:
        offsets = arguments.as_indices("offsets", offsets)
        arguments.check_rank("offsets", offsets, 1)
        arguments.check_rank("ids", ids, 1)
    elif combiner != "single":
        arguments.check_has_rows("ids", ids)
    if weights is not None:
        weights = as_weights(weights, ids, table_dtype)
    return Bags(ids, offsets, weights, bags.restore)


def check_weights_suit(ids: BagsLike, weights: BagsLike | None, combiner: str) -> None:
    if weights is not None and combiner == "max":
        raise ValueError('`per_id_weights` cannot be used with combiner "max"')
    if weights is not None and _form(weights) != _form(ids):
        raise TypeError(
            f"`per_id_weights` must be {_form(ids)} like `ids`, but is {_form(weights)}"
        )


def as_weights(weights: TensorLike, ids: tf.Tensor, table_dtype: tf.DType) -> tf.Tensor:
    dtype = tf.float64 if table_dtype == tf.float64 else tf.float32
    given = arguments.as_tensor("per_id_weights", weights, dtype)
    arguments.check_dtype("per_id_weights", given.dtype, arguments.FLOAT_TYPES)
    arguments.check_shape("per_id_weights", given, ids.shape)
    return tf.cast(given, dtype)


def _form(value: BagsLike) -> str:
    if isinstance(value, tf.RaggedTensor):
        return "ragged"
    return "sparse" if isinstance(value, tf.SparseTensor) else "dense"


def flat_weights(ids: tf.RaggedTensor, weights: tf.RaggedTensor, where: str = "") -> tf.Tensor:
    """Here and below, `where` ends the message of a check that the graph makes."""
    if weights.ragged_rank != ids.ragged_rank:
        raise ValueError(
            f"`per_id_weights` must have the ragged rank of `ids`, {ids.ragged_rank}, "
            f"but has {weights.ragged_rank}"
        )
    values = weights.flat_values
    for pair in zip(ids.nested_row_splits, weights.nested_row_splits, strict=True):
        values = _in_same_layout(values, "row_splits", *pair, where=where)
    return values


def checked_splits(name: str, splits: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Checks both ends, which a lookup does not see. A request's splits come unchecked."""
    message = f"`{literal(name)}.row_splits` must run from 0 to {{size}}, but is {{splits}}"
    size = num_rows(values)
    if tf.executing_eagerly():  # Ops would cost more than the lookup.
        known = np.asarray(splits)
        with require(known[0] == 0 and known[-1] == size, message, size=size, splits=known):
            return splits
    made_for = target.current()
    # A training step on a GPU meets no request, and the check would make it wait for the host.
    if made_for.has_kernels and not (made_for.is_saved or made_for.stays_on_cpus):
        return splits
    fit = (splits[0] == 0) & (tf.cast(splits[-1], tf.int64) == size)
    with require(fit, message, size=size, splits=splits):
        return tf.identity(splits)


def _from_ragged(ids: tf.RaggedTensor, weights: tf.RaggedTensor | None, combiner: str) -> Bags:
    *outer_splits, bag_splits = ids.nested_row_splits
    if weights is not None:
        weights = flat_weights(ids, weights)
    if combiner == "single" or ids.flat_values.shape.rank not in (None, 1):
        return Bags(ids.flat_values, None, weights, ids.with_flat_values)
    bag_splits = checked_splits("ids", bag_splits, ids.flat_values)
    # Eagerly, `[:-1]` costs more than the lookup.
    offsets = tf.raw_ops.StridedSlice(input=bag_splits, begin=[0], end=[-1], strides=[1])
    if not outer_splits:
        return Bags(ids.flat_values, offsets, weights)
    return Bags(
        ids.flat_values,
        offsets,
        weights,
        lambda output: tf.RaggedTensor.from_nested_row_splits(output, outer_splits, validate=False),
    )


def from_sparse(
    ids: tf.SparseTensor, weights: tf.SparseTensor | None, combiner: str, where: str = ""
) -> Bags:
    arguments.check_rank("ids", ids, 2)
    shape = ids.dense_shape
    inside = tf.logical_and(tf.greater_equal(ids.indices, 0), tf.less(ids.indices, shape))
    with require_each(
        inside, "ids.indices", ids.indices, "is outside {shape}" + literal(where), shape=shape
    ):
        indices, values = in_row_order(ids)
    if weights is not None:
        weights_indices, weights = in_row_order(weights)
        weights = _in_same_layout(weights, "indices", indices, weights_indices, where=where)
    rows, (height, width) = indices[:, 0], tf.unstack(shape, 2)

    if combiner == "single":

        def spread(output: tf.Tensor) -> tf.Tensor:
            cells = rows * width + indices[:, 1]
            flat = summed_rows(output, tf.range(tf.size(cells, tf.int64)), cells, height * width)
            dense = tf.reshape(flat, tf.concat([shape, tf.shape(output, tf.int64)[1:]], axis=0))
            return ensure_shape(dense, ids.shape.with_rank(2).concatenate(output.shape[1:]))

        return Bags(values, None, weights, spread)
    offsets = choose(native.row_starts, portable.row_starts)(rows, height)
    offsets.set_shape(ids.shape[:1])
    return Bags(values, offsets, weights)


def in_row_order(sparse: tf.SparseTensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The indices and the values."""
    return choose(native.in_row_order, portable.in_row_order)(sparse)


def _in_same_layout(
    weights: tf.Tensor, part: str, of_ids: tf.Tensor, of_weights: tf.Tensor, *, where: str
) -> tf.Tensor:
    if of_ids is of_weights:
        return weights
    equal = tf.raw_ops.Equal(
        x=of_ids, y=tf.cast(of_weights, of_ids.dtype), incompatible_shape_error=False
    )
    check = tf.debugging.Assert(
        tf.reduce_all(equal) & (tf.size(of_ids) == tf.size(of_weights)),
        [f"`per_id_weights` must have the {part} of `ids`{where},", of_ids, "but has", of_weights],
        summarize=20,
    )
    with tf.control_dependencies([check]):
        return tf.identity(weights)
