"""Many tables and features in one layer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self, Unpack

import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tf_sparse_ops._src import arguments, target
from tf_sparse_ops._src.compat.layers import set_keras_mask
from tf_sparse_ops._src.kernel_layer import serializable
from tf_sparse_ops._src.tables import config as configs
from tf_sparse_ops._src.tables.config import Feature, Table
from tf_sparse_ops._src.tables.features import Results, placeholder_results
from tf_sparse_ops._src.tables.layers import inputs as reading
from tf_sparse_ops._src.tables.layers.dynamic import look_up_here
from tf_sparse_ops._src.tables.layers.exchange import look_up_on_workers
from tf_sparse_ops._src.tables.layers.id_kinds import kind_of, unmatched_padding
from tf_sparse_ops._src.tables.layers.masks import MaskOf
from tf_sparse_ops._src.tables.layers.named_tables import NamedTables
from tf_sparse_ops._src.tables.specs import Features, TableSpec
from tf_sparse_ops._src.tables.storage import interrupts
from tf_sparse_ops._src.tables.storage.table import StoredTable
from tf_sparse_ops._src.types import BagsLike, LayerOptions, Shape, TensorLike


@serializable
class EmbeddingCollection(NamedTables):
    """Embeds many features in many tables, with one kernel call for all the lookups.

    >>> embed = tso.layers.EmbeddingCollection(
    ...     {"users": tso.Table(1000, 8, ids="dynamic"), "items": tso.Table(500, 16)},
    ...     {"user": "users", "item": "items", "seen": tso.Feature("items", "mean", padding_id=0)},
    ...     concat=True,
    ... )
    >>> batch = {"user": ["ann", "bo"], "item": [7, 9], "seen": [[3, 4], [5, 0]]}
    >>> embed({name: tf.constant(ids) for name, ids in batch.items()}, training=True).shape
    TensorShape([2, 40])

    Args:
        tables: A `tso.Table` for each name. Weights are saved under these names.
        features: A `tso.Feature`, or the name of a table, for each name. By default each table is
            a feature of the same name.
        concat: Whether to join the results, in the order of `features`.
        **kwargs: The options of every Keras layer, such as `name`.

    Call arguments:
        inputs: A dict. An entry is `[B]`, one id for each example, or bags: dense `[B, L]`, ragged
            or sparse. Other entries are ignored, and a feature that has none is left out. Or one
            `[B, F]` or `[B, F, L]` tensor, with the entries in the order of `features`.
        per_id_weights: A dict of factors for some features, each in the layout of its ids.
        training: Whether dynamic tables count and admit ids.

    Returns:
        A dict of `[B, dim]`, or with `"single"` of a vector for each id. With `concat`, one
        `[B, total width]` tensor, in which a sequence is flattened.
    """

    def __init__(
        self,
        tables: Mapping[str, Table],
        features: Mapping[str, Feature | str] | None = None,
        concat: bool = False,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(*configs.checked(tables, features), bool(concat), **kwargs)

    @property
    def tables(self) -> dict[str, Table]:
        return dict(self._described.tables)

    @property
    def features(self) -> dict[str, Feature]:
        return dict(self._described.features)

    def _spec_of(self, name: str) -> TableSpec:
        """For a dynamic table, it describes the lookup of the rows that the map gives."""
        config, table = self._described.tables[name], self._state.tables[name]
        index = "index_or_skip" if config.unknown == "skip" else "index"
        seed = arguments.hashed_id("seed", configs.seed_of(name))
        ids = "hash" if config.ids == "hash" else index
        return table.own_spec()._replace(rows=table.layout.rows, ids=ids, seed=seed)

    def call(
        self,
        inputs: Mapping[str, BagsLike] | TensorLike,
        per_id_weights: Mapping[str, BagsLike] | None = None,
        training: bool | None = None,
    ) -> dict[str, tf.Tensor | tf.RaggedTensor] | tf.Tensor:
        self._note_read()
        weights = {} if per_id_weights is None else per_id_weights
        has_maps = any(table.ids == "dynamic" for table in self._described.tables.values())
        inputs = reading.by_key(self._described.features, inputs, has_maps=has_maps)
        features = reading.present(self._described.features, inputs, weights, self.concat)
        tables, read = self._state.tables, sorted({f.table for f in features.values()})
        place_of, given, labels = {name: place for place, name in enumerate(read)}, [], {}
        for name, f in features.items():
            ids, config = inputs[reading.key_of(name, f)], self._described.tables[f.table]
            table = config, tables[f.table].rows.dtype, place_of[f.table]
            given.append(reading.read(name, f, *table, ids, weights.get(name)))
            if self.concat and given[-1].restore:
                reading.refuse_uneven_concat(name)
            if config.ids != "index":
                labels[f"Feature {name!r}"] = ids
                if fault := unmatched_padding(f.padding_id, ids):
                    self._refuse(f"In feature {name!r}, {fault}")

        call = Features([each.feature for each in given], [*map(self._spec_of, read)], self.concat)
        dtype = tf.as_dtype(self.compute_dtype)
        if target.current().is_for_shapes:
            results = placeholder_results(call, dtype)
        else:
            with self._state.kinds.meeting(labels):
                look_up = look_up_on_workers if tables[read[0]].workers else look_up_here
                results = look_up(call, tables, read, training, dtype)
        return results.vectors[0] if self.concat else self._by_feature(given, results)

    def _by_feature(self, given: list[reading.Input], results: Results) -> dict[str, Any]:
        outputs, masks = {}, iter(results.masks)
        for (feature, restore), vectors in zip(given, results.vectors, strict=True):
            output = outputs[feature.name] = restore(vectors) if restore else vectors
            mask = next(masks) if feature.combiner == "single" else None
            if not isinstance(output, tf.RaggedTensor) and self._is_masked(
                feature.name, output, bool(restore)
            ):
                set_keras_mask(output, restore(tf.cast(mask, tf.int32)) > 0 if restore else mask)
        return outputs

    def _is_masked(self, name: str, output: Any, was_sparse: bool) -> bool:
        """A mask on one vector for each example would drop examples from the loss."""
        feature = self._described.features[name]
        skips = self._described.tables[feature.table]._may_lack_a_row()
        has_gaps = skips or was_sparse or (feature.padding_id, feature.max_length) != (None, None)
        return len(output.shape) == 3 and has_gaps

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> None:
        """The outputs come with their masks."""

    def symbolic_call(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        outputs = super().symbolic_call(inputs, *args, **kwargs)
        for name, output in () if self.concat else outputs.items():
            ids = self._given_for(name, inputs)
            if not output.ragged and self._is_masked(name, output, getattr(ids, "sparse", False)):
                set_keras_mask(output, MaskOf()(output))
        return outputs

    def compute_output_spec(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        outputs = super().compute_output_spec(inputs, *args, **kwargs)
        # Keras traces a ragged input as a dense one.
        for name, feature in self._described.features.items():
            ids = self._given_for(name, inputs)
            if getattr(ids, "ragged", False) and reading.has_vector_per_id(feature):
                if self.concat:
                    reading.refuse_uneven_concat(name)
                outputs[name] = keras.KerasTensor(
                    outputs[name].shape, outputs[name].dtype, ragged=True
                )
        return outputs

    def _given_for(self, name: str, inputs: Any) -> Any:
        key = reading.key_of(name, self._described.features[name])
        return inputs.get(key) if isinstance(inputs, Mapping) else inputs

    def compute_output_shape(
        self, inputs_shape: Mapping[str, Shape] | Shape
    ) -> dict[str, Shape] | Shape:
        self._built_tables()
        inputs = keras.tree.map_shape_structure(
            lambda shape: keras.KerasTensor(shape, "int64"), inputs_shape
        )
        outputs = self.compute_output_spec(inputs)
        return (
            outputs.shape if self.concat else {name: each.shape for name, each in outputs.items()}
        )

    def get_table(self, name: str) -> npt.NDArray[np.floating]:
        """Copies a table's rows.

        >>> tso.layers.EmbeddingCollection({"items": tso.Table(9, 4)}).get_table("items").shape
        (9, 4)

        Args:
            name: The table's name.

        Returns:
            `[rows, dim]`. A dynamic table gives a row for each id of `vocabulary`, in that order.
        """
        _require_eager("get_table")
        return self._stored(name).read()

    def set_table(self, name: str, values: TensorLike, ids: TensorLike | None = None) -> None:
        """Writes the first `len(values)` rows that `get_table` gives.

        >>> embed = tso.layers.EmbeddingCollection({"city": tso.Table(9, 1, ids="dynamic")})
        >>> embed.set_table("city", [[1.0], [2.0]], ids=["Oslo", "Lima"])
        >>> embed({"city": tf.constant(["Lima", "Pune"])})["city"].numpy().tolist()
        [[2.0], [0.0]]

        Args:
            name: The table's name.
            values: `[n, dim]`.
            ids: For a dynamic table, `n` distinct integers or strings. It admits them at once, and
                writes their rows in place of its first ones.
        """
        _require_eager("set_table")
        readers = [each for each, f in self._described.features.items() if f.table == name]
        # Integers say nothing: they may be the hashes that `vocabulary` gives for strings.
        are_known = ids is not None and len(readers) == 1 and kind_of(ids) == "strings"
        with self._state.kinds.meeting({f"Feature {readers[0]!r}": ids} if are_known else {}):
            self._stored(name).write(values, ids)

    def vocabulary(self, name: str) -> npt.NDArray[np.int64]:
        """Lists the ids that have a row in a dynamic table.

        >>> embed = tso.layers.EmbeddingCollection({"user": tso.Table(9, 4, ids="dynamic")})
        >>> _ = embed({"user": tf.constant([10**12, -5, -5])}, training=True)
        >>> embed.vocabulary("user").tolist()
        [-5, 1000000000000]

        Args:
            name: The table's name.

        Returns:
            int64 ids. A string is there as `tf.strings.to_hash_bucket_fast(id, 2**63 - 1)`.
        """
        _require_eager("vocabulary")
        return self._stored(name).vocabulary()

    def stats(self, name: str) -> dict[str, int]:
        """Says how full a dynamic table is, and what it has done so far.

        >>> embed = tso.layers.EmbeddingCollection({"user": tso.Table(2, 4, ids="dynamic")})
        >>> _ = embed({"user": tf.constant([7, 8, 9])}, training=True)
        >>> embed.stats("user")
        {'size': 3, 'capacity': 3, 'admitted': 3, 'evicted': 0, 'turned_away': 0}

        Args:
            name: The table's name.

        Returns:
            `size`, the ids that have a row, and `capacity`, those that fit before it grows. Then
            how often an id was `admitted`, `evicted` (also if replaced or removed) and
            `turned_away`.
        """
        _require_eager("stats")
        return self._stored(name).stats()

    def remove(self, name: str, ids: TensorLike, optimizer: keras.Optimizer | None = None) -> int:
        """Frees the rows of these ids in a dynamic table, and wipes their vectors and state.

        >>> embed = tso.layers.EmbeddingCollection({"user": tso.Table(9, 4, ids="dynamic")})
        >>> _ = embed({"user": tf.constant(["ann", "bo"])}, training=True)
        >>> embed.remove("user", ["ann", "cy"])
        1

        Args:
            name: The table's name.
            ids: Integers or strings. Those that have no row are ignored.
            optimizer: As in `evict`.

        Returns:
            The number of rows freed.
        """
        _require_eager("remove")
        table = self._stored(name)
        # Integers may also be the hashes that `vocabulary` gives for strings.
        rows = table.own_rows_of(ids)
        if kind_of(ids) == "strings" or not table.summed([len(rows)])[0]:
            self._state.kinds.check_some_has_met(self._labels_of(name), "`remove`", ids)
        return _free([(table, rows)], optimizer, reset_counts=False)

    def evict(
        self,
        unseen_for: int,
        optimizer: keras.Optimizer | None = None,
        *,
        reset_counts: bool = False,
    ) -> int:
        """Frees the rows of dynamic tables that none of the last `unseen_for` training calls read.

        The rows get new initial values, and fresh state in our optimizers. Frozen tables keep their
        ids.

        >>> embed = tso.layers.EmbeddingCollection({"user": tso.Table(9, 4, ids="dynamic")})
        >>> for users in [1, 2, 3], [3]:
        ...     _ = embed({"user": tf.constant(users)}, training=True)
        >>> embed.evict(unseen_for=1)
        2

        Args:
            unseen_for: A number of this layer's training calls.
            optimizer: The one that trains the tables, if it is Keras's, so that its state for the
                freed rows starts afresh too.
            reset_counts: Whether to forget how often the ids that have no row were seen, too.

        Returns:
            The number of rows freed.
        """
        _require_eager("evict")
        unseen_for = arguments.integer("unseen_for", unseen_for, 0, 2**62)
        tables = (each for each in self._built_tables().values() if each.is_dynamic and each.trains)
        return _free([(t, t.map.stale_rows(unseen_for)) for t in tables], optimizer, reset_counts)

    def _take_kinds_of(self, old: Self, table: str) -> None:
        """Whether this table's features have had strings or integers, as an older layer knows."""
        labels = self._labels_of(table)
        known = {label: kind for label, kind in old._state.kinds.saved().items() if label in labels}
        self._state.kinds.load(self._state.kinds.saved() | known, was_traced=self._state.was_traced)

    def _labels_of(self, table: str) -> list[str]:
        return [f"Feature {name!r}" for name, f in self.features.items() if f.table == table]

    def _stored(self, name: str) -> StoredTable:
        if name not in self._described.tables:
            raise ValueError(
                f"`name` = {name!r} is not one of the tables {[*self._described.tables]}"
            )
        return self._built_tables()[name]


def _require_eager(method: str) -> None:
    if not tf.executing_eagerly():
        raise TypeError(
            f"`{method}` works on the host, between steps, so a traced function or a model's "
            "`call` cannot use it. To read a table there, as for a tied output layer, give the "
            "collection a feature with all the ids."
        )


def _free(
    rows: Sequence[tuple[StoredTable, npt.NDArray[np.int64]]],
    optimizer: keras.Optimizer | None,
    reset_counts: bool,
) -> int:
    """These rows of each table's map: all of them, or after Ctrl-C none."""
    if not isinstance(optimizer, keras.Optimizer | None):
        raise TypeError(f"`optimizer` must be an optimizer, but is {optimizer!r}")
    changes = [table.plan_freeing(own, optimizer, reset_counts) for table, own in rows]

    def change_all() -> None:
        for change in changes:
            change()

    interrupts.finish(change_all)
    return rows[0][0].summed([sum(len(own) for _, own in rows)])[0] if rows else 0
