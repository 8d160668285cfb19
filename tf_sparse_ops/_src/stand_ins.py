"""To load or export a subclassed model, Keras traces it on floats, whatever it was built with."""

from contextlib import AbstractContextManager
from contextvars import ContextVar

import tensorflow as tf

from tf_sparse_ops._src.compat import in_symbolic_scope, is_being_saved
from tf_sparse_ops._src.contexts import set_to

_TYPES_ARE_THE_USERS = ContextVar("types_are_the_users", default=False)


def users_own_types() -> AbstractContextManager[None]:
    """For the trace of a functional model, whose inputs have the types that it will get."""
    return set_to(_TYPES_ARE_THE_USERS, True)


def may_stand_in(tensor: tf.Tensor) -> bool:
    """Whether these floats may be Keras's stand-in for integers or strings."""
    traced_by_keras = is_being_saved() or (in_symbolic_scope() and not _TYPES_ARE_THE_USERS.get())
    return bool(tensor.dtype.is_floating and not tf.executing_eagerly() and traced_by_keras)


def as_integers(name: str, floats: tf.Tensor) -> tf.Tensor:
    """A SavedModel keeps such a trace as its default signature, so it may be run after all."""
    exact = tf.reduce_all((tf.abs(floats) < 2**24) & (floats == tf.round(floats)))
    message = (
        f"`{name}` came as floats, which must be whole and below 2^24 to tell ids apart. For a "
        "signature that takes integers, save the model with `tso.export`."
    )
    with tf.control_dependencies([tf.debugging.Assert(exact, [message])]):
        return tf.cast(floats, tf.int64)
