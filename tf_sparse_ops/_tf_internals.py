"""Everything that this package takes from TensorFlow's private modules."""

import tensorflow as tf
from tensorflow.python.distribute import sharded_variable
from tensorflow.python.framework import auto_control_deps_utils
from tensorflow.python.ops import resource_variable_ops


def declare_read_only(op_name: str) -> None:
    """Lets `tf.function` prune the op, and run it beside other readers of its variable."""
    auto_control_deps_utils.register_read_only_resource_op(op_name)


def local_copy(variable: tf.Variable) -> tf.Variable:
    """Of a mirrored variable, the copy on this replica, or outside any replica the first."""
    if isinstance(variable, tf.distribute.DistributedValues):
        return variable._get_on_device_or_primary()
    return variable


def is_sharded_variable(value: object) -> bool:
    """Whether one of `tf.distribute`'s partitioners made this."""
    return isinstance(value, sharded_variable.ShardedVariable)


def watched_handle(variable: tf.Variable) -> tf.Tensor:
    """The variable's handle, with gradient tapes told that it is being read."""
    resource_variable_ops.variable_accessed(variable)
    return local_copy(variable).handle


def int64_shape(tensor_or_handle: tf.Tensor) -> tf.Tensor:
    """The shape of a tensor or of a handle's variable, as a constant where it is known."""
    if tensor_or_handle.dtype == tf.resource:
        return resource_variable_ops.variable_shape(tensor_or_handle, tf.int64)
    return tf.shape(tensor_or_handle, tf.int64)


def needs_gradient(op: tf.Operation, input_index: int) -> bool:
    """False where a tape knows that nothing uses the gradient of this input."""
    return input_index not in (getattr(op, "skip_input_indices", None) or ())
