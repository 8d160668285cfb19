"""A table or pool as the caller gave it: whole, or as a list of row shards."""

from collections.abc import Collection
from contextlib import nullcontext
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_sparse_ops._src import arguments, target
from tf_sparse_ops._src.compat.variables import local_copy, shape_of, watched_handle
from tf_sparse_ops._src.table_records import note_lookup
from tf_sparse_ops._src.tables.native import bags as native
from tf_sparse_ops._src.tables.portable import bags as portable
from tf_sparse_ops._src.tables.readers.packed import PackedReader
from tf_sparse_ops._src.tables.readers.remote_shards import Shards
from tf_sparse_ops._src.tables.specs import Lookup, Reader
from tf_sparse_ops._src.target import choose
from tf_sparse_ops._src.types import TensorLike


class FloatReader(NamedTuple):
    shards: list[tf.Tensor | tf.Variable]
    """A variable stays one, so that it can be read in place."""
    dtype: tf.DType

    @classmethod
    def of(cls, name: str, value: Any, ranks: Collection[int]) -> Reader:
        """A list is shards if it holds arrays of a table's rank, and else the table's rows."""
        if isinstance(value, FloatReader | PackedReader):
            return value
        if not _is_shards(name, value, ranks):
            whole = _as_shard(name, value)
            return cls([whole], whole.dtype)
        shards = [_as_shard(f"{name}[{i}]", shard) for i, shard in enumerate(value)]
        for i, shard in enumerate(shards):
            arguments.check_dtype(f"{name}[{i}]", shard.dtype, [shards[0].dtype])
            arguments.check_shape(f"{name}[{i}]", shard, [None, *shards[0].shape[1:]])
        return cls(shards, shards[0].dtype)

    def static_shape(self) -> tf.TensorShape:
        if len(self.shards) == 1:
            return self.shards[0].shape
        rows = [tf.compat.dimension_value(shard.shape[0]) for shard in self.shards]
        return tf.TensorShape([None if None in rows else sum(rows), *self.shards[0].shape[1:]])

    def shape(self) -> tf.Tensor:
        if self.static_shape().is_fully_defined():
            return tf.constant(self.static_shape().as_list(), tf.int64)
        shapes = [shape_of(_readable(shard)) for shard in self.shards]
        return tf.concat([sum(shape[:1] for shape in shapes), shapes[0][1:]], axis=0)

    def pool_bags(self, lookup: Lookup) -> tuple[tf.Tensor, tf.Tensor]:
        """The output and `max_indices`."""
        sources = [_readable(shard) for shard in self.shards]
        if len(sources) == 1:
            pool_bags = choose(native.pool_bags, portable.pool_bags, reading=self.shards)
            return pool_bags(lookup, sources[0], self.dtype)
        # Only the kernel can read shards as one table, and only on its own device.
        if self.variables_in_place():
            return native.pool_shards(lookup, sources, self.dtype)
        with nullcontext() if target.current(self.shards).has_kernels else target.portable():
            return Shards(sources, self.dtype).pool_bags(lookup, self.shape())

    def variables_in_place(self) -> list[tf.Variable]:
        if not all(isinstance(shard, tf.Variable) for shard in self.shards):
            return []
        devices = {local_copy(shard).device for shard in self.shards}
        is_whole = len(self.shards) == 1 or (len(devices) == 1 and all(devices))
        # Only the last may grow.
        *others, last = (shard.shape for shard in self.shards)
        is_readable = is_whole and all(each.is_fully_defined() for each in (*others, last[1:]))
        return self.shards if is_readable and target.current(self.shards).has_kernels else []


def _is_shards(name: str, value: Any, ranks: Collection[int]) -> bool:
    if not isinstance(value, list | tuple):
        return hasattr(value, "variables")  # One of `tf.distribute`'s partitioners made it.
    for i, part in enumerate(value):
        if tf.is_tensor(part) and part.shape.rank is None:
            raise ValueError(f"`{name}[{i}]` must have a known rank, to tell a shard from a row")
    shape = getattr(value[0], "shape", None) if value else None
    return tf.TensorShape(shape).rank in ranks


def _as_shard(name: str, value: TensorLike) -> tf.Tensor | tf.Variable:
    if isinstance(value, tf.Variable | keras.Variable) and not target.current().is_for_shapes:
        note_lookup(value)
    shard = arguments.unwrap(value)
    if not isinstance(shard, tf.Variable):
        shard = arguments.as_floats(name, shard)
    arguments.check_dtype(name, shard.dtype, arguments.FLOAT_TYPES)
    return shard


def _readable(shard: tf.Tensor | tf.Variable) -> tf.Tensor:
    """What the raw ops take: a tensor, or a variable's handle."""
    return watched_handle(shard) if isinstance(shard, tf.Variable) else shard
