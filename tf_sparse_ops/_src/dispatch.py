"""Chooses between an op's two forms: our kernel, or the portable one made of stock ops."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TypeVar

from tf_sparse_ops._src.compat import is_traced_for_xla
from tf_sparse_ops._src.keras_xla import warn_if_keras_chose_xla

_Form = TypeVar("_Form")
_ASKED_FOR = ContextVar("portable", default=False)


@contextlib.contextmanager
def portable() -> Iterator[None]:
    """Makes every op that this thread calls or traces use stock TensorFlow ops only.

    A `tf.function` keeps the form that it was first traced in.

    >>> with tso.portable():
    ...     tso.send_u_recv([1.0, 2.0], src_index=[0, 1], dst_index=[1, 1]).numpy().tolist()
    [0.0, 3.0]

    Returns:
        A context manager.
    """
    token = _ASKED_FOR.set(True)
    try:
        yield
    finally:
        _ASKED_FOR.reset(token)


def choose(native: _Form, portable: _Form) -> _Form:
    """The one of the two that a call made now must use."""
    if _ASKED_FOR.get():
        return portable
    if is_traced_for_xla():
        warn_if_keras_chose_xla()
        return portable
    return native
