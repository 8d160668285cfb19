"""The base of graph layers, ours and our users'."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_sparse_ops._src import target
from tf_sparse_ops._src.graph.edges import is_graph
from tf_sparse_ops._src.graph.graph import as_graph
from tf_sparse_ops._src.kernel_layer import KernelRunner, serializable


@serializable
class GraphLayer(KernelRunner):
    """A base for your own graph layers, whose `call` gets each `Graph` with its methods.

    In a model that was loaded from a file, Keras hands a `Graph` on as a plain list. This class
    restores it. It also keeps Keras from replacing the kernels with XLA unasked.

    >>> class Smooth(tso.layers.GraphLayer):
    ...     def call(self, x, graph):
    ...         return graph.send_u_recv(x, "mean")
    >>> Smooth()(tf.constant([[1.0], [3.0]]), list(tso.Graph([0, 1], [0, 0], 2))).numpy().tolist()
    [[2.0], [0.0]]

    Args:
        **kwargs: The options of every Keras layer, such as `name`.

    Call arguments:
        *args: Those of your `call`. A `Graph` may also be in a list, tuple or dict among them.
        **kwargs: Likewise.

    Returns:
        What your `call` returns.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "call" in vars(cls):
            cls.call = _given_graphs(cls.call)


def _given_graphs(call: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call)
    def with_graphs(self: GraphLayer, *args: Any, **kwargs: Any) -> Any:
        return call(self, *map(_restored, args), **_restored(kwargs))

    return with_graphs


def _restored(value: Any) -> Any:
    if is_graph(value) and all(map(_suits_a_graph, value)):
        return as_graph(value)
    if type(value) in (list, tuple):
        return type(value)(map(_restored, value))
    if type(value) is dict:
        return {key: _restored(each) for key, each in value.items()}
    return value


def _suits_a_graph(array: Any) -> bool:
    """To rebuild a subclassed model, Keras passes floats in place of the arrays."""
    is_float = tf.is_tensor(array) and array.dtype.is_floating
    return bool(array.dtype == "uint32" or (is_float and target.current().floats_may_be_ids))
