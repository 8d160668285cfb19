"""Every categorical feature of a model in one hashed pool."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self, Unpack

import tensorflow as tf

from tf_sparse_ops._src import stores
from tf_sparse_ops._src.embedding.hashed_bag import checked_hash
from tf_sparse_ops._src.embedding.hashed_fields import hashed_fields
from tf_sparse_ops._src.embedding.layers.field_keys import FieldKeys
from tf_sparse_ops._src.embedding.layers.tables import PaddingId, TableLayer, pool_shape
from tf_sparse_ops._src.kernel_layer import serializable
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
class HashedFields(TableLayer):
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

    config_names = ("size", "block_size", "seed")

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
        output = hashed_fields(
            self._table(),
            self._keys.in_order(ids) if isinstance(ids, Mapping) else ids,
            dim=self.output_dim,
            combiner=self.combiner,
            padding_id=self.padding_id,
            seed=self.seed,
            field_seeds=self._keys.seeds(),
        )
        return tf.cast(output, self.compute_dtype)

    def compute_output_shape(self, ids_shape: Any) -> Shape:
        shapes = ids_shape
        if isinstance(shapes, Mapping):
            shapes = list(self._keys.in_order(shapes).values())
        if isinstance(shapes[0], Sequence | tf.TensorShape):
            return (shapes[0][0], len(shapes), self.output_dim)
        return (*shapes, self.output_dim)

    def get_config(self) -> dict[str, Any]:
        config, order = super().get_config(), list(self._keys.order)
        if self._keys.are_named:
            return config | {"fields": order}
        return config if order == sorted(order) else config | {"key_order": order}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        order = config.pop("key_order", [])
        layer: Self = super().from_config(config)
        layer._keys.order += order
        return layer

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        store["keys"] = stores.from_text(self._keys.saved())

    def load_own_variables(self, store: Any) -> None:
        saved = stores.entries_of(store)
        keys = saved.pop("keys", None)
        super().load_own_variables(saved)
        self._keys.load(None if keys is None else stores.to_text(keys))
