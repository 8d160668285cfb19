"""Chooses between an op's two forms: our kernel, or the portable one made of stock ops."""

import contextlib
import functools
import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

import tensorflow as tf

from tf_sparse_ops._src.compat import is_being_saved, is_traced_for_xla, local_copy
from tf_sparse_ops._src.contexts import set_to
from tf_sparse_ops._src.keras_xla import refuse_if_keras_chose_xla
from tf_sparse_ops._src.library import build_info

_Form = TypeVar("_Form")
_ASKED_FOR = ContextVar("portable", default=False)
_FOR_ANY_DEVICE = ContextVar("for_any_device", default=False)
_WARNED_OF: set[str] = set()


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
    with set_to(_ASKED_FOR, True):
        yield


def choose(native: _Form, portable: _Form, *, reading: Iterable[object] = ()) -> _Form:
    """The one of the two that a call made now must use.

    TensorFlow moves a tensor to a kernel's device, but not a variable. So an op that takes handles
    says which it is `reading`.
    """
    if _ASKED_FOR.get():
        return portable
    if is_traced_for_xla():
        refuse_if_keras_chose_xla()
        return portable
    devices = {local_copy(each).device for each in reading if isinstance(each, tf.Variable)}
    if lacking := {device for device in devices if not _has_kernels(device)}:
        _warn_once(lacking)
        return portable
    return native


def for_any_device() -> contextlib.AbstractContextManager[None]:
    """For a trace that will be saved later."""
    return set_to(_FOR_ANY_DEVICE, True)


def stays_on_cpus() -> bool:
    """Whether what is traced now will meet no other device. A SavedModel may meet any."""
    kinds = {device.device_type for device in tf.config.list_logical_devices()}
    return kinds == {"CPU"} and not _will_be_saved()


def spares_waits() -> bool:
    """Whether what is traced now is a step for a GPU's kernels, and will meet no request."""
    return choose(native=not (stays_on_cpus() or _will_be_saved()), portable=False)


def _will_be_saved() -> bool:
    return is_being_saved() or _FOR_ANY_DEVICE.get()


@functools.cache
def _has_kernels(device: str) -> bool:
    kind = tf.DeviceSpec.from_string(device).device_type
    return kind in (None, "CPU") or (kind == "GPU" and build_info()["cuda"] is not None)


def _warn_once(devices: set[str]) -> None:
    if not _WARNED_OF:
        warnings.warn(
            f"This build of tf_sparse_ops has no kernels for {min(devices)}, so variables there "
            "are read and trained with stock TensorFlow ops, which is slower. For a GPU, install "
            "the CUDA toolkit, and then this package with TSO_CUDA=1.",
            stacklevel=2,
        )
    _WARNED_OF.update(devices)
