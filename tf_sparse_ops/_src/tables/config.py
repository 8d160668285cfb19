"""How a user describes the tables and features of a collection."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.limits import MAX_SIZE, MAX_TABLE_ROWS
from tf_sparse_ops._src.tables.specs import COMBINERS
from tf_sparse_ops._src.types import DTypeLike, Initializer

PaddingId = int | str | bytes | None

_MAX_ADMIT_AFTER = tf.uint16.max


@dataclasses.dataclass(frozen=True)
class Table:
    """Describes one table of an `EmbeddingCollection`.

    >>> tso.Table(100_000, 32, ids="dynamic", admit_after=3).rows
    100000

    Args:
        rows: The number of rows. A dynamic table starts with so many, and grows as ids arrive.
        dim: The width of a row.
        ids: How an id finds its row. With `"index"`, id `i` is row `i`. With `"hash"`, any integer
            or string is hashed to a row, which others may share. With `"dynamic"`, any integer or
            string gets a row of its own when training first meets it.
        unknown: Whether an index outside the table is an `"error"`, or adds nothing (`"skip"`).
        admit_after: How often a dynamic table must see an id before it gives it a row.
        shared_rows: Further rows of a dynamic table, which the ids that have no row share by
            their hash. With none, such an id adds nothing.
        max_rows: The most ids that a dynamic table may hold. By default there is no limit.
        when_full: Whether a new id then takes the row that was read longest ago (`"replace"`), or
            gets none (`"keep"`).
        initializer: As `embeddings_initializer` in `keras.layers.Embedding`.
        dtype: The float type of the rows. By default the layer's `variable_dtype`.
        trainable: Whether training changes the rows, and a dynamic table's ids.
        num_shards: How many weights the rows are divided among, for several parameter servers.
    """

    rows: int
    dim: int
    _: dataclasses.KW_ONLY
    ids: str = "index"
    unknown: str = "error"
    admit_after: int = 1
    shared_rows: int = 0
    max_rows: int | None = None
    when_full: str = "replace"
    initializer: Initializer = "uniform"
    dtype: DTypeLike | None = None
    trainable: bool = True
    num_shards: int = 1

    def __post_init__(self) -> None:
        ids = arguments.choice("ids", self.ids, ("index", "hash", "dynamic"))
        most_rows = MAX_SIZE if ids == "dynamic" else MAX_TABLE_ROWS - 1
        rows = arguments.integer("rows", self.rows, 1, most_rows)
        _settle(
            self,
            rows=rows,
            dim=arguments.integer("dim", self.dim, 1),
            ids=ids,
            unknown=arguments.choice("unknown", self.unknown, ("error", "skip")),
            admit_after=arguments.integer("admit_after", self.admit_after, 1, _MAX_ADMIT_AFTER),
            shared_rows=arguments.integer("shared_rows", self.shared_rows),
            when_full=arguments.choice("when_full", self.when_full, ("replace", "keep")),
            trainable=bool(self.trainable),
            num_shards=arguments.integer("num_shards", self.num_shards, 1, min(rows, 2**16)),
        )
        if ids != "dynamic" and (self.admit_after > 1 or self.shared_rows):
            raise ValueError(f'`admit_after` and `shared_rows` need `ids="dynamic"`, not {ids!r}')
        if self.max_rows is not None:
            if ids != "dynamic":
                raise ValueError(f'`max_rows` needs `ids="dynamic"`, not {ids!r}')
            _settle(self, max_rows=arguments.integer("max_rows", self.max_rows, rows, most_rows))
        if self.dtype is not None:
            arguments.check_dtype("dtype", tf.as_dtype(self.dtype), arguments.FLOAT_TYPES)
            _settle(self, dtype=tf.as_dtype(self.dtype).name)
        if isinstance(self.initializer, str):
            keras.initializers.get(self.initializer)

    def _is_live(self) -> bool:
        """Whether it may grow, or give a row to another id."""
        return self.ids == "dynamic" and (self.max_rows, self.when_full) != (self.rows, "keep")

    def _may_lack_a_row(self) -> bool:
        return self.unknown == "skip" or (self.ids == "dynamic" and not self.shared_rows)


@dataclasses.dataclass(frozen=True)
class Feature:
    """Describes one input of an `EmbeddingCollection`, and what becomes of its vectors.

    >>> tso.Feature("items", "single", input="watched", max_length=20).table
    'items'

    Args:
        table: The name of the table that it reads.
        combiner: `"sum"`, `"mean"`, `"sqrtn"`, `"max"`, or `"single"` for no pooling.
        input: The entry of the layer's inputs that it reads. By default that of its own name.
        padding_id: An integer or string id to skip.
        max_length: With `"single"`, keeps the last so many ids of each bag that are no padding,
            and gives `[B, max_length, dim]`, filled from the left, with a Keras mask.
        keep_places: Whether an id that has no row keeps its place among those, as zeros that are
            not masked. By default it does, unless the weights were trained without, as by 0.2.
    """

    table: str
    combiner: str = "sum"
    _: dataclasses.KW_ONLY
    input: str | None = None
    padding_id: PaddingId = None
    max_length: int | None = None
    keep_places: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.table, str):
            raise TypeError(f"`table` must be the name of a table, but is {self.table!r}")
        if not isinstance(self.input, str | None):
            raise TypeError(f"`input` must be a string, but is {self.input!r}")
        combiner = arguments.choice("combiner", self.combiner, COMBINERS)
        _settle(self, combiner=combiner, padding_id=as_padding_id(self.padding_id))
        if self.max_length is not None:
            if combiner != "single":
                raise ValueError(f'`max_length` needs combiner "single", not {combiner!r}')
            _settle(self, max_length=arguments.integer("max_length", self.max_length, 1))
        if self.keep_places is not None:
            _settle(self, keep_places=bool(self.keep_places))


def as_padding_id(padding_id: PaddingId) -> int | str | None:
    if isinstance(padding_id, bytes):
        return padding_id.decode()  # A config cannot hold bytes.
    if padding_id is None or isinstance(padding_id, str):
        return padding_id
    return arguments.hashed_id("padding_id", padding_id)


def seed_of(name: str | int) -> int:
    """Of the hash of a table or a field. Saved weights depend on this, so it never changes."""
    return int.from_bytes(hashlib.blake2b(str(name).encode(), digest_size=8).digest(), "little")


def _settle(described: Table | Feature, **values: object) -> None:
    for name, value in values.items():
        object.__setattr__(described, name, value)


def checked(
    tables: Mapping[str, Table], features: Mapping[str, Feature | str] | None
) -> tuple[dict[str, Table], dict[str, Feature]]:
    _check_entries("tables", tables, Table)
    if features is None:
        features = {name: name for name in tables}
    _check_entries("features", features, Feature, str)
    described = {name: Feature(f) if isinstance(f, str) else f for name, f in features.items()}
    for name, f in described.items():
        if f.table not in tables:
            raise ValueError(
                f"feature {name!r} reads the table {f.table!r}, not one of {[*tables]}"
            )
        if isinstance(f.padding_id, str) and tables[f.table].ids == "index":
            raise TypeError(
                f"the `padding_id` of feature {name!r} is a string, but table {f.table!r} has "
                '`ids="index"`'
            )
    return dict(tables), described


def _check_entries(name: str, entries: Any, *kinds: type) -> None:
    if not isinstance(entries, Mapping):
        raise TypeError(f"`{name}` must be a dict, but is {entries!r}")
    if not entries:
        raise ValueError(f"`{name}` must not be empty")
    for key, entry in entries.items():
        if not (isinstance(key, str) and isinstance(entry, kinds)):
            raise TypeError(
                f"`{name}` must have a `tso.{kinds[0].__name__}` for each string key, but has "
                f"{entry!r} for {key!r}"
            )


def to_list(described: Mapping[str, Table] | Mapping[str, Feature]) -> list[dict[str, Any]]:
    """For a config, where a dict might lose its order."""
    serialize = keras.saving.serialize_keras_object
    return [{"name": name, **serialize(vars(each))} for name, each in described.items()]


def from_list(kind: type, entries: list[dict[str, Any]]) -> dict[str, Any]:
    described = {}
    for entry in map(dict, entries):
        if isinstance(entry.get("initializer"), Mapping):
            entry["initializer"] = keras.saving.deserialize_keras_object(entry["initializer"])
        name = entry.pop("name")
        described[name] = kind(**entry)
    return described
