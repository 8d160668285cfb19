"""Finds and writes what has changed since a model's last updatable export or delta.

It compares a fingerprint of each row with the one that the server's row has. So a step has nothing
to note, and no way of changing a weight can be missed, not even going back to a checkpoint.
"""

from __future__ import annotations

import dataclasses
import os
import weakref
from typing import Self

import keras
import numpy as np
import tensorflow as tf

from tf_sparse_ops._src.export.snapshot import Snapshot, Weight, ids_and_rows
from tf_sparse_ops._src.export.staging import write_whole
from tf_sparse_ops._src.export.updating import MAGIC, checksum_of
from tf_sparse_ops._src.row_variable import Array


@dataclasses.dataclass(frozen=True)
class Chain:
    """What a server has that has loaded an export, and taken its deltas so far."""

    name: str
    path: str
    bits: int
    deltas: int
    kinds: list[tuple[str, tuple[int, ...]]]
    fingerprints: list[Array]
    ids: list[Array]
    """For each map, `[rows, 2]`: each row's id, and whether it has one."""
    last_delta: str | None = None

    @classmethod
    def at(cls, snapshot: Snapshot, name: str, path: str, bits: int, deltas: int = 0) -> Self:
        kinds = [(w.variable.dtype, tuple(w.variable.shape[1:])) for w in snapshot.weights]
        owners = (table.map.own("owners") for table in snapshot.maps)
        ids = [np.minimum(each, [np.iinfo(np.int64).max, 1], out=each) for each in owners]
        return cls(name, path, bits, deltas, kinds, list(map(_fingerprints, snapshot.weights)), ids)


CHAINS: weakref.WeakKeyDictionary[keras.Layer, Chain] = weakref.WeakKeyDictionary()


def export_delta(model: keras.layers.Layer, path: str | os.PathLike[str]) -> None:
    """Writes what has changed since the model's last updatable export, or its last delta.

    The export's `update` takes the file's bytes, and then answers as a new export would.

    >>> model = keras.Sequential([keras.Input([1], dtype="int64"), tso.layers.EmbeddingBag(2, 1)])
    >>> tso.export(model, "served", updatable=True)
    >>> server = tf.saved_model.load("served")
    >>> model.set_weights([np.array([[3.0], [4.0]])])
    >>> tso.export_delta(model, "first.delta")
    >>> int(server.update(tf.io.read_file("first.delta"))), server.serve([[1]]).numpy().tolist()
    (1, [[4.0]])

    Args:
        model: The model, of which this process has made an export with `updatable=True`.
        path: The file to write. It appears whole or not at all.
    """
    if (before := CHAINS.get(model)) is None:
        raise ValueError(
            "This process does not know what the server has of the model. Call `tso.export` with "
            "`updatable=True` first, and have the server load that."
        )
    snapshot = Snapshot(model, before.bits, hashes_maps=True)
    after = Chain.at(snapshot, before.name, before.path, before.bits, before.deltas + 1)
    if (after.kinds, len(after.ids)) != (before.kinds, len(before.ids)):
        raise ValueError("The model has other weights than its export, so it needs a new export")

    pieces = [tf.constant(after.name), tf.constant(after.deltas, tf.int64)]
    for weight, old, new in zip(
        snapshot.weights, before.fingerprints, after.fingerprints, strict=True
    ):
        size, rows, values = weight.changes(_changed_rows(old, new))
        narrow = tf.constant(rows.astype(np.uint32).view(np.int32))
        pieces += [tf.constant(size, tf.int64), narrow, tf.constant(values, weight.variable.dtype)]
    for table, old, new in zip(snapshot.maps, before.ids, after.ids, strict=True):
        for ids, others in (old, new), (new, old):
            rows = _changed_rows(others, ids)
            rows = rows[ids[rows, 1] > 0]
            pieces.append(tf.constant(ids_and_rows(table, rows, ids[rows, 0])))

    def write() -> None:
        content = tf.io.serialize_tensor(tf.stack(list(map(tf.io.serialize_tensor, pieces))))
        write_whole(
            os.fspath(path), MAGIC + checksum_of(content).numpy().tobytes() + content.numpy()
        )

    snapshot.write_together(write)
    CHAINS[model] = dataclasses.replace(after, last_delta=os.fspath(path))


def _fingerprints(weight: Weight) -> Array:
    with tf.device("CPU:0"):
        return np.asarray(tf.fingerprint(weight.values())).view(np.int64)


def _changed_rows(old: Array, new: Array) -> Array:
    """Of `new`, whose further rows count too."""
    common = min(len(old), len(new))
    places = np.flatnonzero(old[:common] != new[:common]) // new.shape[1]
    return np.concatenate([np.unique(places), np.arange(common, len(new))])
