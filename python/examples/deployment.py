"""Takes a trained model through a file, and packs its tables."""

from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import keras
import tensorflow as tf

import tf_sparse_ops as tso

_TABLE_LAYERS = tso.layers.EmbeddingCollection, tso.layers.HashedFields, keras.layers.Embedding


def reloaded(model: keras.Model) -> keras.Model:
    with TemporaryDirectory() as folder:
        model.save(Path(folder, "model.keras"))
        return keras.saving.load_model(Path(folder, "model.keras"))


def served(model: keras.Model, quantize: str | None = None) -> Callable[[Any], Any]:
    """Its export for stock TensorFlow, after it has been saved and loaded."""
    with TemporaryDirectory() as folder:
        # Loading turns tuples into lists, and `serve` would then refuse a data set's batches.
        signature = [model.input] if isinstance(model.input, tuple) else None
        tso.export(reloaded(model), folder, signature, kernels=False, quantize=quantize)
        loaded = tf.saved_model.load(folder)
    return lambda inputs: loaded.serve(inputs)  # `serve` alone would not keep the weights alive.


def quantized(model: keras.Model) -> Iterator[tuple[str, keras.Model]]:
    """A copy for each mode, whose dense layers stay as they are."""
    for mode in "int8", "int4":
        copy = reloaded(model)
        tso.quantize(copy, mode)
        yield mode, copy


def table_bytes(model: keras.Model) -> int:
    """A dynamic table's map and counts are part of it."""
    layers = [layer for layer in model.layers if isinstance(layer, _TABLE_LAYERS)]
    tables = [weight for layer in layers for weight in layer.weights]
    return sum(table.shape.num_elements() * tf.as_dtype(table.dtype).size for table in tables)
