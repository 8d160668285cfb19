"""The function `update` of an export, in stock ops, and how requests go on beside it.

A delta is `MAGIC`, a checksum, and a serialized list of serialized tensors: its export's name, its
number, for each variable its size, some rows and their values, and for each map the pairs of an id
and a row that go, and those that come.

An update holds a lock, and keeps `version` odd while it writes. A request takes no lock. If it
finds that a write has met it, it runs again under the lock, so it sees all of a delta or none.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from tf_sparse_ops._src.compat.variables import local_copy, plain_variables
from tf_sparse_ops._src.export.snapshot import Served, Snapshot

MAGIC = b"tsodelt1"
_HEADER_BYTES = len(MAGIC) + 8


def checksum_of(content: tf.Tensor) -> tf.Tensor:
    return tf.fingerprint(content[None])[0]


class Updater:
    def __init__(self, name: str, snapshot: Snapshot, served: Served) -> None:
        self._export_name, self._maps = name, [each.rows for each in served.maps.values()]
        self._weights = [local_copy(getattr(each, "value", each)) for each in served.variables]
        self._are_tables = [weight.is_a_table for weight in snapshot.weights]
        with plain_variables(), tf.device("CPU:0"):
            self.state = [tf.Variable(0, False, dtype=tf.int64) for _ in range(2)]
        self._version, self._deltas = self.state

    def guarded(self, answer: Callable[..., Any]) -> Callable[..., Any]:
        def serve(*inputs: Any) -> Any:
            with tf.control_dependencies([before := self._version.read_value()]):
                outputs = answer(*inputs)
            with tf.control_dependencies(_tensors(outputs)):
                is_whole = (self._version.read_value() == before) & (before % 2 == 0)
            return tf.cond(is_whole, lambda: outputs, lambda: self._locked(lambda: answer(*inputs)))

        return serve

    def _locked(self, work: Callable[[], Any]) -> Any:
        with tf.device("CPU:0"):
            lock = tf.raw_ops.MutexLock(mutex=tf.raw_ops.MutexV2(shared_name=self._export_name))
        with tf.control_dependencies([lock]):
            results = work()
        with tf.control_dependencies(_tensors(results)), tf.device("CPU:0"):
            released = tf.raw_ops.ConsumeMutexLock(mutex_lock=lock)
        with tf.control_dependencies([released]):
            return tf.nest.map_structure(tf.identity, results, expand_composites=True)

    def update(self, delta: tf.Tensor) -> tf.Tensor:
        """Gives the number of deltas that it has taken."""
        with _require(
            tf.strings.substr(delta, 0, len(MAGIC)) == MAGIC, "This is no delta of tf_sparse_ops"
        ):
            checksum = tf.strings.substr(delta, len(MAGIC), 8)
        with _require(tf.strings.length(checksum) == 8, "The delta is cut short"):
            content = tf.strings.substr(delta, _HEADER_BYTES, -1)
            is_whole = tf.io.decode_raw(checksum, tf.uint8) == checksum_of(content)
        with _require(tf.reduce_all(is_whole), "The delta is cut short or damaged"):
            pieces = tf.io.parse_tensor(content, tf.string)
        name = tf.io.parse_tensor(pieces[0], tf.string)
        with _require(name == self._export_name, "The delta belongs to another export"):
            texts = tf.unstack(
                tf.identity(pieces), 2 + 3 * len(self._weights) + 2 * len(self._maps)
            )
        return self._locked(lambda: self._apply(iter(texts[1:])))

    def _apply(self, texts: Iterator[tf.Tensor]) -> tf.Tensor:
        def parsed(dtype: tf.DType, shape: Sequence[int | None]) -> tf.Tensor:
            return tf.ensure_shape(tf.io.parse_tensor(next(texts), dtype), shape)

        number, expected = parsed(tf.int64, []), self._deltas.read_value() + 1
        changes = [
            (
                parsed(tf.int64, []),
                tf.cast(parsed(tf.int32, [None]), tf.int64) % 2**32,
                parsed(each.dtype, [None, *each.shape[1:]]),
            )
            for each in self._weights
        ]
        pairs = [(parsed(tf.int64, [None, 2]), parsed(tf.int64, [None, 2])) for _ in self._maps]
        order = tf.strings.format(
            "The delta is out of order: it is number {}, and the next is {}", [number, expected]
        )
        with (
            tf.control_dependencies(_tensors([changes, pairs])),
            _require(number == expected, order),
        ):
            # More rows change no answer, so a lack of memory for them loses nothing.
            grown = [_grow(v, size) for v, (size, *_) in zip(self._weights, changes, strict=True)]
            is_ready = tf.identity(number)
        with tf.control_dependencies([is_ready, *grown]):
            started = self._version.assign(self._version // 2 * 2 + 1, read_value=False)
        with tf.control_dependencies([started]):
            writes = list(map(_write, self._weights, self._are_tables, changes))
        for table, (gone, come) in zip(self._maps, pairs, strict=True):
            with (
                tf.control_dependencies([started]),
                tf.control_dependencies([table.remove(gone[:, 0])]),
            ):
                writes.append(table.insert(come[:, 0], come[:, 1]))
        with tf.control_dependencies([started, *writes]):
            ends = [each.assign_add(1, read_value=False) for each in self.state]
        with tf.control_dependencies(ends):
            return tf.identity(number)


def _require(holds: tf.Tensor, message: str | tf.Tensor) -> Any:
    return tf.control_dependencies([tf.raw_ops.Assert(condition=holds, data=[message])])


def _tensors(structure: Any) -> list[tf.Tensor]:
    return [each for each in tf.nest.flatten(structure, expand_composites=True) if each is not None]


def _grow(variable: tf.Variable, size: tf.Tensor) -> tf.Tensor:
    if variable.shape.is_fully_defined():
        return size
    missing = size - tf.raw_ops.VariableShape(input=variable.handle, out_type=tf.int64)[0]

    def add_rows() -> tf.Tensor:
        zeros = tf.zeros([missing, *variable.shape[1:]], variable.dtype)
        with tf.control_dependencies(
            [variable.assign(tf.concat([variable, zeros], 0), read_value=False)]
        ):
            return tf.identity(size)

    return tf.cond(missing > 0, add_rows, lambda: size)


def _write(variable: tf.Variable, is_a_table: bool, change: Sequence[tf.Tensor]) -> tf.Operation:
    _, rows, values = change
    if is_a_table:
        written = tf.raw_ops.ResourceScatterUpdate(
            resource=variable.handle, indices=rows, updates=values
        )
        # From then on, TensorFlow would copy the table for each request that reads it whole.
        with tf.control_dependencies([written]):
            return tf.raw_ops.DisableCopyOnRead(resource=variable.handle)
    old = variable.read_value()
    new = tf.tensor_scatter_nd_update(old if old.shape.rank else old[None], rows[:, None], values)
    return variable.assign(tf.reshape(new, tf.shape(old)), read_value=False)
