"""What both forms of a collection's ops take. cc/ops/collection.cc and id_map.cc say more."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import tensorflow as tf

from tf_sparse_ops._src.embedding.specs import Lookup

# These are part of what a saved map means, as in cc/core/id_map.h.
INDEX_SLOTS_PER_ROW = 2
COUNTERS_PER_ID = 6
SLOT_SEED, COUNTER_SEED, SHARED_ROW_SEED = 1, 2, 3


class TableSpec(NamedTuple):
    rows: int
    dim: int
    shards: int
    ids: str
    """`"index"`, `"index_or_skip"` or `"hash"`."""
    seed: int
    bits: int = 0
    """Unless this is 0 the table is packed, and then so are all of the call."""


class FeatureIds(NamedTuple):
    name: str
    table: int
    """Its place among the tables, or the maps, of the call."""
    ids: tf.Tensor
    row_splits: tf.Tensor | None
    weights: tf.Tensor | None
    combiner: str
    max_length: int
    padding_id: int | None
    keep_places: bool = False
    """Whether an id that has no row takes one of the `max_length` places."""

    def bag_shape(self) -> tf.Tensor:
        """The shape of the feature's result, less the last axis."""
        if self.combiner == "single" and not self.max_length:
            return tf.shape(self.ids)
        return tf.stack([self.examples(), *[self.max_length] * bool(self.max_length)])

    def is_no_padding(self) -> tf.Tensor:
        if self.padding_id is None:
            return tf.ones_like(self.ids, tf.bool)
        return tf.cast(self.ids, tf.int64) != self.padding_id

    def examples(self) -> tf.Tensor:
        return tf.shape(self.ids)[0] if self.row_splits is None else tf.size(self.row_splits) - 1

    def static_bag_shape(self) -> tf.TensorShape:
        if self.combiner == "single" and not self.max_length:
            return self.ids.shape
        examples = self.ids.shape[0]
        if self.row_splits is not None:
            examples = self.row_splits.shape[0] and self.row_splits.shape[0] - 1
        return tf.TensorShape([examples, *[self.max_length] * bool(self.max_length)])


class Features(NamedTuple):
    features: Sequence[FeatureIds]
    tables: Sequence[TableSpec]
    concat: bool

    def of_tables(self, places: Sequence[int]) -> Self:
        """The part of the call that reads these tables, with a result for each feature."""
        return type(self)(
            renumbered(self.features, places), [self.tables[place] for place in places], False
        )


def renumbered(features: Sequence[FeatureIds], places: Sequence[int]) -> list[FeatureIds]:
    """The features of these tables, for a call that has no others."""
    new_place = {old: new for new, old in enumerate(places)}
    return [f._replace(table=new_place[f.table]) for f in features if f.table in new_place]


def plain_lookup(
    rows: tf.Tensor, offsets: tf.Tensor | None, weights: tf.Tensor | None, combiner: str, dim: int
) -> Lookup:
    """A plain bag over rows of which -1 is none."""
    starts, factors = ([] if each is None else [each] for each in (offsets, weights))
    return Lookup(rows, [tf.constant(-1, tf.int64)], starts, factors, combiner, dim, "none", 0)


class IdMap(NamedTuple):
    owners: tf.Variable
    """`[rows, 2]`: each row's id, and one more than the call that last read it, or 0 if free."""
    slots: tf.Variable
    """The index: one more than a row, or 0."""
    clock: tf.Variable
    """The training calls so far, a row below which none is free, and whether an id was refused."""
    counters: tf.Variable | None
    admit_after: int
    shared_rows: int
