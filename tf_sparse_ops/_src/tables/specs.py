"""What both forms of a lookup take. The ops' docs in cc/ops say more."""

import enum
from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

import tensorflow as tf

from tf_sparse_ops._src.tensors import Size

COMBINERS = ("sum", "mean", "sqrtn", "max", "single")


class Lookup(NamedTuple):
    """The inputs and attributes that the raw ops share. A list holds one tensor or none."""

    ids: tf.Tensor
    padding_id: list[tf.Tensor]
    offsets: list[tf.Tensor]
    per_id_weights: list[tf.Tensor]
    combiner: str
    dim: int
    hash: str
    seed: int

    @classmethod
    def of_rows(cls, rows: tf.Tensor) -> Self:
        """Reads these rows of a plain table, and zeros for -1."""
        return cls(rows, [tf.constant(-1, tf.int64)], [], [], "single", 0, "none", 0)


class Reader(Protocol):
    """A table or a pool, as a bag reads it."""

    @property
    def dtype(self) -> tf.DType: ...

    def static_shape(self) -> tf.TensorShape: ...

    def shape(self) -> tf.Tensor: ...

    def pool_bags(self, lookup: Lookup) -> tuple[tf.Tensor, tf.Tensor | None]:
        """The output and `max_indices`."""

    def variables_in_place(self) -> list[tf.Variable]:
        """Those that a collection's kernel can read as this table, or none."""


class Packing(NamedTuple):
    """How a packed table is laid out, as in cc/core/packed.h."""

    bits: int
    pool_rows: int = 0
    """This and the next two describe a hashed pool, of whose rows several share a scale."""
    block: int = 0
    blocks_per_row: int = 1

    @classmethod
    def of_pool(cls, bits: int, rows: int, block: int) -> Self:
        """Saved files depend on this."""
        return cls(bits, rows, block, max(64 // block, 1))

    @property
    def factor_type(self) -> tf.DType:
        return tf.float32 if self.bits == 8 else tf.float16

    @property
    def factor_bytes(self) -> int:
        """What a row's scale and bias take together."""
        return int(2 * self.factor_type.size)

    def row_bytes(self, width: Size) -> Size:
        return (width * self.bits + 7) // 8 + self.factor_bytes

    def most_values(self, row_bytes: Size) -> Size:
        return (row_bytes - self.factor_bytes) * (8 // self.bits)

    def packed_shape(self, rows: int, block: int) -> tuple[int, Size]:
        return -(-rows // self.blocks_per_row), self.row_bytes(self.blocks_per_row * block)


# These are part of what a saved map means, as in cc/core/id_map.h.
INDEX_SLOTS_PER_ROW = 2
COUNTERS_PER_ID = 6
COUNTERS_FOR_A_WAITING_ID = 11
OWNER_SEED = 5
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
    grows: bool = False
    """Whether its last shard may have any number of rows."""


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
    repeats: tf.Tensor | None = None
    """How often a dynamic table counts each id, if not once."""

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
    sizes: tf.Tensor | None = None
    """If a table grows, the rows that each has, for the ops that read no table."""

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


class Clock(enum.IntEnum):
    """The places in a map's `clock`, which cc/core/id_map.h describes."""

    CALLS = 0
    FIRST_FREE = enum.auto()
    HAS_REFUSED = enum.auto()
    SIZE = enum.auto()
    EVICTED = enum.auto()
    TURNED_AWAY = enum.auto()
    FIRST_ROWS = enum.auto()
    SEED = enum.auto()
    TRAINER = enum.auto()
    OLDER_COUNTERS = enum.auto()
    WAITED = enum.auto()
    QUEUE_STAMP = enum.auto()
    QUEUE_SIZE = enum.auto()
    QUEUE_NEXT = enum.auto()
    NUM_FRESH = enum.auto()


class IdMap(NamedTuple):
    name: str
    owners: tf.Variable
    """`[rows, 2]`: each row's id, and one more than the call that last read it, or 0 if free."""
    slots: tf.Variable
    """The index: one more than a row, or 0."""
    clock: tf.Variable
    counters: tf.Variable | None
    admit_after: int
    shared_rows: int
    first_shared: int
    """In the table. The rows that came by growth lie after the shared ones."""
    max_rows: int
    replaces: bool


class Plan(NamedTuple):
    """For each map of an admission."""

    capacities: Sequence[int] | tf.Tensor
    limits: Sequence[int] | tf.Tensor
    """The most ids that it may hold."""


class Admitted(NamedTuple):
    rows: list[tf.Tensor]
    """For each feature, the table's row of each id, or -1."""
    fresh: list[tf.Tensor]
    """For each map, `[n, 2]`: the rows that it gave, or -1, and the keys of their values."""
