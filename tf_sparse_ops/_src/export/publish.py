"""Exporting during `fit`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

import keras
import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.export.deltas import CHAINS, export_delta
from tf_sparse_ops._src.export.saved_model import Specs, export


class ExportOptions(TypedDict, total=False):
    """What `tso.export` takes."""

    input_signature: Sequence[Specs] | None
    kernels: bool
    quantize: str | None
    max_stated_size: int


class Publish(keras.callbacks.Callback):
    """Writes an updatable export to `folder/base`, and then deltas to `folder/deltas`.

    Their names sort in order. A later `fit` of the same model goes on with them. Another process
    does not know what the server has, so it writes a new `base` and deletes the old deltas.

    >>> model = keras.Sequential([keras.Input([1], dtype="int64"), tso.layers.EmbeddingBag(9, 1)])
    >>> model.compile(tso.optimizers.Adam(), "mse")
    >>> publish = tso.callbacks.Publish("live", every=2)
    >>> _ = model.fit(np.arange(3)[:, None], np.ones(3), 1, callbacks=[publish], verbose=0)
    >>> sorted(tf.io.gfile.listdir("live/deltas"))
    ['000000001.delta', '000000002.delta']

    Args:
        folder: Where they go.
        every: How many steps lie between deltas. There is one more at the end of `fit`.
        **export_options: Those of `tso.export`, such as `kernels` and `quantize`.
    """

    def __init__(
        self, folder: str | os.PathLike[str], every: int, **export_options: Unpack[ExportOptions]
    ) -> None:
        super().__init__()
        self.every = arguments.integer("every", every, 1, 2**62)
        self._options: dict[str, Any] = dict(export_options)
        if self._options.pop("updatable", True) is not True:
            raise ValueError("`Publish` writes deltas, so its export must be `updatable`")
        if unknown := self._options.keys() - ExportOptions.__annotations__.keys():
            raise TypeError(f"`tso.export` has no option {min(unknown)!r}")
        self._base, self._deltas = (
            tf.io.gfile.join(os.fspath(folder), each) for each in ("base", "deltas")
        )
        self._steps = 0

    def on_train_begin(self, logs: Any = None) -> None:
        if self.model.built and not self._has_base():
            self._publish()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._steps_before_epoch = self._steps

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        # With `steps_per_execution`, several steps may have passed.
        before, self._steps = self._steps, self._steps_before_epoch + batch + 1
        if self._steps // self.every != before // self.every or not self._has_base():
            self._publish()

    def on_train_end(self, logs: Any = None) -> None:
        self._publish()

    def publish(self, model: keras.Model) -> None:
        """Writes the next delta, or the export, outside `fit`. Call it after `remove`, for example.

        >>> model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
        >>> tso.callbacks.Publish("now", every=100).publish(model)
        >>> sorted(tf.io.gfile.listdir("now"))
        ['base', 'deltas']

        Args:
            model: The model to publish.
        """
        self.set_model(model)
        self._publish()

    def _has_base(self) -> bool:
        """After a delta that went elsewhere, the folder's chain cannot go on."""
        chain = CHAINS.get(self.model)
        if chain is None or chain.path != self._base:
            return False
        return not chain.deltas or chain.last_delta == self._path_of(chain.deltas)

    def _path_of(self, delta: int) -> str:
        return str(tf.io.gfile.join(self._deltas, f"{delta:09}.delta"))

    def _publish(self) -> None:
        if self._has_base():
            export_delta(self.model, self._path_of(CHAINS[self.model].deltas + 1))
            return
        export(self.model, self._base, updatable=True, **self._options)
        if getattr(self.model.distribute_strategy, "worker_index", 0) == 0:
            if tf.io.gfile.exists(self._deltas):
                tf.io.gfile.rmtree(self._deltas)
            tf.io.gfile.makedirs(self._deltas)
