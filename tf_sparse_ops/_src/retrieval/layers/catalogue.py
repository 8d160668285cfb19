"""Which items a retrieval model scores in a call."""

from __future__ import annotations

from typing import Any, Unpack

import keras
import numpy as np
import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.kernel_layer import SeededLayer, serializable
from tf_sparse_ops._src.retrieval.ids import as_own_ids, keys_of, rows_of_targets
from tf_sparse_ops._src.retrieval.layers.places import Sequences
from tf_sparse_ops._src.types import LayerOptions, TensorLike


@serializable
class Catalogue(SeededLayer):
    """Holds the ids of all items, and gives those that `Retrieval` is to score.

    That is all of them, except in training with `negatives`. Then it is the batch's targets and
    some drawn items, each once. It counts the targets that it meets, to know the chance of each.

    >>> films = tso.layers.Catalogue([30, 10, 20], negatives=0)
    >>> ids, log_q = films(tf.constant([20, 30, 20]), training=True)
    >>> ids.numpy().tolist(), films(None)[0].numpy().tolist()
    ([20, 30], [10, 20, 30])

    Args:
        ids: Integers or strings, in any order. They are saved with the model.
        negatives: How many items to draw evenly in a step, beside the targets of the batch. With
            `None`, training scores all items.
        seed: Seeds the draws.
        **kwargs: The options of every Keras layer, such as `name`.

    Call arguments:
        targets: The targets of `Retrieval`, or `None`.
        training: Whether to sample.

    Returns:
        The `ids` and the `log_q` of `Retrieval`, each `[N]`. Look the ids up in a table, or pass
        them through the item tower, for its `items`.
    """

    config_names = ("negatives", "seed")

    def __init__(
        self,
        ids: TensorLike,
        negatives: int | None = None,
        seed: int | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self.negatives = None if negatives is None else arguments.integer("negatives", negatives)
        self.seed = seed
        with tf.init_scope():
            given = as_own_ids("ids", ids)
            arguments.check_rank("ids", given, 1)
            keys, places = np.unique(keys_of(given), return_index=True)
            if -1 in keys or not len(keys):
                raise ValueError('`ids` must hold an id at least, and neither -1 nor "", which pad')
            self._ids, self._keys = tf.gather(given, places), tf.constant(keys)
        if self.negatives is not None:
            self.seed_generator = keras.random.SeedGenerator(seed)
            self.counts, self.total = (
                self.add_weight(shape, "zeros", "int64", trainable=False, name=name)
                for name, shape in (("counts", keys.shape), ("total", ()))
            )
        self.built = True

    def call(
        self, targets: Sequences | None, training: bool | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        size = self._keys.shape[0]
        if targets is None or not training or self.negatives is None:
            return tf.identity(self._ids), tf.zeros([size], self.variable_dtype)
        wanted = self._rows_of(targets)
        batch = tf.size(wanted, tf.int64)
        self.counts.value.scatter_add(tf.IndexedSlices(tf.ones_like(wanted), wanted))
        self.total.assign_add(batch)
        drawn = tf.random.stateless_uniform(
            [self.negatives], self.seed_generator.next(), 0, size, tf.int64
        )
        rows = tf.unique(tf.concat([wanted, drawn], axis=0)).y

        # The chance that an item is neither a target of the batch nor drawn.
        shares = tf.gather(self.counts.value, rows) / tf.maximum(self.total.value, 1)
        log_absent = tf.math.xlog1py(tf.cast(batch, tf.float64), -shares)
        log_absent += tf.math.xlog1py(np.float64(self.negatives), np.float64(-1 / size))
        log_q = tf.math.log(-tf.math.expm1(log_absent))
        return tf.gather(self._ids, rows), tf.cast(log_q, self.variable_dtype)

    def _rows_of(self, targets: Sequences) -> tf.Tensor:
        """Without the padding."""
        flat = targets.flat_values if isinstance(targets, tf.RaggedTensor) else targets
        ids = tf.reshape(as_own_ids("targets", flat, self._ids), [-1])
        keys, last = keys_of(ids), self._keys.shape[0] - 1
        rows = tf.minimum(tf.searchsorted(self._keys, keys, out_type=tf.int64), last)
        rows = rows_of_targets(ids, tf.where(tf.gather(self._keys, rows) == keys, rows, -1))
        return rows[rows >= 0]

    def compute_mask(self, targets: Any, previous_mask: Any = None) -> None:
        """The items have nothing to do with the places of the targets."""

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        types = self._ids.dtype.name, self.variable_dtype
        return tuple(keras.KerasTensor((None,), dtype) for dtype in types)

    def get_config(self) -> dict[str, Any]:
        ids = self._ids.numpy().tolist()
        return super().get_config() | {"ids": list(map(_as_json, ids))}


def _as_json(one_id: int | bytes) -> int | str:
    return one_id.decode() if isinstance(one_id, bytes) else one_id
