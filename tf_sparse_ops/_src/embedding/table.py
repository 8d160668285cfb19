"""A table or pool as the caller gave it: whole, or as a list of row shards."""

from collections.abc import Collection
from contextlib import nullcontext
from typing import Any, NamedTuple, Self

import keras
import tensorflow as tf

from tf_sparse_ops._src import arguments, dispatch
from tf_sparse_ops._src.compat import (
    in_symbolic_scope,
    int64_shape,
    is_sharded_variable,
    local_copy,
    watched_handle,
)
from tf_sparse_ops._src.dispatch import choose
from tf_sparse_ops._src.embedding.native import lookup as native
from tf_sparse_ops._src.embedding.packed_table import PackedTable
from tf_sparse_ops._src.embedding.portable import lookup as portable
from tf_sparse_ops._src.embedding.shards import Shards
from tf_sparse_ops._src.embedding.specs import Lookup
from tf_sparse_ops._src.tables import note_lookup
from tf_sparse_ops._src.types import TensorLike


class Table(NamedTuple):
    shards: list[tf.Tensor | tf.Variable]
    """A variable stays one, so that it can be read in place."""
    dtype: tf.DType

    @classmethod
    def of(cls, name: str, value: Any, ranks: Collection[int]) -> Self | PackedTable:
        """A list is shards if it holds arrays of a table's rank, and else the table's rows."""
        if isinstance(value, PackedTable):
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
        shapes = [int64_shape(_readable(shard)) for shard in self.shards]
        return tf.concat([sum(shape[:1] for shape in shapes), shapes[0][1:]], axis=0)

    def pool_bags(self, lookup: Lookup) -> tuple[tf.Tensor, tf.Tensor]:
        """The output and `max_indices`."""
        sources = [_readable(shard) for shard in self.shards]
        if len(sources) == 1:
            pool_bags = choose(native.pool_bags, portable.pool_bags, reading=self.shards)
            return pool_bags(lookup, sources[0], self.dtype)
        # Only the kernel can read shards as one table, and only on its own device.
        if choose(native=self._is_on_one_device(), portable=False, reading=self.shards):
            return native.pool_shards(lookup, sources, self.dtype)
        has_kernels = choose(native=True, portable=False, reading=self.shards)
        with nullcontext() if has_kernels else dispatch.portable():
            return Shards(sources, self.dtype).pool_bags(lookup, self.shape())

    def _is_on_one_device(self) -> bool:
        are_variables = all(isinstance(shard, tf.Variable) for shard in self.shards)
        if not (are_variables and self.static_shape().is_fully_defined()):
            return False
        devices = {local_copy(shard).device for shard in self.shards}
        return len(devices) == 1 and all(devices)


def _is_shards(name: str, value: Any, ranks: Collection[int]) -> bool:
    if not isinstance(value, list | tuple):
        return is_sharded_variable(value)
    for i, part in enumerate(value):
        if tf.is_tensor(part) and part.shape.rank is None:
            raise ValueError(f"`{name}[{i}]` must have a known rank, to tell a shard from a row")
    shape = getattr(value[0], "shape", None) if value else None
    return tf.TensorShape(shape).rank in ranks


def _as_shard(name: str, value: TensorLike) -> tf.Tensor | tf.Variable:
    if isinstance(value, tf.Variable | keras.Variable) and not in_symbolic_scope():
        note_lookup(value)
    shard = arguments.unwrap(value)
    if not isinstance(shard, tf.Variable):
        shard = arguments.as_floats(name, shard)
    arguments.check_dtype(name, shard.dtype, arguments.FLOAT_TYPES)
    return shard


def _readable(shard: tf.Tensor | tf.Variable) -> tf.Tensor:
    """What the raw ops take: a tensor, or a variable's handle."""
    return watched_handle(shard) if isinstance(shard, tf.Variable) else shard
