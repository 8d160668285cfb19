"""Eviction during `fit`."""

from __future__ import annotations

from typing import Any

import keras

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.compat.layers import all_layers_of
from tf_sparse_ops._src.optim.optimizers.counting import calls_of
from tf_sparse_ops._src.tables.layers.collection import EmbeddingCollection


class Evict(keras.callbacks.Callback):
    """Calls `evict` on each `EmbeddingCollection` of the model, with the model's optimizer.

    Steps are counted on from the optimizer's, so a resumed run evicts where it would have.

    >>> ids = {"user": keras.Input([], dtype="int64", name="user")}
    >>> tables = {"user": tso.Table(9, 1, ids="dynamic")}
    >>> embed = tso.layers.EmbeddingCollection(tables, concat=True)
    >>> model = keras.Model(ids, embed(ids))
    >>> model.compile(tso.optimizers.Adam(), "mse")
    >>> evict = tso.callbacks.Evict(unseen_for=1, every=2)
    >>> x, y = {"user": tf.constant([70, 80, 90])}, tf.ones(3)
    >>> _ = model.fit(x, y, batch_size=1, shuffle=False, callbacks=[evict], verbose=0)
    >>> sorted(embed.vocabulary("user").tolist()), evict.freed
    ([80, 90], 1)

    Args:
        unseen_for: A row is freed if none of its layer's last so many training calls has read it.
            A layer that two towers call makes two calls in each step.
        every: How many steps lie between evictions. Each takes time in proportion to the capacity.
        reset_counts: Whether each eviction also forgets the counts of the ids that have no row.
    """

    def __init__(self, unseen_for: int, every: int, *, reset_counts: bool = False) -> None:
        super().__init__()
        self.unseen_for = arguments.integer("unseen_for", unseen_for, 0, 2**62)
        self.every = arguments.integer("every", every, 1, 2**62)
        self.reset_counts = reset_counts
        self.freed = 0
        """The rows freed so far."""

    def _collections(self) -> list[EmbeddingCollection]:
        return [each for each in all_layers_of(self.model) if isinstance(each, EmbeddingCollection)]

    def _has_a_dynamic_table(self) -> bool:
        tables = (table for layer in self._collections() for table in layer.tables.values())
        return any(table.ids == "dynamic" for table in tables)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._steps = self._steps_before_epoch = int(calls_of(self.model.optimizer).numpy())

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        # Only now is a subclassed model sure to have made its layers.
        if batch < self.model.steps_per_execution and not self._has_a_dynamic_table():
            raise ValueError('`Evict` found no table with `ids="dynamic"` in the model')
        # With `steps_per_execution`, several steps may have passed.
        before, self._steps = self._steps, self._steps_before_epoch + batch + 1
        if self._steps // self.every == before // self.every:
            return
        for layer in self._collections():
            self.freed += layer.evict(
                self.unseen_for, self.model.optimizer, reset_counts=self.reset_counts
            )
