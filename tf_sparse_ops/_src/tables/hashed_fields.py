"""Many categorical features as the bags of one hashed lookup."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.stock.hashing import seed_key
from tf_sparse_ops._src.stock.words import GOLDEN_RATIO
from tf_sparse_ops._src.tables.bags import as_bags, as_ids, as_padding, checked_splits
from tf_sparse_ops._src.tables.hashed_bag import as_int64, hashed_embedding_bag
from tf_sparse_ops._src.types import TableLike, TensorLike


def hashed_fields(
    pool: TableLike,
    ids: Any,
    *,
    dim: int,
    combiner: str,
    padding_id: TensorLike | None,
    seed: int,
    field_seeds: Sequence[int] | None,
) -> tf.Tensor:
    """`[B, F, dim]`, where field `f` is `hashed_embedding_bag` with `seed + field_seeds[f]`.

    `field_seeds` counts from 0 by default. A dict is taken in its own order.
    """
    if isinstance(ids, tf.RaggedTensor | tf.SparseTensor):
        raise TypeError("ragged or sparse `ids` are one feature, so put them in a list or dict")
    if not isinstance(ids, Mapping | Sequence):
        ids = tf.cast(as_ids("ids", ids), tf.int64)
        if ids.shape.rank != 2 or ids.shape[1] is None:
            raise ValueError(
                f"`ids` must have shape [B, F] with F known, or be a list or dict of features, "
                f"but has shape {ids.shape}"
            )
        shifts = tf.constant(_id_shifts(seed, field_seeds, ids.shape[1]), tf.int64)
        shifted, padding = _keeping_padding(ids + shifts, lambda: ids, padding_id)
        return hashed_embedding_bag(
            pool, shifted[..., None], dim=dim, padding_id=padding, seed=seed
        )

    names = list(ids) if isinstance(ids, Mapping) else range(len(ids))
    if not names:
        raise ValueError("`ids` must hold at least one feature")
    fields = [_as_ragged(f"ids[{name!r}]", ids[name], combiner) for name in names]
    batch = fields[0].nrows()
    for name, field in zip(names[1:], fields[1:], strict=True):
        message = f"`ids[{name!r}]` must have as many rows as the first feature,"
        tf.debugging.Assert(field.nrows() == batch, [message, batch, "but has", field.nrows()])
    shifts = _id_shifts(seed, field_seeds, len(fields))
    shifted, padding = _keeping_padding(
        tf.concat([field.values + shift for field, shift in zip(fields, shifts, strict=True)], 0),
        lambda: tf.concat([field.values for field in fields], axis=0),
        padding_id,
    )
    output = hashed_embedding_bag(
        pool,
        shifted,
        tf.cumsum(tf.concat([field.row_lengths() for field in fields], axis=0), exclusive=True),
        dim=dim,
        combiner="sum" if combiner == "single" else combiner,
        padding_id=padding,
        seed=seed,
    )
    output = tf.transpose(tf.reshape(output, tf.stack([len(fields), batch, dim])), [1, 0, 2])
    return tf.ensure_shape(output, [fields[0].shape[0], len(fields), dim])


def _id_shifts(seed: int, field_seeds: Sequence[int] | None, count: int) -> list[int]:
    """What to add to each field's ids so that their hash under `seed` is that under its own seed.

    The hash starts from `id * GOLDEN_RATIO + seed_key(seed)`, and an odd factor is invertible.
    """
    if field_seeds is not None and len(field_seeds) != count:
        raise ValueError(f"`fields` has {len(field_seeds)} names, but `ids` has {count} features")
    inverse = pow(GOLDEN_RATIO, -1, 2**64)
    return [
        as_int64((seed_key((seed + own) % 2**64) - seed_key(seed)) * inverse)
        for own in field_seeds or range(count)
    ]


def _keeping_padding(
    shifted: tf.Tensor, unshifted: Callable[[], tf.Tensor], padding_id: TensorLike | None
) -> tuple[tf.Tensor, tf.Tensor | None]:
    """The ids and a padding id to look them up with. A shifted id might equal the caller's."""
    if padding_id is None:
        return shifted, None
    # Of the numbers from 0 to the count of ids, at least one is no id.
    candidates = tf.size(shifted, tf.int64) + 1
    taken = tf.where((shifted >= 0) & (shifted < candidates), shifted, -1)
    unused = tf.argmin(tf.math.unsorted_segment_sum(tf.ones_like(taken), taken, candidates))
    return tf.where(unshifted() == as_padding(padding_id), unused, shifted), unused


def _as_ragged(name: str, feature: Any, combiner: str) -> tf.RaggedTensor:
    """A feature's bags of int64 ids."""
    if isinstance(feature, tf.SparseTensor):
        bags = as_bags(feature, None, None, "sum", tf.float32)
        feature = tf.RaggedTensor.from_row_starts(bags.ids, bags.offsets, validate=False)
    elif isinstance(feature, tf.RaggedTensor):
        arguments.check_rank(name, feature, 2)
        splits = checked_splits(name, feature.row_splits, feature.values)
        feature = tf.RaggedTensor.from_row_splits(feature.values, splits, validate=False)
    else:
        feature = as_ids(name, feature)
        if feature.shape.rank is None:
            shape = tf.concat([tf.shape(feature), [1]], axis=0)
            feature = tf.reshape(feature, [shape[0], shape[1]])
        feature = feature[:, None] if feature.shape.rank == 1 else feature
        arguments.check_rank(name, feature, 2)
        feature = tf.RaggedTensor.from_tensor(feature)
    feature = feature.with_values(
        tf.cast(as_ids(name, feature.values), tf.int64)
    ).with_row_splits_dtype(tf.int64)
    if combiner == "single":
        message = f'combiner "single" needs exactly one id in each bag of `{name}`'
        tf.debugging.Assert(tf.reduce_all(feature.row_lengths() == 1), [message])
    return feature
