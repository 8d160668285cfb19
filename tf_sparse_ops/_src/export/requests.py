"""A request to a server holds only dense tensors, so the parts of other inputs get names."""

import collections
import re
from collections.abc import Callable, Collection, Sequence
from itertools import islice
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_sparse_ops._src.graph.edges import is_graph
from tf_sparse_ops._src.graph.graph import Graph
from tf_sparse_ops._src.stock.checks import literal, require

MAX_STATED_SIZE = 2**20

_Path = tuple[int | str, ...]
_GRAPH_PARTS: dict[str, list[None]] = {"src": [None], "dst": [None], "num_src": [], "num_dst": []}


class Input(NamedTuple):
    parts: list[tf.TensorSpec]
    """What a request holds of it."""
    tensors: Callable[..., Sequence[tf.Tensor]] = lambda *parts: parts
    """From those to the tensors that the model's input is made of."""
    sizes: Collection[int] = ()
    """The places of the parts that state a size."""


def with_graphs(given: Any) -> Any:
    """A model that was loaded from a file lists the arrays of a `Graph` as a plain sequence."""
    if is_graph(given) and all(getattr(each, "dtype", None) == "uint32" for each in given):
        return Graph(*given)
    if type(given) in (list, tuple):
        return type(given)(map(with_graphs, given))
    if type(given) is dict:
        return {key: with_graphs(each) for key, each in given.items()}
    return given


def inputs_of(given: Sequence[Any], *, graphs_as_edges: bool) -> list[Input]:
    """In the order of `tf.nest.flatten`."""
    inputs: list[Input] = []
    graphs = set()
    for path, leaf in keras.tree.flatten_with_path(given):
        owner = _at(given, path[:-1])
        if graphs_as_edges and isinstance(owner, Graph):
            if path[:-1] not in graphs:
                graphs.add(path[:-1])
                inputs.append(_graph_input(owner, _shortened(path[:-1], given)))
            continue
        spec, name = as_spec(leaf), _request_name(leaf, _shortened(path, given))
        parts = zip(
            tf.nest.flatten(spec, expand_composites=True), _part_suffixes(spec), strict=True
        )
        inputs.append(Input([tf.TensorSpec(p.shape, p.dtype, name + end) for p, end in parts]))
    return inputs


def require_distinct_names(inputs: Sequence[Input]) -> None:
    """TensorFlow would number them, and a client could not tell which is which."""
    uses = collections.Counter(part.name for each in inputs for part in each.parts)
    if shared := [name for name, count in uses.items() if count > 1]:
        raise ValueError(
            f"A request would have several tensors named {shared}. Give the inputs other names."
        )


def with_dense_inputs(
    serve: Callable[..., Any], specs: list[Any], inputs: Sequence[Input], limit: int
) -> Any:
    @tf.function(input_signature=[p for each in inputs for p in each.parts], autograph=False)
    def serving_default(*parts: tf.Tensor) -> Any:
        tensors: list[tf.Tensor] = []
        rest = iter(parts)
        for each in inputs:
            own = list(islice(rest, len(each.parts)))
            for place in each.sizes:
                own[place] = _bounded(f"`{each.parts[place].name}`", own[place], limit, parts)
            tensors += each.tensors(*own)
        return serve(*tf.nest.pack_sequence_as(specs, tensors, expand_composites=True))

    serving_default.get_concrete_function()
    return serving_default


def with_bounded_sizes(model: Callable[..., Any], limit: int) -> Callable[..., Any]:
    """Refuses a shape that would take far more memory than the request did."""

    def call(*inputs: Any) -> Any:
        parts = tf.nest.flatten(inputs, expand_composites=True)

        def bounded(value: Any) -> Any:
            if isinstance(value, tf.SparseTensor):
                declared = [size or 0 for size in value.shape] if value.shape.rank else 0
                shape = _bounded("A `dense_shape`", value.dense_shape, limit, parts, declared)
                checked = tf.SparseTensor(value.indices, value.values, shape)
                checked.set_shape(value.shape)
                return checked
            if not isinstance(value, tf.Tensor) or value.shape[1:].is_fully_defined():
                return value
            # Any number of rows can be sent with no values in them.
            shape = _bounded("A shape", tf.shape(value, tf.int64), limit, [value])
            with tf.control_dependencies([shape]):
                return tf.identity(value)

        return model(*tf.nest.map_structure(bounded, inputs))

    return call


def _bounded(
    name: str,
    sizes: tf.Tensor,
    limit: int,
    sent: Sequence[tf.Tensor],
    declared: int | Sequence[int] = 0,
) -> tf.Tensor:
    """The sizes that the signature has `declared` are allowed too."""
    most = tf.reduce_max([tf.constant(limit, tf.int64), *(tf.size(t, tf.int64) for t in sent)])
    message = (
        f"{literal(name)} is {{sizes}}, which is more than the request sends, and more than the "
        f"export's limit of {limit}. To raise that, pass `max_stated_size` to `tso.export`."
    )
    with require(sizes <= tf.maximum(most, tf.constant(declared, tf.int64)), message, sizes=sizes):
        return tf.identity(sizes)


def as_spec(value: Any) -> tf.TypeSpec:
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


def _at(structure: Any, path: _Path) -> Any:
    for key in path:
        is_field = isinstance(structure, tuple) and isinstance(key, str)
        structure = getattr(structure, str(key)) if is_field else structure[key]
    return structure


def _shortened(path: _Path, given: Sequence[Any]) -> _Path:
    """The place of a model's only argument says nothing."""
    return (path[1:] or path) if len(given) == 1 else path


def _graph_input(graph: Graph, path: _Path) -> Input:
    name = _request_name(graph.src, path)
    if name == graph.src.name:  # `keras_input` names each array after the graph.
        name = name.removesuffix("_src")
    parts = [tf.TensorSpec(shape, tf.int64, f"{name}_{end}") for end, shape in _GRAPH_PARTS.items()]
    return Input(
        parts, Graph, sizes=[place for place, part in enumerate(parts) if not part.shape.rank]
    )


def _request_name(leaf: Any, path: _Path) -> str:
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
