"""The ways to keep a table's values in variables. A new way is a new subclass of `Rows`."""

import abc
import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tf_sparse_ops._src.row_pieces import shard_spans
from tf_sparse_ops._src.row_variable import RowVariable
from tf_sparse_ops._src.table_records import Shard, TableRecord
from tf_sparse_ops._src.tables.embedding_bag import embedding_bag
from tf_sparse_ops._src.tables.quantized import dequantize_table, quantize_table
from tf_sparse_ops._src.tables.readers.floats import FloatReader
from tf_sparse_ops._src.tables.readers.packed import PackedReader
from tf_sparse_ops._src.tables.specs import Packing, Reader
from tf_sparse_ops._src.tables.storage import initial_rows
from tf_sparse_ops._src.tables.storage.spread import SpreadTable

_SLAB_VALUES = 1 << 20


@dataclasses.dataclass(frozen=True)
class Layout:
    """What a layer asks of a table, however that is kept."""

    rows: int
    width: int
    num_shards: int
    dtype: tf.DType
    initializer_of: Callable[[range], Any]
    """Gives the initializer for some of the rows."""
    trainable: bool = True
    regularizer: Any = None
    constraint: Any = None
    is_pool: bool = False
    """A hashed pool's rows are so short that several share a scale when they are packed."""
    grows: bool = False
    """Whether its last shard may."""
    spread: SpreadTable | None = None

    def own_spans(self) -> list[range]:
        """Of the shards that this process makes."""
        if self.spread:
            return [range(self.spread.own_rows())]
        return shard_spans(self.rows, self.num_shards)


class Rows(abc.ABC):
    variables: list[RowVariable]
    """They hold the rows in order."""
    dtype: tf.DType
    """That of the vectors that are read."""
    bits = 0
    """For packed rows, the size of a code."""

    @abc.abstractmethod
    def reader(self) -> Reader:
        """What lookups read the rows through."""

    @abc.abstractmethod
    def decoded(self, stored: npt.NDArray[Any]) -> npt.NDArray[Any]:
        """The vectors that some of the variables' rows stand for."""

    @abc.abstractmethod
    def encoded(self, vectors: npt.NDArray[Any]) -> npt.NDArray[Any]:
        """The reverse."""


class FloatRows(Rows):
    """Floats that can be trained, in one variable or in a variable for each shard."""

    def __init__(self, layout: Layout, record: TableRecord) -> None:
        self.dtype, self.variables = layout.dtype, []
        spans = layout.own_spans()
        for number, span in enumerate(spans):
            # The path still ends in "embeddings", so one pattern picks an optimizer for them all.
            with (
                keras.name_scope(f"shard_{number}") if len(spans) > 1 else contextlib.nullcontext()
            ):
                self._add_shard(layout, record, span, grows=layout.grows and span is spans[-1])

    def _add_shard(self, layout: Layout, record: TableRecord, span: range, *, grows: bool) -> None:
        initializer = initial_rows.in_place(layout.initializer_of(span))
        options = (len(span), layout.width), layout.dtype.name, layout.trainable
        # An autocast would copy the whole table.
        shard = Shard(
            initializer,
            *options,
            autocast=False,
            name="embeddings",
            grows=grows,
            spread=layout.spread,
            start=None,
        )
        shard.table = record
        shard.regularizer, shard.constraint = layout.regularizer, layout.constraint
        self.variables.append(shard)

    def reader(self) -> Reader:
        return FloatReader([shard.value for shard in self.variables], self.dtype)

    def decoded(self, stored: npt.NDArray[Any]) -> npt.NDArray[Any]:
        return stored

    def encoded(self, vectors: npt.NDArray[Any]) -> npt.NDArray[Any]:
        return vectors


class PackedRows(Rows):
    """Codes of 8 or 4 bits in one variable, for serving."""

    dtype = tf.float32

    def __init__(self, layout: Layout, bits: int, floats: Rows | None = None) -> None:
        """Without `floats` to pack, it holds zeros, for a file to be loaded into."""
        self.bits, self._width = bits, layout.width
        shape = layout.own_spans()[-1].stop, layout.width
        self._packing = Packing.of_pool(bits, *shape) if layout.is_pool else Packing(bits)
        packed_shape = self._packing.packed_shape(*shape)
        codes = None if floats is None else _packed(floats.variables, self._packing)

        def initial(*_: Any, **__: Any) -> tf.Tensor:
            return tf.zeros(packed_shape, tf.uint8) if codes is None else codes

        options = packed_shape, "uint8", False
        own: dict[str, Any] = {"grows": layout.grows, "spread": layout.spread}
        self.variables = [RowVariable(initial, *options, autocast=False, name="embeddings", **own)]

    def reader(self) -> Reader:
        return PackedReader.of(self.variables[0], self._packing, self._width)

    def decoded(self, stored: npt.NDArray[Any]) -> npt.NDArray[Any]:
        return np.asarray(dequantize_table(stored, self.bits, self._width))

    def encoded(self, vectors: npt.NDArray[Any]) -> npt.NDArray[Any]:
        return np.asarray(quantize_table(vectors, self.bits))


def _packed(shards: Sequence[RowVariable], packing: Packing) -> tf.Tensor:
    """Reads a slab at a time, so that the floats are never copied whole."""
    rows, block = sum(shard.own_rows() for shard in shards), shards[0].shape[1]
    group = packing.blocks_per_row
    step, slabs = max(_SLAB_VALUES // (group * block), 1) * group, []
    for first in range(0, rows, step):
        # A pool's last row repeats to fill its group, which leaves the group's range as it is.
        end = min(first + step, rows + -rows % group)
        wanted = tf.minimum(tf.range(first, end, dtype=tf.int64), rows - 1)
        values = embedding_bag(list(shards), wanted, combiner="single")
        try:
            slabs.append(quantize_table(tf.reshape(values, [-1, group * block]), packing.bits))
        except tf.errors.InvalidArgumentError:
            raise _unfit(values, first, packing.bits) from None
    return tf.concat(slabs, axis=0)


def _unfit(values: tf.Tensor, first_row: int, bits: int) -> ValueError:
    flat = values.numpy().astype("float64").ravel()
    place = abs(flat).argmax()
    row, column = divmod(place, values.shape[1])
    fault = f"too large for {bits} bits" if abs(flat[place]) < float("inf") else "not finite"
    return ValueError(f"its value at [{first_row + row}, {column}], {flat[place]:g}, is {fault}")
