"""What a call is being made for. That decides which form of an op runs, here and nowhere else."""

import contextlib
import enum
import functools
import os
import warnings
import weakref
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import keras
import tensorflow as tf

from tf_sparse_ops._src import fast_paths, proof
from tf_sparse_ops._src.compat import call_stack, tracing
from tf_sparse_ops._src.compat.variables import local_copy
from tf_sparse_ops._src.library import build_info

_Function = TypeVar("_Function")


class Form(enum.Enum):
    KERNELS = "our C++ and CUDA ops"
    PORTABLE = "stock TensorFlow ops, with assertions for the kernels' checks"
    XLA = "the portable form with fixed shapes, of which XLA drops the assertions"
    FUSED = "the portable form of an export for a CPU, whose segment ops check indices themselves"


class Target(NamedTuple):
    form: Form
    is_saved: bool
    """Whether the trace goes into a SavedModel, which may meet any device and any request."""
    is_in_cpu_export: bool
    """True in the fused form, and in the functions that it calls, which others may share."""
    is_for_shapes: bool
    """Whether Keras is tracing only to build a model, or to learn the shapes of its outputs."""
    floats_may_be_ids: bool
    """To load or export a subclassed model, Keras traces it on floats, whatever it takes."""

    @property
    def has_kernels(self) -> bool:
        return self.form is Form.KERNELS

    @property
    def is_xla_branch(self) -> bool:
        """Whether this is a branch or a loop's body, in a function that XLA will compile."""
        graph = tf.compat.v1.get_default_graph()
        return self.form is Form.XLA and getattr(graph, "is_control_flow_graph", False)

    @property
    def stays_on_cpus(self) -> bool:
        return not (self.is_saved or _sees_an_accelerator())


class _Request(NamedTuple):
    """What the `with` blocks around a call have asked for."""

    portable: bool = False
    saved: bool = False
    fused_graph: tf.Graph | None = None
    declared_types: bool = False
    needs_proof: bool = True


if (_PORTABLE := os.environ.get("TSO_PORTABLE", "")) not in ("", "0", "1"):
    raise ImportError(f"TSO_PORTABLE={_PORTABLE!r} is neither 0 nor 1")
_NO_REQUEST = _Request(portable=_PORTABLE == "1")
_REQUEST = ContextVar("request", default=_NO_REQUEST)
_AGREED_TO_XLA: weakref.WeakSet[keras.Layer] = weakref.WeakSet()


def current(reading: Iterable[object] = ()) -> Target:
    """TensorFlow moves a tensor to a kernel's device, but not the variables it is `reading`."""
    request, is_traced = _REQUEST.get(), not tf.executing_eagerly()
    if is_traced and tracing.enclosing_xla_context() is not None:
        form = Form.XLA
    elif is_traced and request.fused_graph is tf.compat.v1.get_default_graph():
        form = Form.FUSED
    elif request.portable or _lacks_kernels_for(reading):
        form = Form.PORTABLE
    else:
        form = Form.KERNELS
        if request.needs_proof:
            proof.OF_THIS_PROCESS.require()
    is_being_saved, is_for_shapes = tracing.is_being_saved(), tracing.in_symbolic_scope()
    on_floats = is_being_saved or (is_for_shapes and not request.declared_types)
    return Target(
        form,
        is_saved=is_being_saved or request.saved,
        is_in_cpu_export=request.fused_graph is not None and form is not Form.XLA,
        is_for_shapes=is_for_shapes,
        floats_may_be_ids=is_traced and on_floats,
    )


def choose(native: _Function, portable: _Function, *, reading: Iterable[object] = ()) -> _Function:
    """The one of an op's two forms that a call made now must use."""
    form = current(reading).form
    if form is Form.XLA and not _REQUEST.get().portable:
        _refuse_xla_that_keras_chose()
    return native if form is Form.KERNELS else portable


def on_the_host() -> contextlib.AbstractContextManager[Any]:
    """For arithmetic on sizes, which in int64 a GPU would do while the host waits for the answer.

    `tf.shape` stays outside, or its tensor would be copied to the host.
    """
    now = current()
    is_for_a_gpu = now.has_kernels and not now.is_saved and _sees_an_accelerator()
    return tf.device("CPU:0") if is_for_a_gpu else contextlib.nullcontext()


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
    with _asking_for(portable=True):
        yield


def on_trial() -> contextlib.AbstractContextManager[None]:
    """Takes the kernels, proven or not, for a check of them."""
    return _asking_for(portable=False, needs_proof=False)


def for_saving(*, kernels: bool) -> contextlib.AbstractContextManager[None]:
    """For a trace that will go into a SavedModel later."""
    return _asking_for(saved=True, portable=not kernels or _REQUEST.get().portable)


def fused() -> contextlib.AbstractContextManager[None]:
    """Promises that only a CPU will run the graph that is being traced, and never XLA."""
    graph = tf.compat.v1.get_default_graph() if fast_paths.is_on("fused_export") else None
    return _asking_for(portable=True, fused_graph=graph)


def with_declared_types() -> contextlib.AbstractContextManager[None]:
    """For the trace of a functional model, whose inputs have the types that it will get."""
    return _asking_for(declared_types=True)


def agree_to_xla(layer: keras.Layer, *, agrees: bool) -> None:
    (_AGREED_TO_XLA.add if agrees else _AGREED_TO_XLA.discard)(layer)


@contextlib.contextmanager
def _asking_for(**changes: Any) -> Iterator[None]:
    token = _REQUEST.set(_REQUEST.get()._replace(**changes))
    try:
        yield
    finally:
        _REQUEST.reset(token)


def _sees_an_accelerator() -> bool:
    return any(device.device_type != "CPU" for device in tf.config.list_logical_devices())


def _lacks_kernels_for(values: Iterable[object]) -> bool:
    devices = {local_copy(each).device for each in values if isinstance(each, tf.Variable)}
    lacking = {device for device in devices if not _has_kernels(device)}
    if lacking:
        _warn_of_no_kernels(min(lacking))
    return bool(lacking)


@functools.cache
def _has_kernels(device: str) -> bool:
    kind = tf.DeviceSpec.from_string(device).device_type
    return kind in (None, "CPU") or (kind == "GPU" and build_info()["cuda"] is not None)


@functools.cache
def _warn_of_no_kernels(device: str) -> None:
    warnings.warn(
        f"This build of tf_sparse_ops has no kernels for {device}, so variables there are "
        "read and trained with stock TensorFlow ops, which is slower. For a GPU, install the CUDA "
        "toolkit, and then this package with TSO_CUDA=1.",
        stacklevel=2,
    )


def _refuse_xla_that_keras_chose() -> None:
    """With `jit_compile="auto"` it does so wherever it sees a GPU, unless a layer objects."""
    if all(device.device_type == "CPU" for device in tf.config.list_physical_devices()):
        return
    for method, caller in call_stack.callers():
        # An optimizer's indices come from a lookup, which has the checks that matter.
        if isinstance(caller, keras.Optimizer) or caller in _AGREED_TO_XLA:
            return
        if method.endswith("_step") and isinstance(caller, keras.Model) and caller.jit_compile:
            raise ValueError(
                f"Keras is compiling '{caller.name}' with XLA, which turns off the kernels of "
                "tf_sparse_ops and their checks, so that a bad id would be skipped. Pass "
                "`jit_compile=False` to `compile`. To keep XLA, run the model inside `with "
                "tso.portable():`."
            )
