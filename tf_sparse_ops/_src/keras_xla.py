"""Raises where `jit_compile="auto"` has replaced the kernels, with no layer of ours to object."""

import traceback
import weakref

import keras
import tensorflow as tf

_AGREED_TO_XLA: weakref.WeakSet[keras.Layer] = weakref.WeakSet()


def note_consent(layer: keras.Layer) -> None:
    _AGREED_TO_XLA.add(layer)


def refuse_if_keras_chose_xla() -> None:
    """Keras does not record that choice, so the callers of an op have to tell."""
    if all(device.device_type == "CPU" for device in tf.config.list_physical_devices()):
        return
    frames = [frame for frame, _ in traceback.walk_stack(None)]
    callers = [(frame.f_code.co_name, frame.f_locals.get("self")) for frame in frames]
    # An optimizer's indices come from a lookup, which has the checks that matter.
    if any(
        isinstance(caller, keras.Optimizer)
        or (isinstance(caller, keras.Layer) and caller in _AGREED_TO_XLA)
        for _, caller in callers
    ):
        return
    for name, caller in callers:
        if name.endswith("_step") and isinstance(caller, keras.Model) and caller.jit_compile:
            raise ValueError(
                f"Keras is compiling '{caller.name}' with XLA, which turns off the kernels of "
                "tf_sparse_ops and their checks, so that a bad id would be skipped. Pass "
                "`jit_compile=False` to `compile`. To keep XLA, run the model inside `with "
                "tso.portable():`."
            )
