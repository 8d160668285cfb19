"""Which feature each input column of a dense layer holds, in a functional model."""

from collections.abc import Hashable, Iterator
from typing import Any

import keras

from tf_sparse_ops._src.compat.layers import source_of
from tf_sparse_ops._src.tables.layers.collection import EmbeddingCollection
from tf_sparse_ops._src.tables.layers.inputs import key_of


def is_named_by_keras(layer: keras.Layer) -> bool:
    """Such a name says only how many layers of its kind the process had made before."""
    stem = layer.name.rstrip("0123456789").replace("_", "")
    return bool(stem == type(layer).__name__.lower())


def columns_of(dense: keras.layers.Dense) -> dict[Hashable, range] | None:
    """None unless it reads a collection, directly or through `Concatenate`."""
    try:
        pieces = [piece for tensor in keras.tree.flatten(dense.input) for piece in _pieces(tensor)]
    except AttributeError:  # It is not called on symbolic tensors.
        return None
    columns, first, unnamed = dict[Hashable, range](), 0, 0
    for label, width in pieces:
        unnamed += label is None
        columns[label or unnamed, width] = range(first, first + width)
        first += width
    has_features = any(isinstance(label, tuple) for label, _ in pieces)
    return columns if has_features and len(columns) == len(pieces) else None


def _pieces(tensor: keras.KerasTensor) -> Iterator[tuple[Hashable, int]]:
    layer, inputs = source_of(tensor)
    if isinstance(layer, keras.layers.Concatenate) and layer.axis in (-1, len(tensor.shape) - 1):
        yield from (piece for each in inputs for piece in _pieces(each))
    elif isinstance(layer, keras.layers.Dropout):
        yield from _pieces(inputs)
    elif isinstance(layer, EmbeddingCollection) and layer.concat:
        for name, f in layer.features.items():
            yield (name, f.table), layer.tables[f.table].dim * _places(name, f, inputs)
    else:
        is_named = isinstance(layer, keras.Layer) and not is_named_by_keras(layer)
        yield layer.name if is_named else None, tensor.shape[-1]


def _places(name: str, feature: Any, inputs: Any) -> int:
    bags = inputs[key_of(name, feature)].shape[1:] if isinstance(inputs, dict) else inputs.shape[2:]
    return int(feature.max_length or (bags[0] if bags and feature.combiner == "single" else 1))
