"""Writes a model as a SavedModel, with our kernels or with nothing but TensorFlow."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import keras
import tensorflow as tf

from tf_sparse_ops._src import arguments, target
from tf_sparse_ops._src.compat.layers import readers_of, source_of
from tf_sparse_ops._src.compat.tracing import execute_fn_for_device
from tf_sparse_ops._src.compat.variables import is_trackable
from tf_sparse_ops._src.export import requests
from tf_sparse_ops._src.export.deltas import CHAINS, Chain
from tf_sparse_ops._src.export.snapshot import Served, Snapshot
from tf_sparse_ops._src.export.staging import staged
from tf_sparse_ops._src.export.updating import Updater
from tf_sparse_ops._src.graph.graph import Graph
from tf_sparse_ops._src.retrieval.layers.catalogue import Catalogue
from tf_sparse_ops._src.retrieval.layers.retrieval import Retrieval
from tf_sparse_ops._src.tables.layers.quantizing import table_layers_of

Specs: TypeAlias = (
    "tf.TypeSpec | keras.InputSpec | keras.KerasTensor | Sequence[Specs] | Mapping[str, Specs]"
)


def export(
    model: keras.layers.Layer,
    path: str | os.PathLike[str],
    input_signature: Sequence[Specs] | None = None,
    *,
    kernels: bool = True,
    quantize: str | None = None,
    updatable: bool = False,
    max_stated_size: int = requests.MAX_STATED_SIZE,
) -> None:
    """Writes a SavedModel for serving, in which ragged, sparse and graph inputs keep their form.

    Its function `serve` takes what the model takes. Its signature `serving_default` takes dense
    tensors by name: a ragged input `tags` is `tags_values` and `tags_row_splits`, a sparse one is
    `tags_indices`, `tags_values` and `tags_dense_shape`, and a `Graph` `g` is `g_src`, `g_dst`,
    `g_num_src` and `g_num_dst`.

    >>> model = keras.Sequential([keras.Input([2], dtype="int64"), tso.layers.EmbeddingBag(9, 4)])
    >>> tso.export(model, "served")
    >>> loaded = tf.saved_model.load("served")
    >>> loaded.serve([[3, 7]]).shape
    TensorShape([1, 4])

    Args:
        model: A Keras model or layer that has been built.
        path: The folder to write. An earlier export there stays until the new one is whole.
        input_signature: For each positional argument of the model, a `tf.TensorSpec`,
            `tf.RaggedTensorSpec`, `tf.SparseTensorSpec`, `keras.InputSpec`,
            `tso.Graph.keras_input(name)`, or a structure of those. By default the inputs of a
            functional or sequential model.
        kernels: Whether to use our kernels, which a process must import this package to load.
            Without them, stock TensorFlow and TensorFlow Serving can load it.
        quantize: `"int8"` or `"int4"` packs the export's tables, and leaves the model as it is.
        updatable: Whether it also has `update(delta)`, which takes the bytes that
            `tso.export_delta` writes. Whoever can call that can change the model.
        max_stated_size: The largest size that a request may state without sending that many
            values, such as `g_num_dst` or an entry of `tags_dense_shape`.

    Raises:
        ValueError: If two inputs would share a name, or if `kernels` is false and one of our ops
            would be left in the SavedModel. Then nothing is written.
    """
    for name, flag in ("kernels", kernels), ("updatable", updatable):
        if not isinstance(flag, bool):
            raise TypeError(f"`{name}` must be True or False, but is {flag!r}")
    bits = (
        0 if quantize is None else int(arguments.choice("quantize", quantize, ("int8", "int4"))[-1])
    )
    if bits:
        table_layers_of(model)
    given = [requests.with_graphs(each) for each in _signature_of(model, input_signature)]
    inputs = requests.inputs_of(given, graphs_as_edges=True)
    requests.require_distinct_names(inputs)
    limit = arguments.integer("max_stated_size", max_stated_size)
    _export(model, os.fspath(path), given, inputs, _Options(kernels, limit, bits, updatable))


def export_portable(
    model: keras.layers.Layer,
    path: str | os.PathLike[str],
    input_signature: Sequence[Specs] | None = None,
) -> None:
    """Writes a SavedModel that stock TensorFlow and TensorFlow Serving load without this package.

    This is `tso.export` with `kernels=False`, except that the signature `serving_default` takes a
    `Graph` as its eight arrays.

    >>> model = keras.Sequential([keras.Input([2], dtype="int64"), tso.layers.EmbeddingBag(9, 4)])
    >>> tso.export_portable(model, "served")
    >>> loaded = tf.saved_model.load("served")
    >>> loaded.serve([[3, 7]]).shape
    TensorShape([1, 4])

    Args:
        model: A Keras model or layer that has been built.
        path: The folder to write. An earlier export there stays until the new one is whole.
        input_signature: For each positional argument of the model, a `tf.TensorSpec`,
            `tf.RaggedTensorSpec`, `tf.SparseTensorSpec`, `keras.InputSpec`, or a structure of
            those. By default the inputs of a functional or sequential model.

    Raises:
        ValueError: If one of our ops would be left in the SavedModel. Then nothing is written.
    """
    given = _signature_of(model, input_signature)
    inputs = requests.inputs_of(given, graphs_as_edges=False)
    _export(model, os.fspath(path), given, inputs, _Options(False, requests.MAX_STATED_SIZE))


class _Options(NamedTuple):
    kernels: bool
    limit: int
    bits: int = 0
    updatable: bool = False


def _export(
    model: keras.layers.Layer,
    path: str,
    given: list[Any],
    inputs: list[requests.Input],
    options: _Options,
) -> None:
    specs = _specs_of(model, given)
    call = requests.with_bounded_sizes(_without_targets(model), options.limit)
    snapshot = Snapshot(model, options.bits, hashes_maps=options.updatable or not options.kernels)
    served, name = Served(snapshot), uuid.uuid4().hex
    chain = Chain.at(snapshot, name, path, options.bits) if options.updatable else None

    def write() -> None:
        forms = [_traced(call, specs)] * 2 if options.kernels else _portable_forms(call, specs)
        endpoints, variables = {}, served.variables
        if options.updatable:
            updater = Updater(name, snapshot, served)
            forms = [_traced(updater.guarded(form), specs) for form in forms]
            endpoints["update"] = _traced(updater.update, [tf.TensorSpec([], tf.string, "delta")])
            variables = variables + updater.state
        dense = requests.with_dense_inputs(forms[1], specs, inputs, options.limit)
        endpoints = {"serve": forms[0], "serving_default": dense} | endpoints
        _write(model, path, endpoints, variables, [each.rows for each in served.maps.values()])

    with target.for_saving(kernels=options.kernels), served.standing_in():
        snapshot.write_together(write)
    if chain:
        CHAINS[model] = chain


def _signature_of(model: keras.layers.Layer, given: Sequence[Specs] | None) -> list[Any]:
    is_list = isinstance(given, list | tuple) and not isinstance(given, Graph)
    if given is not None and not is_list:
        raise TypeError(
            "`input_signature` must be a list with an entry for each argument of the model, "
            f"but is {given!r}"
        )
    if given is None and not hasattr(model, "inputs"):
        raise ValueError(
            "`input_signature` is needed, since the model is not functional, or is a `Sequential` "
            "that does not start with a `keras.Input`"
        )
    if given is not None:
        return list(given)
    if targets := _targets_of(model):
        return [{name: each for name, each in model.input.items() if name not in targets}]
    return list(model.inputs) if isinstance(model, keras.Sequential) else [model.input]


def _targets_of(model: keras.layers.Layer) -> dict[str, None]:
    """The optional inputs that only the loss of a retrieval model reads."""
    if not (isinstance(model, keras.Function) and isinstance(model.input, Mapping)):
        return {}
    return {
        name: None
        for name, each in model.input.items()
        if isinstance(each, keras.KerasTensor)
        and getattr(source_of(each)[0], "optional", False)
        and all(isinstance(reader, Catalogue | Retrieval) for reader in readers_of(each))
    }


def _without_targets(model: keras.layers.Layer) -> Callable[..., Any]:
    if targets := _targets_of(model):
        return lambda inputs: model(targets | inputs)
    return model  # type: ignore[no-any-return]


def _specs_of(model: keras.layers.Layer, given: list[Any]) -> list[Any]:
    specs: list[Any] = tf.nest.map_structure(requests.as_spec, given)
    if isinstance(model, keras.Layer) and not model.built:
        raise ValueError(f"'{model.name}' has not been built. Call it once before exporting it.")
    return specs


def _write(
    model: keras.layers.Layer,
    path: str,
    endpoints: Mapping[str, Any],
    variables: Sequence[Any],
    maps: Sequence[Any],
) -> None:
    """`ExportArchive.track(model)` would call the model once more, on ragged inputs made dense."""
    archive = keras.export.ExportArchive()
    archive.add_variable_collection("variables", list(variables))
    for name, trains in ("trainable_variables", True), ("non_trainable_variables", False):
        archive.add_variable_collection(
            name, [each for each in variables if each.trainable == trains]
        )
    for resource in *_resources_of(model), *maps:
        archive.track(resource)
    for name, function in endpoints.items():
        archive.add_endpoint(name, function)
    with staged(path) as folder:
        archive.write_out(folder, verbose=False)


def _resources_of(model: keras.layers.Layer) -> list[Any]:
    """Such as the vocabularies of Keras's lookup layers."""
    pending, seen = [model], {}
    while pending:
        if id(each := pending.pop()) in seen:
            continue
        seen[id(each)] = each
        if isinstance(each, keras.Layer | tf.Module):
            pending += vars(each).values()
        elif isinstance(each, Mapping | list | tuple | set):
            pending.extend(each.values() if isinstance(each, Mapping) else each)
        elif is_trackable(each):
            pending += tf.train.TrackableView.children(each).values()
    kind = tf.saved_model.experimental.TrackableResource
    return [each for each in seen.values() if isinstance(each, kind)]


def _traced(
    call: Callable[..., Any], specs: list[Any], attributes: dict[str, bool] | None = None
) -> Any:
    function = tf.function(
        lambda *inputs: call(*inputs), specs, autograph=False, experimental_attributes=attributes
    )
    function.get_concrete_function()
    return function


def _portable_forms(model: Callable[..., Any], specs: list[Any]) -> tuple[Any, Any]:
    """The model for a `tf.function`, and for a server's session.

    Both hold a form with fused bags for a CPU, and a general one for a GPU or XLA. TensorFlow drops
    one form from the first. A session would be left with a call, which costs more than a branch.
    """

    def fused(*inputs: Any) -> Any:
        with target.fused():
            return model(*inputs)

    on_a_cpu = _traced(fused, specs)
    _require_stock_ops(on_a_cpu)
    elsewhere = _traced(model, specs)
    if _op_types(on_a_cpu) == _op_types(elsewhere):
        return elsewhere, elsewhere
    # Each op of a branch that is not taken costs time.
    in_one_op = _traced(elsewhere, specs, {"_noinline": True})

    # Directly in a branch, a custom gradient would not work once it is loaded.
    def either(*inputs: Any) -> Any:
        return execute_fn_for_device(
            {"CPU": partial(on_a_cpu, *inputs)}, partial(elsewhere, *inputs)
        )

    def branching(*inputs: Any) -> Any:
        forms = [partial(form, *inputs) for form in (on_a_cpu, in_one_op)]
        return tf.switch_case(tf.raw_ops.DeviceIndex(device_names=["CPU"]), forms)

    return _traced(either, specs), _traced(branching, specs)


def _op_types(function: Any) -> list[str]:
    graph = function.get_concrete_function().graph.as_graph_def()
    nodes = [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]
    return sorted(node.op for node in nodes)


def _require_stock_ops(function: Any) -> None:
    if ours := sorted({op for op in _op_types(function) if op.startswith("Tso>")}):
        raise ValueError(
            f"The model would still need tf_sparse_ops, for {', '.join(ours)}. It calls a "
            "`tf.function` that was traced before, or a loaded SavedModel. Remove the decorator, "
            "or put `with tso.portable():` inside that function."
        )
