"""Every categorical feature of a model in one hashed pool."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, Self, Unpack

import tensorflow as tf

from tf_sparse_ops._src import stores
from tf_sparse_ops._src.formats import OF_RELEASE_0_2
from tf_sparse_ops._src.kernel_layer import serializable
from tf_sparse_ops._src.tables.config import PaddingId
from tf_sparse_ops._src.tables.hashed_bag import checked_hash
from tf_sparse_ops._src.tables.hashed_fields import hashed_fields
from tf_sparse_ops._src.tables.layers.bag_layer import OneTableLayer, pool_shape
from tf_sparse_ops._src.tables.layers.field_keys import FieldKeys
from tf_sparse_ops._src.tables.layers.id_kinds import unmatched_padding
from tf_sparse_ops._src.types import (
    BagsLike,
    Constraint,
    Initializer,
    LayerOptions,
    Regularizer,
    Shape,
    TensorLike,
)


@serializable
class HashedFields(OneTableLayer):
    """Embeds `F` categorical features with one pool and one kernel call, as `[B, F, output_dim]`.

    Field `f` is `hashed_embedding_bag` with the `"mix"` hash and `seed + f`, so equal values in two
    fields have unrelated vectors. With `fields`, a hash of the field's name takes the place of `f`.

    >>> features = {"tags": tf.ragged.constant([["new", "red"], []]), "user": tf.constant([7, 9])}
    >>> tso.layers.HashedFields(size=10_000, output_dim=16)(features).shape
    TensorShape([2, 2, 16])

    Args:
        size: The number of weights in the pool, rounded up to whole blocks.
        output_dim: The width of a vector.
        combiner: `"sum"`, `"mean"`, `"sqrtn"`, `"max"`, or `"single"` for one id in each bag.
        block_size: How many columns one hash gives, as in `HashedEmbeddingBag`.
        padding_id: An integer or string id to skip, in every field.
        seed: The seed of the first field's hash.
        embeddings_initializer: As in `keras.layers.Embedding`.
        embeddings_regularizer: Likewise. It touches the whole pool at every step.
        embeddings_constraint: Likewise. It touches the whole pool at every step.
        num_shards: How many weights the rows are divided among, for several parameter servers.
        fields: The features' names, in the order of the output. A field then keeps its vectors when
            others come or go, and other entries of a dict are ignored.
        **kwargs: The options of every Keras layer, such as `name`.

    Call arguments:
        ids: `[B, F]`, or a list of `F` features, or a dict of them, by default in sorted key
            order. A feature is `[B]`, or dense, ragged or sparse bags `[B, L]`, of integers or
            strings.

    Returns:
        `[B, F, output_dim]`.
    """

    config_names = ("size", "block_size", "seed", "fields")

    def __init__(
        self,
        size: int,
        output_dim: int,
        combiner: str = "sum",
        block_size: int | None = None,
        padding_id: PaddingId = None,
        seed: int = 0,
        embeddings_initializer: Initializer = "uniform",
        embeddings_regularizer: Regularizer = None,
        embeddings_constraint: Constraint = None,
        num_shards: int = 1,
        *,
        fields: Sequence[str | int] | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        shape = pool_shape(size, output_dim, block_size)
        options = embeddings_initializer, embeddings_regularizer, embeddings_constraint
        super().__init__(shape, output_dim, combiner, padding_id, options, num_shards, **kwargs)
        self.size, self.block_size, self.seed = int(size), shape[1], checked_hash("mix", seed)[1]
        self._keys = FieldKeys(fields)

    @property
    def fields(self) -> list[str] | None:
        return list(self._keys.order) if self._keys.are_named else None

    def call(self, ids: TensorLike | Sequence[BagsLike] | Mapping[str, BagsLike]) -> tf.Tensor:
        ids = self._keys.in_order(ids) if isinstance(ids, Mapping) else ids
        features = self._by_field(ids)
        if fault := unmatched_padding(self.padding_id, *features.values()):
            self._refuse(fault)
        with self._state.kinds.meeting(features):
            output = hashed_fields(
                self._reader(),
                ids,
                dim=self.output_dim,
                combiner=self.combiner,
                padding_id=self.padding_id,
                seed=self.seed,
                field_seeds=self._keys.seeds(),
            )
        return tf.cast(output, self.compute_dtype)

    def _by_field(self, ids: Any) -> dict[str, Any]:
        """Under what decides a field's vectors: its name in `fields`, or else its place."""
        if isinstance(ids, Mapping | Sequence):
            features = list(ids.values() if isinstance(ids, Mapping) else ids)
        else:
            features = [ids] * ((ids.shape[-1] or 0) if len(ids.shape or ()) == 2 else 0)
        names = self.fields or range(len(features))
        return {f"Field {name!r}": each for name, each in zip(names, features, strict=False)}

    def compute_output_shape(self, ids_shape: Any) -> Shape:
        shapes = ids_shape
        if isinstance(shapes, Mapping):
            shapes = list(self._keys.in_order(shapes).values())
        if isinstance(shapes[0], Sequence | tf.TensorShape):
            return (shapes[0][0], len(shapes), self.output_dim)
        return (*shapes, self.output_dim)

    def get_config(self) -> dict[str, Any]:
        config, order = super().get_config(), list(self._keys.order)
        return config | ({"key_order": order} if order and not self._keys.are_named else {})

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        order = config.pop("key_order", [])
        layer: Self = super().from_config(config)
        layer._keys.order += order
        return layer

    def _saved_notes(self) -> dict[str, Any]:
        return super()._saved_notes() | {"keys": self._keys.saved()}

    def _take_notes(self, entries: dict[str, Any]) -> dict[str, Any]:
        if "keys" in entries:  # As 0.2 wrote them.
            return {"keys": json.loads(stores.to_text(entries.pop("keys")))}
        if entries and "notes" not in entries:  # 0.1.0 wrote none.
            self._keys.load_none(is_from_the_file=self.format_version == OF_RELEASE_0_2)
        return super()._take_notes(entries)

    def _load_notes(self, notes: dict[str, Any]) -> None:
        if "keys" in notes:
            self._keys.load(notes["keys"])
        super()._load_notes(notes)
