"""Chooses between an op's two forms: our kernel, or the portable one made of stock ops."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import tensorflow as tf

_ASKED_FOR = ContextVar("portable", default=False)


@contextlib.contextmanager
def portable() -> Iterator[None]:
    """Makes every op that this thread calls or traces use stock TensorFlow ops only.

    A `tf.function` keeps the form that it was first traced in.

    >>> with tso.portable():
    ...     tso.send_u_recv([1.0, 2.0], src_index=[0, 1], dst_index=[1, 1]).numpy().tolist()
    [0.0, 3.0]
    """
    token = _ASKED_FOR.set(True)
    try:
        yield
    finally:
        _ASKED_FOR.reset(token)


def is_traced_for_xla() -> bool:
    return not tf.executing_eagerly() and tf.__internal__.get_enclosing_xla_context() is not None


def is_portable() -> bool:
    return _ASKED_FOR.get() or is_traced_for_xla()
