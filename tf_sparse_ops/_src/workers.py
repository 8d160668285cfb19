"""What the workers of a `ShardedStrategy` say to each other, through TensorFlow's collectives.

Every worker makes the same calls in the same order. TensorFlow binds a collective's key to one
shape, and workers may trace a step at different times. So a message is padded to one of a few
sizes, and its key comes from that size as the step runs.
"""

import dataclasses
import os
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tf_sparse_ops._src.library import raw_ops

_GROUP_KEY = 0x7350
# Each is at most a sixteenth above the last.
_SIZES = np.unique(np.minimum(np.ceil(8 * 1.06 ** np.arange(340)), 2**31 - 1)).astype(np.int64)
_KINDS = [("exchange", tf.int32), ("gather", tf.int32)]
_KINDS += [("sum", dtype) for dtype in (tf.float32, tf.float64, tf.int64)]
_SLAB_BYTES = 1 << 24


@dataclasses.dataclass(frozen=True)
class Workers:
    index: int
    count: int
    host: str
    """This worker's CPU."""
    turn: tf.Variable | None
    """A graph runs the ops that hold this in the order of its program."""

    def for_input_pipelines(self) -> "Workers":
        """With keys of their own, as a graph may fetch a batch while it runs other collectives."""
        return dataclasses.replace(self, turn=None)

    def exchange(
        self, parts: Sequence[tf.Tensor], sent: tf.Tensor, received: tf.Tensor, most: tf.Tensor
    ) -> list[tf.Tensor]:
        """Sends `sent[w, p]` rows of part `p` to worker `w`, and gets `received[w, p]` from it.

        A part has its rows in the order of the workers. `most` is the bytes of the largest message
        between any two workers.
        """
        with tf.device(self.host):
            words, key = self._padded("exchange", tf.int32, (most + 3) // 4)
            messages = raw_ops.tso_pack_messages(list(parts), sent, words)
            messages = self._run(tf.raw_ops.CollectiveAllToAllV2, messages, key)
            return _unpacked(messages, received, parts)

    def exchange_lists(self, lists: tf.Tensor) -> tf.Tensor:
        """Row `w` goes to worker `w`, and that of the result has come from it."""
        ones = tf.ones([self.count, 1], tf.int64)
        return self.exchange([lists], ones, ones, tf.constant(bytes_of_a_row(lists), tf.int64))[0]

    def stacked(self, values: tf.Tensor) -> tf.Tensor:
        """Every worker's, along a new first axis. They have one shape, which is known."""
        ones = tf.ones([self.count, 1], tf.int64)
        most = tf.constant(bytes_of_a_row(values[None]), tf.int64)
        return self._gathered([values[None]], ones, most)[0]

    def gather(self, parts: Sequence[tf.Tensor]) -> tuple[list[tf.Tensor], tf.Tensor]:
        """The rows that all workers have of each part, and `[workers, parts]` counts of them."""
        with tf.device(self.host):
            counts = self.stacked(tf.stack([tf.shape(part, tf.int64)[0] for part in parts]))
            return self._gathered(parts, counts, largest_message(counts, parts)), counts

    def _gathered(
        self, parts: Sequence[tf.Tensor], counts: tf.Tensor, most: tf.Tensor
    ) -> list[tf.Tensor]:
        with tf.device(self.host):
            words, key = self._padded("gather", tf.int32, (most + 3) // 4)
            own = counts[self.index : self.index + 1]
            message = raw_ops.tso_pack_messages(list(parts), own, words)
            return _unpacked(self._run(tf.raw_ops.CollectiveGatherV2, message, key), counts, parts)

    def concat(self, values: tf.Tensor, axis: int = 0) -> tf.Tensor:
        """For a tensor of any type, whose other sizes agree but need not be known."""
        (data,), counts = self.gather([tf.io.decode_raw(tf.io.serialize_tensor(values), tf.uint8)])
        each = tf.split(data, counts[:, 0], num=self.count)
        parsed = [tf.io.parse_tensor(as_string(one), values.dtype) for one in each]
        shape = None if values.shape.rank is None else values.shape.as_list()
        if shape:
            shape[axis] = None
        return tf.ensure_shape(tf.concat(parsed, axis), shape)

    def sum(self, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """In one collective for each kind of number. A half type comes back as float32."""
        results, kinds = list(tensors), [_type_of_sum(each.dtype) for each in tensors]
        for dtype in dict.fromkeys(kinds):
            places = [place for place, kind in enumerate(kinds) if kind == dtype]
            lists = [tf.reshape(tf.cast(tensors[place], dtype), [-1]) for place in places]
            with tf.device(self.host):
                sizes = [tf.size(each, tf.int64) for each in lists]
                padded, key = self._padded("sum", dtype, total := tf.add_n(sizes))
                joined = tf.concat([*lists, tf.zeros([padded - total], dtype)], axis=0)
                options = {"merge_op": "Add", "final_op": "Id"}
                joined = self._run(tf.raw_ops.CollectiveReduceV2, joined, key, **options)
                sums = tf.split(joined, tf.stack([*sizes, padded - total]), num=len(sizes) + 1)
            for place, own in zip(places, sums, strict=False):
                given = tensors[place]
                own = tf.ensure_shape(tf.reshape(own, tf.shape(given)), given.shape)
                results[place] = tf.cast(own, given.dtype) if given.dtype.is_integer else own
        return results

    def arrays(self, array: npt.NDArray[Any]) -> list[npt.NDArray[Any]]:
        """Every worker's, a slab at a time. They may differ in their number of rows."""
        lengths = self.stacked(tf.constant([len(array)], tf.int64)).numpy()[:, 0]
        results = [np.empty([length, *array.shape[1:]], array.dtype) for length in lengths]
        step = max(_SLAB_BYTES // max(array[:1].nbytes, results[lengths.argmax()][:1].nbytes, 1), 1)
        for first in range(0, lengths.max(), step):
            (rows,), counts = self.gather([tf.constant(array[first : first + step])])
            for result, slab in zip(results, tf.split(rows, counts[:, 0]), strict=True):
                result[first : first + step] = slab
        return results

    def rows_at_first(self, array: npt.NDArray[Any]) -> npt.NDArray[Any]:
        """The first worker gets the rows of all, and the others none."""
        lengths = self.stacked(tf.constant(len(array), tf.int64)).numpy()
        row_bytes = bytes_of_a_row(tf.constant(array[:0]))
        step, slabs = max(_SLAB_BYTES // self.count // max(row_bytes, 1), 1), [array[:0]]
        for first in range(0, lengths.max(), step):
            sizes = np.clip(lengths - first, 0, step)[:, None]
            sent = (np.arange(self.count)[:, None] == 0) * sizes[self.index]
            counts = tf.constant(sent), tf.constant(sizes * (self.index == 0))
            slab, most = (
                tf.constant(array[first : first + step]),
                tf.constant(sizes.max() * row_bytes),
            )
            slabs.append(self.exchange([slab], *counts, most)[0].numpy())
        return np.concatenate(slabs)

    def leave_a_shared_file_to_the_first(self, file: Any) -> None:
        """Keras has each worker open the path itself, and their writes would mix. None is none."""
        if file is None:
            return
        own = f"{os.path.realpath(file.name)} {os.fstat(file.fileno()).st_ino}"
        if self.texts(own).index(own) < self.index:
            with tempfile.TemporaryFile() as elsewhere:
                os.dup2(elsewhere.fileno(), file.fileno())

    def texts(self, text: str) -> list[str]:
        """Every worker's. No worker gets them before all have given theirs."""
        own = np.frombuffer(text.encode(errors="replace"), np.uint8)
        return [each.tobytes().decode() for each in self.arrays(own)]

    def do_together(self, work: Callable[[], object]) -> None:
        """Waits for all to have done their own work, and raises everywhere if one has failed."""
        try:
            work()
        except Exception as error:
            self.texts(f"{type(error).__name__}: {error}")
            raise
        for index, fault in enumerate(self.texts("")):
            if fault:
                raise RuntimeError(f"Worker {index} failed with {fault}")

    def _padded(self, kind: str, dtype: tf.DType, size: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The size of the message, and its key."""
        first_key = (2 * _KINDS.index((kind, dtype)) + (self.turn is None)) * len(_SIZES) + 1
        place = tf.searchsorted(_SIZES, tf.reshape(size, [1]))[0]
        return tf.gather(_SIZES, place), first_key + place

    def _run(self, op: Any, message: tf.Tensor, key: tf.Tensor, **options: Any) -> tf.Tensor:
        return op(
            input=message,
            group_size=self.count,
            group_key=_GROUP_KEY,
            instance_key=key,
            ordering_token=[] if self.turn is None else [self.turn.handle],
            **options,
        )


def current_workers() -> Workers | None:
    """Those of the strategy in scope, if it is ours and has more than one."""
    workers: Workers | None = getattr(tf.distribute.get_strategy().extended, "workers", None)
    return workers


def bytes_of_a_row(part: tf.Tensor) -> int:
    return int(part.shape[1:].num_elements() * part.dtype.size)


def largest_message(counts: tf.Tensor, parts: Sequence[Any]) -> tf.Tensor:
    """In bytes, for `[workers, parts]` counts of rows."""
    return tf.reduce_max(tf.reduce_sum(counts * list(map(bytes_of_a_row, parts)), axis=1))


def as_string(data: tf.Tensor) -> tf.Tensor:
    """The reverse of `tf.io.decode_raw` for uint8."""
    return tf.strings.reduce_join(
        tf.gather([bytes([i]) for i in range(256)], tf.cast(data, "int32"))
    )


def _unpacked(messages: tf.Tensor, counts: tf.Tensor, like: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    dtypes, shapes = [part.dtype for part in like], [part.shape[1:] for part in like]
    return list(raw_ops.tso_unpack_messages(messages, counts, T=dtypes, row_shapes=shapes))


def _type_of_sum(dtype: tf.DType) -> tf.DType:
    return tf.int64 if dtype.is_integer else tf.float64 if dtype == tf.float64 else tf.float32


for _op in "PackMessages", "UnpackMessages":
    tf.no_gradient(f"Tso>{_op}")
