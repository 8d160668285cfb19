"""Packs the tables of a whole model."""

from __future__ import annotations

from collections.abc import Sequence

import keras

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.compat.layers import all_layers_of
from tf_sparse_ops._src.tables.layers.table_layer import TableLayer


def quantize(model: keras.Layer, mode: str, *, layers: Sequence[str] | None = None) -> None:
    """Packs a model's tables for serving, and leaves its other weights as they are.

    >>> model = keras.Sequential([keras.Input([2], dtype="int64"), tso.layers.EmbeddingBag(9, 64)])
    >>> tso.quantize(model, "int8")
    >>> model.weights[0].shape
    TensorShape([9, 72])

    Args:
        model: A model or layer that has been built.
        mode: `"int8"` or `"int4"`.
        layers: The names of the table layers to pack. By default, all of them.

    Raises:
        ValueError: If there is no such layer, or one is packed already. Then none is changed.
    """
    mode, chosen = arguments.choice("mode", mode, ("int8", "int4")), table_layers_of(model)
    if layers is not None:
        names = [each.name for each in chosen]
        if isinstance(layers, str) or not layers or not set(layers) <= set(names):
            raise ValueError(f"`layers` = {layers!r} must list some of the table layers {names}")
        chosen = [each for each in chosen if each.name in layers]
    for layer in chosen:
        if layer._state.packed_as or not layer.built:
            problem = "is packed already" if layer.built else "is not built. Call the model first"
            raise ValueError(f"'{layer.name}' {problem}.")
    try:
        for layer in chosen:
            layer.quantize(mode)
    finally:
        # Their traces would go on reading the floats.
        for each in (each for each in all_layers_of(model) if isinstance(each, keras.Model)):
            each.train_function = each.test_function = each.predict_function = None


def table_layers_of(model: object) -> list[TableLayer]:
    """Refuses a model that has none."""
    layers = all_layers_of(model) if isinstance(model, keras.Layer) else []
    if tables := [each for each in layers if isinstance(each, TableLayer)]:
        return tables
    raise ValueError(
        "The model has no table layer of tf_sparse_ops, so there is nothing to quantize. Keras's "
        "`model.quantize` packs its own layers."
    )
