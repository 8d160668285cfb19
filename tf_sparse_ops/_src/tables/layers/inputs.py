"""Brings the inputs of a collection into the form that its ops take."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tf_sparse_ops._src import arguments, target
from tf_sparse_ops._src.tables import bags
from tf_sparse_ops._src.tables.config import Feature, Table
from tf_sparse_ops._src.tables.specs import FeatureIds
from tf_sparse_ops._src.types import BagsLike


class Input(NamedTuple):
    feature: FeatureIds
    restore: Callable[[tf.Tensor], tf.Tensor | tf.RaggedTensor] | None
    """For ragged or sparse ids with a vector each, gives a result the layout that they had."""


def by_key(features: Mapping[str, Feature], inputs: Any, *, has_maps: bool) -> Any:
    """One tensor for all features has an entry in each column, in the order of the features."""
    if not isinstance(inputs, tf.Tensor):
        return inputs
    keys = _keys_for_columns(features, inputs.shape)
    if has_maps or target.current().stays_on_cpus or target.current().is_saved:
        return dict(zip(keys, tf.unstack(inputs, len(keys), axis=1), strict=True))
    # TensorFlow unstacks int64 on the host, and would then copy each column to the GPU by itself.
    columns = tf.transpose(inputs)
    return {key: columns[place] for place, key in enumerate(keys)}


def _keys_for_columns(features: Mapping[str, Feature], shape: tf.TensorShape) -> list[str]:
    keys = list(dict.fromkeys(key_of(name, f) for name, f in features.items()))
    if shape.rank not in (2, 3) or shape[1] not in (None, len(keys)):
        raise ValueError(
            f"`inputs` must be a dict, or [B, {len(keys)}] or [B, {len(keys)}, L] with a column "
            f"for each of {keys}, but has shape {shape}"
        )
    return keys


def present(
    features: Mapping[str, Feature], inputs: Any, weights: Any, concat: bool
) -> dict[str, Feature]:
    """The features that have an entry."""
    for name, given in ("inputs", inputs), ("per_id_weights", weights):
        if not isinstance(given, Mapping):
            raise TypeError(f"`{name}` must be a dict, but is {type(given).__name__}")
    if strays := [name for name in weights if name not in features]:
        raise ValueError(f"`per_id_weights` has {strays}, but the features are {[*features]}")
    found = {name: f for name, f in features.items() if inputs.get(key_of(name, f)) is not None}
    if not found or (concat and len(found) < len(features)):
        missing = [key_of(name, f) for name, f in features.items() if name not in found]
        why = "`concat=True` needs every feature" if found else "No feature has an entry"
        raise ValueError(f"{why}: `inputs` lacks {missing}. It has {[*inputs]}.")
    return found


def key_of(name: str, feature: Feature) -> str:
    return name if feature.input is None else feature.input


def has_vector_per_id(feature: Feature) -> bool:
    return feature.combiner == "single" and feature.max_length is None


def refuse_uneven_concat(name: str) -> None:
    raise ValueError(
        f"feature {name!r} is ragged or sparse and not pooled, so `concat` needs its `max_length`"
    )


def read(
    name: str,
    feature: Feature,
    table: Table,
    dtype: tf.DType,
    place: int,
    ids: BagsLike,
    weights: BagsLike | None,
) -> Input:
    """`dtype` is that of the table's rows, and `place` its place among the tables of the call."""
    where, splits, restore = f", in feature '{name}'", None, None
    with _ending_errors(where):
        bags.check_weights_suit(ids, weights, feature.combiner)
        if isinstance(ids, tf.RaggedTensor):
            arguments.check_rank("ids", ids, 2)
            weights = None if weights is None else bags.flat_weights(ids, weights, where)
            restore = ids.with_values if has_vector_per_id(feature) else None
            ids, splits = ids.values, ids.row_splits
        elif isinstance(ids, tf.SparseTensor):
            combiner = "single" if has_vector_per_id(feature) else "sum"
            ids, offsets, weights, restore = bags.from_sparse(ids, weights, combiner, where)
            if offsets is not None:
                splits, restore = tf.concat([offsets, tf.shape(ids, offsets.dtype)], axis=0), None
        ids = _as_ids(ids, feature.table, table)
        if ids.shape.rank not in (1, 2):
            raise ValueError(f"`ids` must have shape [B] or [B, L], but has shape {ids.shape}")
        if weights is not None:
            weights = bags.as_weights(weights, ids, dtype)
    keep_places = bool(feature.max_length) and feature.keep_places is not False
    options = feature.combiner, feature.max_length or 0, _padding(feature), keep_places
    return Input(FeatureIds(name, place, ids, splits, weights, *options), restore)


@contextlib.contextmanager
def _ending_errors(where: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        first, stop, rest = str(error).partition(". ")
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(first + where + stop + rest) from None


def _as_ids(ids: BagsLike, table_name: str, table: Table) -> tf.Tensor:
    if table.ids != "index":
        return bags.as_ids("ids", ids)
    ids = arguments.as_tensor("ids", ids)
    if ids.dtype == tf.string:
        raise TypeError(
            f"`ids` holds strings. Table {table_name!r} takes row numbers, unless it is made with "
            '`ids="dynamic"` or `ids="hash"`.'
        )
    return arguments.as_indices("ids", ids)


def _padding(feature: Feature) -> int | None:
    if not isinstance(feature.padding_id, str | bytes):
        return feature.padding_id
    with tf.init_scope(), tf.device("CPU:0"):
        return int(bags.as_padding(feature.padding_id))
