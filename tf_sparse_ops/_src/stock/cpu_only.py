"""Marks the form of an export that only a CPU will run, and never XLA.

There TensorFlow's gathers and segment ops refuse a bad index themselves, so a lookup needs no
assertion, which would cost more than it does.
"""

from contextlib import AbstractContextManager
from contextvars import ContextVar

import tensorflow as tf

from tf_sparse_ops._src.compat import is_traced_for_xla
from tf_sparse_ops._src.contexts import set_to

_GRAPH: ContextVar[tf.Graph | None] = ContextVar("cpu_only_graph", default=None)


def cpu_only() -> AbstractContextManager[None]:
    """Marks the graph that is being traced."""
    return set_to(_GRAPH, tf.compat.v1.get_default_graph())


def is_cpu_only() -> bool:
    """False in an inner function, whose trace other graphs may come to share."""
    return _GRAPH.get() is tf.compat.v1.get_default_graph()


def is_inside_cpu_only() -> bool:
    return _GRAPH.get() is not None and not is_traced_for_xla()
