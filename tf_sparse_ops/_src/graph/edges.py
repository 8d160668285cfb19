"""Checks and groups the edges that the graph functions are given."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.graph.native import edges as native
from tf_sparse_ops._src.graph.portable import edges as portable
from tf_sparse_ops._src.graph.specs import Edges, GraphArrays
from tf_sparse_ops._src.target import choose
from tf_sparse_ops._src.tensors import Size, num_rows, num_runs
from tf_sparse_ops._src.types import TensorLike

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def is_graph(value: Any) -> bool:
    """A model that was loaded from a file hands a Graph on as a plain sequence."""
    return isinstance(value, GraphArrays) or (
        isinstance(value, tuple | list)
        and len(value) == len(GraphArrays._fields)
        and all(len(getattr(array, "shape", ())) == 1 for array in value)
    )


def as_edges(src_index: Any, dst_index: TensorLike | None = None) -> Edges:
    """From two index lists, or from a Graph in place of both."""
    if dst_index is not None and not isinstance(src_index, GraphArrays):
        return listed_edges(src_index, dst_index)
    if dst_index is not None or not is_graph(src_index):
        raise TypeError(
            "Give either `src_index` and `dst_index`, or a `tso.Graph` in their place. For PyG's "
            "`[2, E]` array, write `*edge_index`. A layer takes edge data by keyword, as in "
            "`edge_weight=`."
        )
    return Edges.of_graph([tf.cast(array, tf.uint32) for array in src_index])


def takes_graph(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """A Graph stands for two arguments, so an option that follows it moves one place on."""
    place = list(inspect.signature(function).parameters).index("dst_index")

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> _Result:
        if len(args) > place and isinstance(args[place], str) and is_graph(args[place - 1]):
            args = (*args[:place], None, *args[place:])
        return function(*args, **kwargs)

    return call


def listed_edges(src_index: TensorLike, dst_index: TensorLike) -> Edges:
    src, dst = arguments.as_index_pair(("src_index", "dst_index"), src_index, dst_index)
    return Edges(src, [], dst, [])


def grouped(edges: Edges, num_src: Size, num_dst: Size) -> Edges:
    if edges.dst_groups:
        return edges
    group = choose(native.group_edges, portable.group_edges)
    return Edges.of_graph(group(edges.src_index, edges.dst_index, num_src, num_dst))


def num_receivers(edges: Edges, out_size: TensorLike | None, x: tf.Tensor | None = None) -> Size:
    """`out_size`, or else what a `Graph` knows, or else the rows of `x`."""
    if out_size is not None:
        return arguments.as_size("out_size", out_size)
    return num_runs(edges.dst_groups[0]) if edges.dst_groups else num_rows(x)
