"""What TensorFlow and Keras know of the present trace, and have no public way to tell."""

import tensorflow as tf

from tf_sparse_ops._src.compat.names import find, require_members, require_set_by

is_being_saved = find("tensorflow.python.saved_model.save_context:in_save_context")
is_tape_recording = find("tensorflow.python.eager.record:could_possibly_record")
in_symbolic_scope = find("keras.src.backend.common.symbolic_scope:in_symbolic_scope")
enclosing_xla_context = find("tensorflow:__internal__.get_enclosing_xla_context")
execute_fn_for_device = find("tensorflow:__internal__.execute_fn_for_device")

_get_global = find("keras.src.backend.common.global_state:get_global_attribute")
_register_read_only = find(
    "tensorflow.python.framework.auto_control_deps_utils:register_read_only_resource_op"
)
_autograph_config = find("tensorflow.python.autograph.core.config")
require_members("tensorflow.python.autograph.core:config", "CONVERSION_RULES", "DoNotConvert")
require_set_by("tensorflow.python.eager.backprop:_MockOp.__init__", "skip_input_indices")


def outermost_call() -> object | None:
    """An object that lasts as long as this thread's present call of a model."""
    call: object | None = _get_global("current_call_ctx")
    return call


def keep_from_autograph(package: str) -> None:
    """Our functions need no conversion, and AutoGraph warns of the newer syntax in them."""
    _autograph_config.CONVERSION_RULES += (_autograph_config.DoNotConvert(package),)


def declare_read_only(op_name: str) -> None:
    """Lets `tf.function` prune the op, and run it beside other readers of its variable."""
    _register_read_only(op_name)


def needs_gradient(op: tf.Operation, input_index: int) -> bool:
    """False where a tape knows that nothing uses the gradient of this input."""
    return input_index not in (getattr(op, "skip_input_indices", None) or ())
