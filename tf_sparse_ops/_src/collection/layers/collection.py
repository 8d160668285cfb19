"""Many tables and features in one layer."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, Self, Unpack

import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tf_sparse_ops._src import arguments, compat, interrupts, stores
from tf_sparse_ops._src.collection.layers import config as configs
from tf_sparse_ops._src.collection.layers import inputs as reading
from tf_sparse_ops._src.collection.layers.config import Feature, Table
from tf_sparse_ops._src.collection.layers.dynamic import DynamicTables
from tf_sparse_ops._src.collection.layers.masks import MaskOf
from tf_sparse_ops._src.collection.layers.saving import ORDER_KEY, ConcatOrder, load_tables
from tf_sparse_ops._src.collection.layers.stored_table import StoredTable
from tf_sparse_ops._src.collection.lookup import Results, lookup_features, stand_in_results
from tf_sparse_ops._src.collection.specs import Features
from tf_sparse_ops._src.embedding.layers.id_kinds import IdKinds, kind_of, unmatched_padding
from tf_sparse_ops._src.embedding.layers.packing import PackingLayer, packed_rows
from tf_sparse_ops._src.embedding.specs import Packing
from tf_sparse_ops._src.kernel_layer import serializable
from tf_sparse_ops._src.tables import Loaded
from tf_sparse_ops._src.types import BagsLike, LayerOptions, Shape, TensorLike


@dataclasses.dataclass
class _Parts:
    """Apart from the layer, where Keras and TensorFlow would track and reorder the dicts."""

    tables: dict[str, Table]
    features: dict[str, Feature]
    stored: dict[str, StoredTable] = dataclasses.field(default_factory=dict)
    dynamic: DynamicTables = dataclasses.field(default_factory=lambda: DynamicTables([]))
    kinds: IdKinds = dataclasses.field(default_factory=IdKinds)


@serializable
class EmbeddingCollection(PackingLayer):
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
            or sparse. Other entries are ignored, and a feature that has none is left out.
        per_id_weights: A dict of factors for some features, each in the layout of its ids.
        training: Whether dynamic tables count and admit ids.

    Returns:
        A dict of `[B, dim]`, or with `"single"` of a vector for each id. With `concat`, one
        `[B, total width]` tensor, in which a sequence is flattened.
    """

    config_names = ("concat",)

    def __init__(
        self,
        tables: Mapping[str, Table],
        features: Mapping[str, Feature | str] | None = None,
        concat: bool = False,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self._parts = _Parts(*configs.checked(tables, features))
        self.concat = bool(concat)

    @property
    def tables(self) -> dict[str, Table]:
        return dict(self._parts.tables)

    @property
    def features(self) -> dict[str, Feature]:
        return dict(self._parts.features)

    def build(self, input_shape: Any = None) -> None:
        parts = self._parts
        if parts.stored:
            return
        self._choose_packing()
        # An optimizer's state is saved in the order of the weights, so that goes by name too.
        parts.stored = {
            name: StoredTable(self, name, parts.tables[name], self._bits)
            for name in sorted(parts.tables)
        }
        parts.dynamic = DynamicTables(list(parts.stored.values()))

    def _pack(self, bits: int, *, as_zeros: bool) -> list[keras.Variable]:
        tables = self._parts.stored.values()
        old = [shard for table in tables for shard in table.shards]
        packed = [
            None if as_zeros else packed_rows(t.shards, Packing(bits), f"The table {t.name!r}")
            for t in tables
        ]
        for table, rows in zip(tables, packed, strict=True):
            with keras.name_scope(table.scope, override_parent=self.path):
                table.keep_packed(self, bits, rows)
        return old

    def _would_train(self) -> bool:
        return super()._would_train() and any(t.trainable for t in self._parts.tables.values())

    def call(
        self,
        inputs: Mapping[str, BagsLike],
        per_id_weights: Mapping[str, BagsLike] | None = None,
        training: bool | None = None,
    ) -> dict[str, tf.Tensor | tf.RaggedTensor] | tf.Tensor:
        self._note_read()
        weights = {} if per_id_weights is None else per_id_weights
        features = reading.present(self._parts.features, inputs, weights, self.concat)
        place_of = {name: i for i, name in enumerate(sorted({f.table for f in features.values()}))}
        tables, given = [self._parts.stored[name] for name in place_of], []
        labels = {}
        for name, f in features.items():
            ids, place = inputs[reading.key_of(name, f)], place_of[f.table]
            given.append(reading.read(name, f, tables[place], place, ids, weights.get(name)))
            if self.concat and given[-1].restore:
                reading.refuse_uneven_concat(name)
            if tables[place].config.ids != "index":
                labels[f"Feature {name!r}"] = ids
                if fault := unmatched_padding(f.padding_id, ids):
                    self._refuse(f"In feature {name!r}, {fault}")

        call = Features([each.feature for each in given], [t.spec for t in tables], self.concat)
        dtype = tf.as_dtype(self.compute_dtype)
        if compat.in_symbolic_scope():
            results = stand_in_results(call, dtype)
        else:
            with self._parts.kinds.meeting(labels):
                call = self._parts.dynamic.with_rows(call, tables, training)
                results = lookup_features(call, [table.shards for table in tables], dtype)
        return results.vectors[0] if self.concat else self._by_feature(given, results)

    def _by_feature(self, given: list[reading.Input], results: Results) -> dict[str, Any]:
        outputs, masks = {}, iter(results.masks)
        for (feature, restore), vectors in zip(given, results.vectors, strict=True):
            output = outputs[feature.name] = restore(vectors) if restore else vectors
            mask = next(masks) if feature.combiner == "single" else None
            if not isinstance(output, tf.RaggedTensor) and self._is_masked(
                feature.name, output, bool(restore)
            ):
                compat.set_keras_mask(
                    output, restore(tf.cast(mask, tf.int32)) > 0 if restore else mask
                )
        return outputs

    def _is_masked(self, name: str, output: Any, was_sparse: bool) -> bool:
        """A mask on one vector for each example would drop examples from the loss."""
        feature = self._parts.features[name]
        skips = self._parts.tables[feature.table]._may_lack_a_row()
        has_gaps = skips or was_sparse or (feature.padding_id, feature.max_length) != (None, None)
        return len(output.shape) == 3 and has_gaps

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> None:
        """The outputs come with their masks."""

    def symbolic_call(self, inputs: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        outputs = super().symbolic_call(inputs, *args, **kwargs)
        for name, output in () if self.concat else outputs.items():
            ids = inputs[reading.key_of(name, self._parts.features[name])]
            if not output.ragged and self._is_masked(name, output, getattr(ids, "sparse", False)):
                compat.set_keras_mask(output, MaskOf()(output))
        return outputs

    def compute_output_spec(self, inputs: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        outputs = super().compute_output_spec(inputs, *args, **kwargs)
        # Keras traces a ragged input as a dense one.
        for name, feature in self._parts.features.items():
            ids = inputs.get(reading.key_of(name, feature))
            if getattr(ids, "ragged", False) and reading.has_vector_per_id(feature):
                if self.concat:
                    reading.refuse_uneven_concat(name)
                outputs[name] = keras.KerasTensor(
                    outputs[name].shape, outputs[name].dtype, ragged=True
                )
        return outputs

    def compute_output_shape(self, inputs_shape: Mapping[str, Shape]) -> dict[str, Shape] | Shape:
        self._built()
        inputs = {key: keras.KerasTensor(shape, "int64") for key, shape in inputs_shape.items()}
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
        readers = [each for each, f in self._parts.features.items() if f.table == name]
        # Integers say nothing: they may be the hashes that `vocabulary` gives for strings.
        are_known = ids is not None and len(readers) == 1 and kind_of(ids) == "strings"
        with self._parts.kinds.meeting({f"Feature {readers[0]!r}": ids} if are_known else {}):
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
        return self._stored(name).owned_rows()[1]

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
        unseen_for = arguments.integer("unseen_for", unseen_for, 0, 2**62)
        if not isinstance(optimizer, keras.Optimizer | None):
            raise TypeError(f"`optimizer` must be an optimizer, but is {optimizer!r}")
        tables = (table for table in self._built().dynamic.tables if table.trains)
        plans = [table.plan_eviction(unseen_for, optimizer, reset_counts) for table in tables]

        def change_all() -> None:
            for _, change in plans:
                change()

        interrupts.finish(change_all)
        return sum(count for count, _ in plans)

    def _built(self) -> _Parts:
        if not self._parts.stored:
            self.build()
        return self._parts

    def _stored(self, name: str) -> StoredTable:
        if name not in self._parts.tables:
            raise ValueError(f"`name` = {name!r} is not one of the tables {[*self._parts.tables]}")
        return self._built().stored[name]

    def _hidden_state(self) -> dict[str, keras.Variable]:
        return {key: v for t in self._parts.stored.values() for key, v in t.by_saved_name().items()}

    def _python_state(self) -> dict[str, tf.train.experimental.PythonState]:
        return {ORDER_KEY: ConcatOrder(list(self._parts.features) if self.concat else [])}

    def save_own_variables(self, store: Any) -> None:
        if self._parts.stored:
            store[ORDER_KEY] = stores.from_text(self._python_state()[ORDER_KEY].serialize())
        for name, variable in self._hidden_state().items():
            store[name] = variable
        self._save_packing(store)
        self._save_notes(store)

    def _load_entries(self, entries: dict[str, Any]) -> None:
        if not (self.built or entries):
            return
        tables = self._built().stored.values()
        for table in tables:
            table.record.loaded = Loaded()
        notes, order = self._take_notes(entries), entries.pop(ORDER_KEY, None)
        if entries:
            self._load_notes(notes)
        # With `skip_mismatch=True`, Keras makes a warning of an error, so all that fits is loaded.
        faults = load_tables(tables, self._load_packing(entries), notes.get("tags", {}))
        if faults:
            raise ValueError(" ".join(faults))
        if order is not None:
            self._python_state()[ORDER_KEY].deserialize(stores.to_text(order))

    def _saved_notes(self) -> dict[str, Any]:
        parts = self._parts
        return super()._saved_notes() | {
            "tags": {name: table.record.tags_to_save() for name, table in parts.stored.items()},
            "kinds": parts.kinds.saved(),
            "give_up_places": [n for n, f in parts.features.items() if f.keep_places is False],
        }

    def _load_notes(self, notes: dict[str, Any]) -> None:
        parts = self._parts
        parts.kinds.load(notes.get("kinds", {}), was_traced=self._was_traced)
        for name in notes.get("give_up_places", list(parts.features)):
            f = parts.features.get(name)
            if not (f and f.max_length and parts.tables[f.table]._may_lack_a_row()):
                continue
            if f.keep_places is None and self._was_traced:
                raise ValueError(
                    f"These weights were trained with `keep_places=False` for feature {name!r}. "
                    "Give it that, or load them before the model runs."
                )
            parts.features[name] = dataclasses.replace(f, keep_places=bool(f.keep_places))

    def get_config(self) -> dict[str, Any]:
        tables, features = configs.to_list(self.tables), configs.to_list(self.features)
        return super().get_config() | {"tables": tables, "features": features}

    @classmethod
    def _upgraded_from_0_2(cls, config: dict[str, Any]) -> dict[str, Any]:
        features = {
            name: dataclasses.replace(f, keep_places=bool(f.keep_places)) if f.max_length else f
            for name, f in config["features"].items()
        }
        return config | {"features": features}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        tables = configs.from_list(Table, config["tables"])
        features = configs.from_list(Feature, config["features"])
        return super().from_config(config | {"tables": tables, "features": features})
