"""Variables: their handles, where they lie, and what stands for them in a checkpoint."""

import contextlib
from typing import Any

import keras
import tensorflow as tf

from tf_sparse_ops._src.compat.names import find, require_members, require_set_by

_VARIABLES = "tensorflow.python.ops.resource_variable_ops"
_variable_accessed = find(f"{_VARIABLES}:variable_accessed")
_variable_shape = find(f"{_VARIABLES}:variable_shape")
_make_plain_variable = find(f"{_VARIABLES}:default_variable_creator_v2")
_Trackable = find("tensorflow:__internal__.tracking.Trackable")
require_members(
    "tensorflow.python.distribute.values:DistributedVariable", "_get_on_device_or_primary"
)
require_members("keras:Variable", "_initialize", "_copy_trackable_to_cpu", "_validate_shape")
require_set_by("keras:Variable._initialize", "_value")
require_members("keras:Variable", "_restore_from_tensors", "_serialize_to_tensors")


def local_copy(variable: tf.Variable) -> tf.Variable:
    """Of a mirrored variable, the copy on this replica, or outside any replica the first."""
    if isinstance(variable, tf.distribute.DistributedValues):
        return variable._get_on_device_or_primary()
    return variable


def copies_of(variable: tf.Variable) -> list[tf.Variable]:
    """All that this process has."""
    is_mirrored = isinstance(variable, tf.distribute.DistributedValues)
    return list(variable.values) if is_mirrored else [variable]


def watched_handle(variable: tf.Variable) -> tf.Tensor:
    """The variable's handle, with gradient tapes told that it is being read."""
    _variable_accessed(variable)
    return local_copy(variable).handle


def shape_of(tensor_or_handle: tf.Tensor, dtype: tf.DType = tf.int64) -> tf.Tensor:
    """The shape of a tensor or of a handle's variable, as a constant where it is known."""
    if tensor_or_handle.dtype == tf.resource:
        return _variable_shape(tensor_or_handle, dtype)
    return tf.shape(tensor_or_handle, dtype)


def plain_variables() -> contextlib.AbstractContextManager[None]:
    """Inside, a strategy neither mirrors nor hears of a new variable."""
    scope: contextlib.AbstractContextManager[None] = tf.variable_creator_scope(
        lambda _, **options: _make_plain_variable(**options)
    )
    return scope


def is_trackable(value: object) -> bool:
    return isinstance(value, _Trackable)


class ResizableVariable(keras.Variable):
    """One whose first axis may have any length if it `grows`, and of which no strategy makes copies
    if it `is_local`. A subclass may choose the tensor that stands for it in a checkpoint.
    """

    def __init__(
        self, *args: Any, grows: bool = False, is_local: bool = False, **kwargs: Any
    ) -> None:
        # A worker crashes on a parameter server's variable whose shape is not fully known.
        self.grows, self.is_local = grows and not has_parameter_servers(), is_local
        super().__init__(*args, **kwargs)

    def _validate_shape(self, shape: Any) -> Any:
        self.first_shape = tf.TensorShape(shape)
        return super()._validate_shape(shape)

    def _initialize(self, value: Any) -> None:
        def create(next_creator: Any, **options: Any) -> tf.Variable:
            if self.grows:
                options["shape"] = tf.TensorShape([None, *self.first_shape[1:]])
            return self._create(next_creator, options)

        # Creators run from the innermost outwards, so a strategy's sees the shape.
        outside = tf.init_scope() if self.grows or self.is_local else contextlib.nullcontext()
        with outside, self._placement(), tf.variable_creator_scope(create):
            super()._initialize(value)

    def _placement(self) -> Any:
        return contextlib.nullcontext()

    def _create(self, next_creator: Any, options: dict[str, Any]) -> tf.Variable:
        return (_make_plain_variable if self.is_local else next_creator)(**options)

    def own_rows(self) -> int:
        """How many this process has now."""
        with tf.init_scope():
            if not (self.grows and tf.executing_eagerly() and isinstance(self._value, tf.Variable)):
                return int(self.first_shape[0])
            return int(
                tf.raw_ops.VariableShape(input=local_copy(self._value).handle, out_type=tf.int64)[0]
            )

    def _saved_form(self) -> tf.Tensor | None:
        return None

    def _from_saved_form(self, saved: tf.Tensor) -> tf.Tensor:
        return saved

    def _serialize_to_tensors(self) -> dict[str, tf.Tensor]:
        if self.is_local and not isinstance(self, HostVariable):
            raise ValueError(
                f"Each worker has other rows of '{self.path}', so save it with `tso.checkpoint`."
            )
        saved = self._saved_form()
        return dict(super()._serialize_to_tensors()) if saved is None else {"VARIABLE_VALUE": saved}

    def _restore_from_tensors(self, restored: dict[str, tf.Tensor]) -> Any:
        value = self._from_saved_form(restored["VARIABLE_VALUE"])
        return super()._restore_from_tensors({"VARIABLE_VALUE": value})

    def _copy_trackable_to_cpu(self, object_map: dict[Any, tf.Variable]) -> None:
        saved = self._saved_form()
        saved = self.value.read_value() if saved is None else saved
        with tf.device("CPU"):
            if self in object_map:
                object_map[self].assign(saved)
            else:
                object_map[self] = tf.Variable(saved, shape=tf.TensorShape(None))


class HostVariable(ResizableVariable):
    """State that a CPU kernel keeps: one copy in a process's memory, which no replica mirrors.

    Under parameter servers it lies on one of them, which is that of `beside` if there is one.
    """

    def __init__(self, *args: Any, beside: keras.Variable | None, **kwargs: Any) -> None:
        self._beside = beside
        super().__init__(*args, is_local=True, trainable=False, autocast=False, **kwargs)

    def _placement(self) -> Any:
        if not has_parameter_servers() or self._beside is None:
            return contextlib.nullcontext()
        return tf.distribute.get_strategy().extended.colocate_vars_with(self._beside.value)

    def _create(self, next_creator: Any, options: dict[str, Any]) -> tf.Variable:
        if has_parameter_servers():
            return next_creator(**options)
        with tf.device("CPU:0"):
            return _make_plain_variable(**options)


def has_parameter_servers() -> bool:
    return isinstance(tf.distribute.get_strategy(), tf.distribute.ParameterServerStrategy)


class RestoredByAssigning(_Trackable):  # type: ignore[misc, valid-type]
    """Takes the place of a variable in a checkpoint that is only read."""

    dtype: str

    def assign(self, value: Any) -> None:
        raise NotImplementedError

    def _serialize_to_tensors(self) -> dict[str, tf.Tensor]:
        return {"VARIABLE_VALUE": tf.zeros([0], self.dtype)}

    def _restore_from_tensors(self, restored: dict[str, tf.Tensor]) -> Any:
        self.assign(restored["VARIABLE_VALUE"])
