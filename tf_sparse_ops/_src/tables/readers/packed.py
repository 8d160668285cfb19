"""A packed table or pool, which a bag reads as it does floats."""

from functools import partial
from typing import NamedTuple, Self

import tensorflow as tf

from tf_sparse_ops._src import arguments, target
from tf_sparse_ops._src.compat.variables import local_copy, shape_of
from tf_sparse_ops._src.tables.native import packed as native
from tf_sparse_ops._src.tables.portable import fused
from tf_sparse_ops._src.tables.portable import packed as portable
from tf_sparse_ops._src.tables.readers.fetched import pool_fetched
from tf_sparse_ops._src.tables.specs import Lookup, Packing
from tf_sparse_ops._src.target import choose
from tf_sparse_ops._src.types import TensorLike


class PackedReader(NamedTuple):
    packed: tf.Tensor | tf.Variable
    packing: Packing
    width: int | None
    """Of the rows that were packed."""
    dtype: tf.DType = tf.float32

    @classmethod
    def of(cls, value: TensorLike, packing: Packing, dim: int | None) -> Self:
        packed = arguments.unwrap(value)
        if not isinstance(packed, tf.Variable):
            packed = arguments.as_tensor(
                "packed", packed, None if hasattr(value, "dtype") else tf.uint8
            )
        arguments.check_dtype("packed", packed.dtype, [tf.uint8])
        arguments.check_rank("packed", packed, 2)
        width = packing.block or (None if dim is None else arguments.integer("dim", dim))
        if (given := packed.shape.with_rank(2)[1]) is None:
            return cls(packed, packing, width)
        if given < packing.factor_bytes:
            raise ValueError(
                f"a row of `packed` has {given} bytes, but with {packing.bits} bits its scale and "
                f"bias alone take {packing.factor_bytes}"
            )
        width = packing.most_values(given) if width is None else width
        if given != (wanted := packing.row_bytes(packing.blocks_per_row * width)):
            raise ValueError(
                f"a row of `packed` has {given} bytes, but {width} values of {packing.bits} bits "
                f"take {wanted}. Check `bits` and `dim`."
            )
        return cls(packed, packing, width)

    def static_shape(self) -> tf.TensorShape:
        rows = self.packing.pool_rows or self.packed.shape.with_rank(2)[0]
        return tf.TensorShape([rows, self.width])

    def shape(self) -> tf.Tensor:
        if self.static_shape().is_fully_defined():
            return tf.constant(self.static_shape().as_list(), tf.int64)
        shape = shape_of(self._readable())
        # A negative width would fail in some other op before the check that explains it.
        most = tf.maximum(self.packing.most_values(shape[1]), 0)
        return tf.stack([shape[0], most if self.width is None else self.width])

    def pool_bags(self, lookup: Lookup) -> tuple[tf.Tensor, None]:
        if choose(native=True, portable=False, reading=[self.packed]):
            return native.pool_bags(lookup, self._readable(), self.packing), None
        shape = self.shape()
        block = shape[1] if self.width is None else self.width
        packed = portable.checked(
            self._readable(), self.packing, self.packing.blocks_per_row * block
        )
        if not self.packing.block and fused.suits(
            lookup, self.static_shape()[0], isinstance(self.packed, tf.Variable)
        ):
            unpack = partial(portable.unpacked, packing=self.packing, width=block)
            return fused.pool_bags(lookup, packed, unpack), None
        read = partial(portable.read_blocks, packed, self.packing, block)
        return pool_fetched(lookup, shape, read)[0], None

    def variables_in_place(self) -> list[tf.Variable]:
        is_variable = isinstance(self.packed, tf.Variable)
        return [self.packed] if is_variable and target.current([self.packed]).has_kernels else []

    def _readable(self) -> tf.Tensor:
        is_variable = isinstance(self.packed, tf.Variable)
        return local_copy(self.packed).handle if is_variable else self.packed
