"""Writes a model as a SavedModel that needs nothing but TensorFlow."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from tf_sparse_ops._src.dispatch import portable

Specs: TypeAlias = (
    "tf.TypeSpec | keras.InputSpec | keras.KerasTensor | Sequence[Specs] | Mapping[str, Specs]"
)


def export_portable(
    model: keras.layers.Layer,
    path: str | os.PathLike[str],
    input_signature: Sequence[Specs] | None = None,
) -> None:
    """Writes a SavedModel that stock TensorFlow and TensorFlow Serving load without this package.

    Its function `serve` takes what the model takes. Its signature `serving_default` takes dense
    tensors by name: a ragged input `tags` is `tags_values` and `tags_row_splits`, and a sparse one
    is `tags_indices`, `tags_values` and `tags_dense_shape`.

    >>> model = keras.Sequential([keras.Input([2], dtype="int64"), tso.layers.EmbeddingBag(9, 4)])
    >>> tso.export_portable(model, "served")
    >>> loaded = tf.saved_model.load("served")
    >>> loaded.serve([[3, 7]]).shape
    TensorShape([1, 4])

    Args:
        model: A Keras model or layer that has been built.
        path: The folder to write.
        input_signature: For each positional argument of the model, a `tf.TensorSpec`,
            `tf.RaggedTensorSpec`, `tf.SparseTensorSpec`, `keras.InputSpec`, or a structure of
            those. By default the inputs of a functional or sequential model.

    Raises:
        ValueError: If one of our ops would be left in the SavedModel. Then nothing is written.
    """
    if input_signature is None:
        input_signature = _signature_of(model)
    if not isinstance(input_signature, list | tuple):
        raise TypeError(
            "`input_signature` must be a list with an entry for each argument of the model, "
            f"but is {input_signature!r}"
        )
    specs = tf.nest.map_structure(_as_spec, list(input_signature))
    archive = keras.export.ExportArchive()
    archive.track(model)
    with portable():
        serve = tf.function(lambda *inputs: model(*inputs), specs, autograph=False)
        _require_stock_ops(serve.get_concrete_function())
        archive.add_endpoint("serve", serve)
        archive.add_endpoint("serving_default", _with_dense_inputs(serve, specs, input_signature))
        archive.write_out(os.fspath(path), verbose=False)


def _signature_of(model: keras.layers.Layer) -> list[Any]:
    if not hasattr(model, "inputs"):
        raise ValueError(
            "`input_signature` is needed, since the model is not functional, or is a `Sequential` "
            "that does not start with a `keras.Input`"
        )
    return list(model.inputs) if isinstance(model, keras.Sequential) else [model.input]


def _as_spec(value: Any) -> tf.TypeSpec:
    if isinstance(value, tf.TypeSpec):
        return value
    if not isinstance(value, keras.KerasTensor | keras.InputSpec):
        raise TypeError(f"`input_signature` must hold specs of tensors, but holds {value!r}")
    if getattr(value, "ragged", False):
        splits = value.row_splits_dtype or tf.int64
        return tf.RaggedTensorSpec(value.shape, value.dtype, value.ragged_rank, splits)
    if getattr(value, "sparse", False):
        return tf.SparseTensorSpec(value.shape, value.dtype)
    shape = [None] * value.ndim if value.shape is None and value.ndim is not None else value.shape
    return tf.TensorSpec(shape, value.dtype, value.name)


def _require_stock_ops(function: tf.types.experimental.ConcreteFunction) -> None:
    graph = function.graph.as_graph_def()
    nodes = [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]
    if ours := sorted({node.op for node in nodes if node.op.startswith("Tso>")}):
        raise ValueError(
            f"The model would still need tf_sparse_ops, for {', '.join(ours)}. It calls a "
            "`tf.function` that was traced before, or a loaded SavedModel. Remove the decorator, "
            "or put `with tso.portable():` inside that function."
        )


def _with_dense_inputs(serve: Callable[..., Any], specs: list[Any], given: Sequence[Any]) -> Any:
    """A request to a server holds only dense tensors, so the parts of other inputs get names."""
    dense = []
    leaves = zip(keras.tree.flatten_with_path(given), tf.nest.flatten(specs), strict=True)
    for (path, leaf), spec in leaves:
        name = _request_name(leaf, (path[1:] or path) if len(given) == 1 else path)
        parts = tf.nest.flatten(spec, expand_composites=True)
        dense += [
            tf.TensorSpec(part.shape, part.dtype, name + suffix)
            for part, suffix in zip(parts, _part_suffixes(spec), strict=True)
        ]

    @tf.function(input_signature=dense, autograph=False)
    def serving_default(*parts: tf.Tensor) -> Any:
        return serve(*tf.nest.pack_sequence_as(specs, parts, expand_composites=True))

    return serving_default


def _request_name(leaf: Any, path: tuple[int | str, ...]) -> str:
    """Ignores a name that Keras made up, which changes whenever the model is built or loaded."""
    name: str | None = getattr(leaf, "name", None)
    if name and not re.fullmatch(r"(keras_tensor|input_layer)(_\d+)?", name):
        return name
    return "_".join(map(str, path if isinstance(path[0], str) else ("input", *path)))


def _part_suffixes(spec: tf.TypeSpec) -> list[str]:
    if isinstance(spec, tf.SparseTensorSpec):
        return ["_indices", "_values", "_dense_shape"]
    if isinstance(spec, tf.RaggedTensorSpec):
        deeper = [f"_row_splits_{level}" for level in range(1, spec.ragged_rank)]
        return ["_values", "_row_splits", *deeper]
    return [""]
