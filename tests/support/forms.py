"""Reruns the op tests over the portable forms, for `pytest --form=eager`, `graph` or `xla`.

Each public op is replaced by one that makes the call in that form. A tape around a `tf.function`
runs the gradient in a function of the same kind.
"""

import functools
import inspect
import re

import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tf_sparse_ops._src.cast import functions as casts
from tf_sparse_ops._src.graph import graph

FORMS = ["native", "eager", "graph", "xla"]
current = "native"

_traces = {}


def _ops():
    """Each public op by its owner and name, so that a new one needs no entry here."""
    others = {"as_graph", "build_info", "checkpoint", "portable", "quantize", "warm_start"}
    others |= {"export", "export_delta", "export_portable", "predict_nodes", "split_edges"}
    yield from ((tso, name) for name in tso.__all__ if name.islower() and name not in others)
    yield from ((tso.Graph, name) for name in vars(tso.Graph) if not name.startswith("_"))
    yield from ((getattr(tso.optimizers, name), "apply") for name in tso.optimizers.__all__)
    yield from ((graph, "_group"), (casts, "nearest_cast"))


def use(form):
    global current
    current = form
    for owner, name in list(_ops()) * (form != "native"):
        if inspect.isfunction(op := getattr(owner, name)):
            setattr(owner, name, in_form(op))


def forget_traces():
    _traces.clear()


def in_form(function, form=None):
    """Tensors become the arguments of the `tf.function`, and everything else is part of it."""
    form = form or current

    @functools.wraps(function)
    def call(*args, **kwargs):
        if form == "eager" or not tf.executing_eagerly():
            with tso.portable():
                return function(*args, **kwargs)
        given = dict(enumerate(args)) | kwargs
        if form == "xla" and any(map(_has_strings, given.values())):
            pytest.skip("XLA has no strings")
        # An op converts an array to the type of its variables, but refuses such a tensor.
        kinds = "iu" if any(isinstance(value, tf.Variable) for value in given.values()) else "iuf"
        fed = {name: value for name, value in given.items() if _is_fed(value, kinds)}
        fixed = {name: value for name, value in given.items() if name not in fed}

        def body(tensors):
            values = fixed | dict(zip(fed, tensors, strict=True))
            positional = [values.pop(index) for index in range(len(args))]
            with tso.portable():
                output = function(*positional, **values)
            assert_is_stock(tf.compat.v1.get_default_graph())
            return output

        key = function, form, tuple(fed), tuple(fixed), _identity(list(fixed.values()))
        if key not in _traces:
            _traces[key] = tf.function(body, jit_compile=form == "xla", autograph=False)
        return _traces[key](list(fed.values()))

    return call


def op_types(traced):
    """Those in the branches, loop bodies and functions that the graph calls, too."""
    definition = traced.as_graph_def()
    nested = (node for function in definition.library.function for node in function.node_def)
    return {node.op for node in [*definition.node, *nested]}


def assert_is_stock(traced):
    assert not [op for op in op_types(traced) if op.startswith("Tso>")]


def _is_fed(value, array_kinds):
    if isinstance(value, np.ndarray):
        return value.size > 0 and value.dtype.kind in array_kinds
    if isinstance(value, tf.RaggedTensor) and value.flat_values.shape == [0]:
        return False  # Only as a constant may an empty list have any type.
    leaves = tf.nest.flatten(value, expand_composites=True)
    leaves = [leaf for leaf in leaves if leaf is not None]
    is_variable = any(isinstance(leaf, tf.Variable) for leaf in tf.nest.flatten(value))
    return bool(leaves) and not is_variable and all(isinstance(v, tf.Tensor) for v in leaves)


def _identity(value):
    if isinstance(value, list):
        return tuple(map(_identity, value))
    return repr(value) if isinstance(value, int | float | str) else id(value)


def _has_strings(value):
    if isinstance(value, list):
        return any(isinstance(leaf, str) for leaf in tf.nest.flatten(value))
    return _dtype_name(value) in ("string", "U")


def _dtype_name(value):
    dtype = getattr(value, "dtype", None)
    return dtype.kind if isinstance(dtype, np.dtype) else getattr(dtype, "name", None)


def says(message, text):
    """Whether a portable form names the argument and the position that the kernel's `text` does.

    In a graph, a message is a template that is followed by its values.
    """
    for name, value in re.findall(r"\[(\w+) =\] \[([^\]]*)\]", message):
        message = message.replace(f"{{{name}}}", value)
    named = re.search(r"`.*?`", text)
    return (named[0] if named else text) in message
