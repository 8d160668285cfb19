"""Warns where `jit_compile="auto"` has replaced the kernels, with no layer of ours to object."""

import traceback
import warnings
import weakref

import keras
import tensorflow as tf

_SETTLED: weakref.WeakSet[keras.Layer] = weakref.WeakSet()
"""Layers that agreed to XLA, and models that have had the warning."""


def note_consent(layer: keras.Layer) -> None:
    _SETTLED.add(layer)


def warn_if_keras_chose_xla() -> None:
    """Keras does not record that choice, so the callers of an op have to tell."""
    if all(device.device_type == "CPU" for device in tf.config.list_physical_devices()):
        return
    frames = [frame for frame, _ in traceback.walk_stack(None)]
    callers = [(frame.f_code.co_name, frame.f_locals.get("self")) for frame in frames]
    # An optimizer's indices come from a lookup, which has the checks that matter.
    if any(
        isinstance(caller, keras.Optimizer)
        or (isinstance(caller, keras.Layer) and caller in _SETTLED)
        for _, caller in callers
    ):
        return
    for name, caller in callers:
        if name.endswith("_step") and isinstance(caller, keras.Model) and caller.jit_compile:
            _SETTLED.add(caller)
            warnings.warn(
                f"Keras is compiling '{caller.name}' with XLA, which turns off the kernels of "
                "tf_sparse_ops and their checks: a bad id is skipped with no error. Pass "
                "`jit_compile=False` to `compile`. To keep XLA, train inside `with "
                "tso.portable():`.",
                stacklevel=2,
            )
            return
