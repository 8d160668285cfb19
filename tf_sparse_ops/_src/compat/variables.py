"""Variables: their handles, where they lie, and what stands for them in a checkpoint."""

import contextlib
from typing import Any

import keras
import tensorflow as tf

from tf_sparse_ops._src.compat.names import find, require_members

_VARIABLES = "tensorflow.python.ops.resource_variable_ops"
_variable_accessed = find(f"{_VARIABLES}:variable_accessed")
_variable_shape = find(f"{_VARIABLES}:variable_shape")
_make_plain_variable = find(f"{_VARIABLES}:default_variable_creator_v2")
_Trackable = find("tensorflow:__internal__.tracking.Trackable")
require_members(
    "tensorflow.python.distribute.values:DistributedVariable", "_get_on_device_or_primary"
)
require_members("keras:Variable", "_initialize", "_copy_trackable_to_cpu")
require_members("keras:Variable", "_restore_from_tensors", "_serialize_to_tensors")


def local_copy(variable: tf.Variable) -> tf.Variable:
    """Of a mirrored variable, the copy on this replica, or outside any replica the first."""
    if isinstance(variable, tf.distribute.DistributedValues):
        return variable._get_on_device_or_primary()
    return variable


def watched_handle(variable: tf.Variable) -> tf.Tensor:
    """The variable's handle, with gradient tapes told that it is being read."""
    _variable_accessed(variable)
    return local_copy(variable).handle


def int64_shape(tensor_or_handle: tf.Tensor) -> tf.Tensor:
    """The shape of a tensor or of a handle's variable, as a constant where it is known."""
    if tensor_or_handle.dtype == tf.resource:
        return _variable_shape(tensor_or_handle, tf.int64)
    return tf.shape(tensor_or_handle, tf.int64)


def is_trackable(value: object) -> bool:
    return isinstance(value, _Trackable)


class HostVariable(keras.Variable):
    """State that a CPU kernel keeps: one copy in a process's memory, which no replica mirrors.

    Under parameter servers it lies on one of them, which is that of `beside` if there is one.
    """

    def __init__(self, *args: Any, beside: keras.Variable | None, **kwargs: Any) -> None:
        self._beside = beside
        super().__init__(*args, trainable=False, autocast=False, **kwargs)

    def _initialize(self, value: Any) -> None:
        with tf.init_scope(), self._placement():
            super()._initialize(value)

    def _placement(self) -> Any:
        def on_this_host(_: Any, **options: Any) -> tf.Variable:
            with tf.device("CPU:0"):
                return _make_plain_variable(**options)

        strategy = tf.distribute.get_strategy()
        if not isinstance(strategy, tf.distribute.ParameterServerStrategy):
            return tf.variable_creator_scope(on_this_host)
        if self._beside is None:
            return contextlib.nullcontext()
        return strategy.extended.colocate_vars_with(self._beside.value)


class VariableWithSavedForm(keras.Variable):
    """Lets a subclass choose the tensor that stands for it in a `tf.train.Checkpoint`."""

    def _saved_form(self) -> tf.Tensor:
        raise NotImplementedError

    def _from_saved_form(self, saved: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError

    def _serialize_to_tensors(self) -> dict[str, tf.Tensor]:
        return {"VARIABLE_VALUE": self._saved_form()}

    def _restore_from_tensors(self, restored: dict[str, tf.Tensor]) -> Any:
        value = self._from_saved_form(restored["VARIABLE_VALUE"])
        return super()._restore_from_tensors({"VARIABLE_VALUE": value})

    def _copy_trackable_to_cpu(self, object_map: dict[Any, tf.Variable]) -> None:
        with tf.device("CPU"):
            if self in object_map:
                object_map[self].assign(self._saved_form())
            else:
                object_map[self] = tf.Variable(self._saved_form())


class RestoredByAssigning(_Trackable):  # type: ignore[misc, valid-type]
    """Takes the place of a variable in a checkpoint that is only read."""

    dtype: str

    def assign(self, value: Any) -> None:
        raise NotImplementedError

    def _serialize_to_tensors(self) -> dict[str, tf.Tensor]:
        return {"VARIABLE_VALUE": tf.zeros([0], self.dtype)}

    def _restore_from_tensors(self, restored: dict[str, tf.Tensor]) -> Any:
        self.assign(restored["VARIABLE_VALUE"])
