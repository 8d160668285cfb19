"""Saving during `fit`, and going on from there."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.checkpoint import checkpoint
from tf_sparse_ops._src.compat.strategies import start_fit_at
from tf_sparse_ops._src.optim.optimizers.counting import calls_of


class _Place(tf.train.experimental.PythonState):
    """How far `fit` has come, and its metrics in the present epoch."""

    def __init__(self) -> None:
        self.epoch, self.batches, self.metrics = 0, 0, list[Any]()

    def serialize(self) -> str:
        return json.dumps([self.epoch, self.batches, self.metrics])

    def deserialize(self, string_value: str) -> None:
        self.epoch, self.batches, self.metrics = json.loads(string_value)


class Checkpoint(keras.callbacks.Callback):
    """Saves a `tso.checkpoint` now and then, and at the start of `fit` goes on from the latest.

    It goes on at that epoch and batch, by reading past the batches before it. So `epochs` counts
    from the start of the first run. A kill at any moment leaves a whole checkpoint.

    >>> def run(epochs):
    ...     ids = keras.Input([2], dtype="int64")
    ...     model = keras.Model(ids, tso.layers.EmbeddingBag(9, 1)(ids))
    ...     model.compile(tso.optimizers.Adam(), "mse")
    ...     saving = tso.callbacks.Checkpoint("run", every=100)
    ...     x, y = np.array([[1, 2]]), np.ones(1)
    ...     return model.fit(x, y, epochs=epochs, callbacks=[saving], verbose=0).epoch
    >>> run(2), run(3)
    ([0, 1], [2])

    Args:
        folder: Where the checkpoints go. All workers of a cluster must share it.
        every: How many steps lie between saves. There is one more at the end of `fit`.
        keep: How many of the latest to keep.
    """

    def __init__(self, folder: str | os.PathLike[str], every: int, keep: int = 2) -> None:
        super().__init__()
        self.folder = os.fspath(folder)
        self.every = arguments.integer("every", every, 1, 2**62)
        self.keep = arguments.integer("keep", keep, 1)

    def on_train_begin(self, logs: Any = None) -> None:
        self._place, self._manager, self._to_pass = _Place(), None, 0
        start_fit_at(self.model, None)
        if tf.train.latest_checkpoint(self.folder):
            self._made_manager().restore_or_initialize()
            start_fit_at(self.model, self._place.epoch)
            self._to_pass = self._place.batches
        self._saved_at = self._place.serialize()

    def _made_manager(self) -> tf.train.CheckpointManager:
        """Only after a step is a subclassed model sure to have its weights."""
        if self._manager is None:
            state = checkpoint(self.model, place=self._place)
            self._manager = tf.train.CheckpointManager(state, self.folder, self.keep)
        return self._manager

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        start_fit_at(self.model, None)
        self._place.epoch, self._steps = epoch, int(calls_of(self.model.optimizer).numpy())
        self._place.batches = self._to_pass
        if self._to_pass:
            self.model.train_function = self._passing(self.model.train_function)

    def _passing(self, train: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Stands in for the step, so that `fit` counts the batches that it has had before."""

        def pass_batches(batches: Iterator[Any]) -> Any:
            try:
                for _ in range(min(self.model.steps_per_execution, self._to_pass)):
                    batch = next(batches)
                    if self._to_pass == self._place.batches:
                        self._restore_metrics(batch)
                    self._to_pass -= 1
            except BaseException:
                self._to_pass = 0
                raise
            finally:
                if not self._to_pass:
                    self.model.train_function = train
            return self._logs

        return pass_batches

    def _restore_metrics(self, batch: Any) -> None:
        if len(self.model.metrics_variables) < len(self._place.metrics):  # A batch builds them.
            self.model.make_test_function()
            self.model.test_function(iter([batch]))
        for variable, value in zip(self.model.metrics_variables, self._place.metrics, strict=False):
            variable.assign(np.asarray(value, variable.dtype))
        self._logs = self.model.get_metrics_result()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if batch < self._place.batches:
            return
        before, self._steps = self._steps, self._steps + batch + 1 - self._place.batches
        self._place.batches = batch + 1
        if self._steps // self.every != before // self.every:
            self._place.metrics = [each.numpy().tolist() for each in self.model.metrics_variables]
            self._save()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._place.epoch, self._place.batches, self._place.metrics = epoch + 1, 0, []

    def on_train_end(self, logs: Any = None) -> None:
        start_fit_at(self.model, None)
        if self._place.serialize() != self._saved_at:
            self._save()

    def _save(self) -> None:
        self._made_manager().save()
        self._saved_at = self._place.serialize()
