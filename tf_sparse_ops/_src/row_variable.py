"""A variable with a row for each row of a table, which may grow or be spread over workers."""

from collections.abc import Iterator
from typing import Any, Protocol

import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tf_sparse_ops._src.compat.variables import ResizableVariable, copies_of
from tf_sparse_ops._src.library import raw_ops
from tf_sparse_ops._src.worker_step import current_step

Array = npt.NDArray[Any]
_SLAB_BYTES = 1 << 24


class Spread(Protocol):
    """How a table's rows lie on the workers. All of them make each of these calls together."""

    rows: int
    """Of the whole table, as it was made."""
    grows: bool

    def whole(self, variable: "RowVariable") -> Array:
        """The array that one process would have."""

    def take_whole(self, variable: "RowVariable", array: Any) -> None:
        """The reverse."""

    def take_rows(self, variable: "RowVariable", first: int, array: Any) -> None:
        """Likewise, for the rows of such an array from `first` on."""


class AnyNumberOfRows(tf.TensorShape):
    """`set_weights` compares shapes, and must take the weights from before a table grew."""

    def __eq__(self, other: object) -> bool:
        given = tf.TensorShape(other) if isinstance(other, list | tuple | tf.TensorShape) else None
        return bool(given is not None and given.rank == self.rank and given[1:] == self[1:])

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tf.TensorShape.__hash__


class RowVariable(ResizableVariable):
    """To Keras it is the whole array. Its `value` holds this worker's rows."""

    def __init__(
        self, *args: Any, spread: Spread | None = None, start: float | None = 0, **kwargs: Any
    ) -> None:
        """A row that no id has holds `start`, or if that is None initial values of the table."""
        self.spread, self.start = spread, start
        super().__init__(*args, is_local=spread is not None, **kwargs)

    @property
    def shape(self) -> tf.TensorShape:
        first = self.first_shape
        if self.spread:
            kind = AnyNumberOfRows if self.spread.grows else tf.TensorShape
            return kind([self.spread.rows, *first[1:]])
        return AnyNumberOfRows([self.own_rows(), *first[1:]]) if self.grows else first

    @property
    def logical_shape(self) -> list[int]:
        """As the table was made, in one process."""
        return [self.spread.rows if self.spread else self.first_shape[0], *self.first_shape[1:]]

    def numpy(self) -> Array:
        return self.spread.whole(self) if self.spread else np.asarray(super().numpy())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype)

    def assign(self, value: Any) -> Any:
        # Inside a step, Keras assigns what it has computed from `value`.
        if self.spread and tf.executing_eagerly() and current_step() is None:
            return self.spread.take_whole(self, value)
        if not (self.grows and isinstance(self.value, tf.Variable)):
            return super().assign(value)
        return self.value.assign(
            tf.cast(keras.ops.convert_to_tensor(value, self.dtype), self.dtype)
        )

    def write(self, rows: Array, values: Any) -> None:
        """In place, and by the numbers of this worker's own rows."""
        if len(rows) == 0:
            return
        slices = tf.IndexedSlices(tf.constant(np.asarray(values), self.dtype), tf.constant(rows))
        for copy in copies_of(self.value):
            copy.scatter_update(slices)
            # From then on, TensorFlow would copy the table whenever it is read whole.
            tf.raw_ops.DisableCopyOnRead(resource=copy.handle)

    def resize(self, rows: int) -> None:
        """New rows hold zeros."""
        for copy in copies_of(self.value) if rows != self.own_rows() else ():
            if rows < self.own_rows():
                copy.assign(
                    copy[:rows] if rows else tf.zeros([0, *self.first_shape[1:]], self.dtype)
                )
            raw_ops.tso_grow_rows([copy.handle], [rows], T=copy.dtype, offsets=[0])


def slabs(rows: int, row_bytes: int) -> Iterator[range]:
    """Stretches of rows that are small enough to copy."""
    # TensorFlow copies a slice that does not start at a multiple of 64 bytes.
    step = max(_SLAB_BYTES // max(row_bytes, 1) // 64, 1) * 64
    return (range(first, min(first + step, rows)) for first in range(0, rows, step))


def grows(variable: Any) -> bool:
    """Whether it takes an array of any number of rows."""
    if not isinstance(variable, RowVariable):
        return False
    return variable.spread.grows if variable.spread else variable.grows


def is_spread(variable: Any) -> bool:
    return isinstance(variable, RowVariable) and variable.spread is not None


def logical_shape(variable: Any) -> list[int]:
    return list(getattr(variable, "logical_shape", getattr(variable, "shape", ())))
