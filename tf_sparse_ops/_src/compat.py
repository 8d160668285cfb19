"""Every private name of TensorFlow and Keras that the package uses, checked at import."""

import contextlib
import inspect
import pkgutil
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

SUPPORTED = "TensorFlow 2.21 and 2.22, with Keras 3.16 on its TensorFlow back end"


def _missing(path: str) -> ImportError:
    return ImportError(
        f"tf_sparse_ops needs {path.replace(':', '.')}, which TensorFlow {tf.__version__} with "
        f"Keras {keras.__version__} on {keras.backend.backend()} lacks. It supports {SUPPORTED}."
    )


def _find(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise _missing(path) from error


def _require_members(owner: str, *names: str) -> None:
    for name in names:
        _find(f"{owner}.{name}")


def _require_set_by(method: str, *attributes: str) -> None:
    """An instance would show them too, but making one fixes TensorFlow's devices and threads."""
    for name in set(attributes) - set(inspect.unwrap(_find(method)).__code__.co_names):
        raise _missing(f"{method.rpartition('.')[0]}.{name}")


# TensorFlow

_VARIABLES = "tensorflow.python.ops.resource_variable_ops"
_variable_accessed = _find(f"{_VARIABLES}:variable_accessed")
_variable_shape = _find(f"{_VARIABLES}:variable_shape")
_ShardedVariable = _find("tensorflow.python.distribute.sharded_variable:ShardedVariable")
_enclosing_xla_context = _find("tensorflow:__internal__.get_enclosing_xla_context")
_register_read_only = _find(
    "tensorflow.python.framework.auto_control_deps_utils:register_read_only_resource_op"
)
_require_members(
    "tensorflow.python.distribute.values:DistributedVariable", "_get_on_device_or_primary"
)
is_being_saved = _find("tensorflow.python.saved_model.save_context:in_save_context")
is_tape_recording = _find("tensorflow.python.eager.record:could_possibly_record")
_make_plain_variable = _find(f"{_VARIABLES}:default_variable_creator_v2")
_require_set_by(f"{_VARIABLES}:BaseResourceVariable.__init__", "_unique_id")
_require_set_by("tensorflow.python.eager.backprop:_MockOp.__init__", "skip_input_indices")
execute_fn_for_device = _find("tensorflow:__internal__.execute_fn_for_device")
_Trackable = _find("tensorflow:__internal__.tracking.Trackable")


_autograph_config = _find("tensorflow.python.autograph.core.config")
_require_members("tensorflow.python.autograph.core:config", "CONVERSION_RULES", "DoNotConvert")


def keep_from_autograph(package: str) -> None:
    """Our functions need no conversion, and AutoGraph warns of the newer syntax in them."""
    _autograph_config.CONVERSION_RULES += (_autograph_config.DoNotConvert(package),)


def is_branch_for_xla() -> bool:
    """Whether this is a branch or a loop's body, in a function that XLA will compile."""
    graph = tf.compat.v1.get_default_graph()
    return getattr(graph, "is_control_flow_graph", False) and is_traced_for_xla()


def is_traced_for_xla() -> bool:
    return not tf.executing_eagerly() and _enclosing_xla_context() is not None


def declare_read_only(op_name: str) -> None:
    """Lets `tf.function` prune the op, and run it beside other readers of its variable."""
    _register_read_only(op_name)


def local_copy(variable: tf.Variable) -> tf.Variable:
    """Of a mirrored variable, the copy on this replica, or outside any replica the first."""
    if isinstance(variable, tf.distribute.DistributedValues):
        return variable._get_on_device_or_primary()
    return variable


def variable_id(variable: tf.Variable | keras.Variable) -> str:
    """The same for a Keras variable and its value, and inside and outside a `tf.function`."""
    name: str = (variable._value if isinstance(variable, keras.Variable) else variable)._unique_id
    return name


def is_sharded_variable(value: object) -> bool:
    """Whether one of `tf.distribute`'s partitioners made this."""
    return isinstance(value, _ShardedVariable)


def watched_handle(variable: tf.Variable) -> tf.Tensor:
    """The variable's handle, with gradient tapes told that it is being read."""
    _variable_accessed(variable)
    return local_copy(variable).handle


def int64_shape(tensor_or_handle: tf.Tensor) -> tf.Tensor:
    """The shape of a tensor or of a handle's variable, as a constant where it is known."""
    if tensor_or_handle.dtype == tf.resource:
        return _variable_shape(tensor_or_handle, tf.int64)
    return tf.shape(tensor_or_handle, tf.int64)


def needs_gradient(op: tf.Operation, input_index: int) -> bool:
    """False where a tape knows that nothing uses the gradient of this input."""
    return input_index not in (getattr(op, "skip_input_indices", None) or ())


def is_trackable(value: object) -> bool:
    return isinstance(value, _Trackable)


class RestoredByAssigning(_Trackable):  # type: ignore[misc, valid-type]
    """Takes the place of a variable in a checkpoint that is only read."""

    dtype: str

    def assign(self, value: Any) -> None:
        raise NotImplementedError

    def _serialize_to_tensors(self) -> dict[str, tf.Tensor]:
        return {"VARIABLE_VALUE": tf.zeros([0], self.dtype)}

    def _restore_from_tensors(self, restored: dict[str, tf.Tensor]) -> Any:
        self.assign(restored["VARIABLE_VALUE"])


def session_callable(session: Any, feeds: Sequence[str], fetches: Sequence[str]) -> Any:
    """Runs a session with no work in Python. Import does not check it: it is for benchmarks."""
    options = _find("tensorflow.core.protobuf.config_pb2:CallableOptions")
    return session._make_callable_from_options(options(feed=feeds, fetch=fetches))


# Keras's layers

in_symbolic_scope = _find("keras.src.backend.common.symbolic_scope:in_symbolic_scope")
_require_members("keras:Layer", "_track_variable", "_trackable_children", "_lookup_dependency")
_require_members("keras:Layer", "_track_trackable", "_flatten_layers")
_require_members("keras:Variable", "_initialize")
get_keras_mask = _find("keras.src.backend.common.masking:get_keras_mask")
set_keras_mask = _find("keras.src.backend.common.masking:set_keras_mask")

_require_set_by("keras.src.backend.common.variables:Variable.__init__", "_value")
_can_be_batched = _find("keras.src.trainers.data_adapters.array_data_adapter:can_convert_arrays")


def is_about_to_cut_into_batches() -> bool:
    """Whether the caller is Keras, looking over the arrays given to `fit` or `predict`."""
    return any(frame.f_code is _can_be_batched.__code__ for frame, _ in traceback.walk_stack(None))


_get_global = _find("keras.src.backend.common.global_state:get_global_attribute")


def outermost_call() -> object | None:
    """An object that lasts as long as this thread's present call of a model."""
    call: object | None = _get_global("current_call_ctx")
    return call


def add_to_variables(owner: keras.Layer | keras.Optimizer, variable: keras.Variable) -> None:
    owner._track_variable(variable)


def remove_from_variables(layer: keras.Layer, variable: keras.Variable) -> None:
    """Checkpoints forget it too."""
    layer._untrack_variable(variable)
    for name, child in list(layer._trackable_children().items()):
        if child is variable:
            layer._delete_tracking(name)


def add_to_checkpoints(layer: keras.Layer, variable: keras.Variable, name: str) -> None:
    layer._track_trackable(variable, name)


def all_layers_of(model: keras.Layer) -> list[keras.Layer]:
    return list(model._flatten_layers())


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


_require_members("keras:Layer", "_untrack_variable", "_delete_tracking", "_check_quantize_args")
_require_members("keras:Layer", "_own_dtype_policy")
_require_set_by("keras:Layer.__init__", "_is_quantized")
_require_set_by("keras:Layer._lock_state", "_tracker")
_quantize_model = inspect.unwrap(keras.Model.quantize).__code__


class LayerWithOwnQuantization(keras.Layer):
    def _mode_of_policy(self) -> str | None:
        mode: str | None = self._own_dtype_policy.quantization_mode
        return mode

    def _check_can_quantize(self, mode: str) -> None:
        self._check_quantize_args(mode, "float32")

    def _note_quantized(self) -> None:
        self._is_quantized = True

    @contextlib.contextmanager
    def _open_to_new_variables(self) -> Iterator[None]:
        self._tracker.unlock()
        try:
            with tf.init_scope():
                yield
        finally:
            self._tracker.lock()


def drop_optimizers_of(variables: Sequence[keras.Variable]) -> None:
    """In the model whose `quantize` is running. They would keep and save these and their state."""
    frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code is _quantize_model)
    dropped = set(map(id, variables))
    for layer in (each for frame in frames for each in all_layers_of(frame.f_locals["self"])):
        optimizer = getattr(layer, "optimizer", None) if isinstance(layer, keras.Model) else None
        if optimizer is not None and (
            not optimizer.built or dropped & set(map(id, trained_by(optimizer)))
        ):
            layer._delete_tracking("optimizer")
            layer.optimizer = None
            vars(layer).pop("_compile_config", None)  # Keras cannot load one with no optimizer.


class LayerWithHiddenState(keras.Layer):
    """Shows checkpoints, by name, variables that are no attributes of the layer."""

    def _hidden_state(self) -> dict[str, keras.Variable]:
        return {}

    def _python_state(self) -> dict[str, tf.train.experimental.PythonState]:
        """For `tso.checkpoint` alone."""
        return {}

    def _check_checkpoint_has(self, name: str) -> None:
        """Hears of each thing that a plain checkpoint holds of the layer, before it is restored."""

    def _trackable_children(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        children: dict[str, Any] = super()._trackable_children(*args, **kwargs)
        return children | self._hidden_state()

    def _lookup_dependency(self, name: str, cached_dependencies: Any = None) -> Any:
        if cached_dependencies is not None:  # Only restoring passes them.
            self._check_checkpoint_has(name)
        own = self._hidden_state()
        return own[name] if name in own else super()._lookup_dependency(name, cached_dependencies)


# Keras's optimizers

_require_members(
    "keras:Optimizer",
    "_all_reduce_sum_gradients",
    "_apply_weight_decay",
    "_backend_apply_gradients",
    "_clip_gradients",
    "_distributed_tf_update_step",
    "_get_variable_index",
    "_overwrite_model_variables_with_average_value",
    "_update_model_variables_moving_average",
    "_use_weight_decay",
    "_var_key",
)
_require_members(
    "keras:Variable", "_copy_trackable_to_cpu", "_restore_from_tensors", "_serialize_to_tensors"
)
_OPTIMIZER = "keras.src.optimizers.base_optimizer:BaseOptimizer"
_require_set_by(
    f"{_OPTIMIZER}.__init__", "_iterations", "_learning_rate", "_trainable_variables", "_variables"
)
_require_set_by(
    f"{_OPTIMIZER}.exclude_from_weight_decay",
    "_exclude_from_weight_decay",
    "_exclude_from_weight_decay_pattern",
)


_require_set_by("keras:Optimizer.__init__", "_distribution_strategy")
_require_set_by(f"{_OPTIMIZER}.build", "_model_variables_moving_average")


class _Counter(keras.Variable):
    """Keras adds by reading and then writing, which loses counts when workers step at once."""

    def assign_add(self, value: Any) -> Any:
        if not isinstance(self.value, tf.Variable):
            return super().assign_add(value)
        return self.value.assign_add(value)


def count_every_step(optimizer: keras.Optimizer) -> None:
    """Keras has made and listed the variable by now, and a checkpoint's lists may only grow."""
    optimizer._iterations.__class__ = _Counter


def swap_averages_through(optimizer: keras.Optimizer, strategy: Any) -> None:
    """`SwapEMAWeights` will then use this in place of the optimizer's strategy."""
    optimizer._distribution_strategy = strategy


def averages_in(optimizer: keras.Optimizer) -> list[keras.Variable | None]:
    """The moving average of each weight that it trains, if it has one."""
    none = [None] * len(optimizer._trainable_variables)
    return list(optimizer._model_variables_moving_average if optimizer.use_ema else none)


class OptimizerOfParts(keras.Optimizer):
    """Shows `SwapEMAWeights` the averages that other optimizers keep for it."""

    def _parts(self) -> list[keras.Optimizer]:
        raise NotImplementedError

    @property
    def use_ema(self) -> bool:
        """False until it is built, or Keras would make it averages of its own."""
        return bool(self.built and any(part.use_ema for part in self._parts()))

    @use_ema.setter
    def use_ema(self, _: bool) -> None:
        pass

    @property
    def _model_variables_moving_average(self) -> list[keras.Variable | None]:
        if not self.use_ema:
            raise AttributeError("no part has `use_ema=True`")
        averages = {
            id(weight): average
            for part in self._parts()
            for weight, average in zip(trained_by(part), averages_in(part), strict=True)
        }
        return [averages.get(id(weight)) for weight in trained_by(self)]


def trained_by(optimizer: keras.Optimizer) -> list[keras.Variable]:
    return list(optimizer._trainable_variables)


def calls_of(optimizer: keras.Optimizer) -> int:
    """Unlike `iterations`, this counts the calls that only accumulate too."""
    return int(getattr(optimizer, "inner_optimizer", optimizer)._iterations.numpy())


def index_in(optimizer: keras.Optimizer, variable: tf.Variable | keras.Variable) -> int:
    """It takes a replica's copy of the variable too."""
    index: int = optimizer._get_variable_index(variable)
    return index


def keras_slots(optimizer: keras.Optimizer, index: int) -> list[keras.Variable]:
    """A variable's state in one of Keras's optimizers, which keep a list for each kind of it."""
    own, count = set(map(id, optimizer.variables)), len(optimizer._trainable_variables)
    lists = (each for each in vars(optimizer).values() if isinstance(each, list))
    return [
        slots[index]
        for slots in lists
        if len(slots) == count and id(slots[index]) in own and slots is not optimizer._variables
    ]


def has_fixed_rate(optimizer: keras.Optimizer) -> bool:
    """False for a schedule or a function."""
    return isinstance(optimizer._learning_rate, keras.Variable)


def kept_from_decay(optimizer: keras.Optimizer) -> tuple[list[int] | None, str | None]:
    """What `exclude_from_weight_decay` was given: places among the variables, and a pattern.

    The places are `None` if some variables were given, but the optimizer is not built.
    """
    keys = getattr(optimizer, "_exclude_from_weight_decay", ())
    pattern = getattr(optimizer, "_exclude_from_weight_decay_pattern", None)
    places = [i for i, each in enumerate(trained_by(optimizer)) if optimizer._var_key(each) in keys]
    return None if keys and not optimizer.built else places, pattern and pattern.pattern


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


class StagedOptimizer(keras.Optimizer):
    """Keras's optimizer, with our names for the stages of a step. `update_step` must decay."""

    def _named_slots(self, weight: Any) -> dict[str, keras.Variable]:
        raise NotImplementedError

    def _received(self, grad: Any, variable: Any) -> Any:
        raise NotImplementedError

    def _clipped(self, grads: Sequence[Any]) -> Sequence[Any]:
        raise NotImplementedError

    def _summed_over_replicas(self, grads: Sequence[Any]) -> Sequence[Any]:
        raise NotImplementedError

    def _step_all(self, strategy: Any, grads_and_vars: Sequence[Any], learning_rate: Any) -> None:
        raise NotImplementedError

    def _update_averages(self, variables: Sequence[Any]) -> None:
        raise NotImplementedError

    def _write_averages(self, variables: Sequence[Any]) -> None:
        raise NotImplementedError

    def _decays(self, variable: Any) -> bool:
        return self.weight_decay is not None and self._use_weight_decay(variable)

    def _calls_so_far(self) -> tf.Variable:
        """Unlike `iterations`, this counts the calls that only accumulate too."""
        return self._iterations.value

    def _clipped_by_keras(self, grads: Sequence[tf.Tensor]) -> Sequence[tf.Tensor]:
        clipped: Sequence[tf.Tensor] = super()._clip_gradients(grads)
        return clipped

    def _backend_apply_gradients(self, grads: Sequence[Any], variables: Sequence[Any]) -> None:
        super()._backend_apply_gradients(list(map(self._received, grads, variables)), variables)

    def _clip_gradients(self, grads: Sequence[Any]) -> Sequence[Any]:
        return self._clipped(grads)

    def _apply_weight_decay(self, variables: Sequence[Any]) -> None:
        pass

    def _all_reduce_sum_gradients(self, grads_and_vars: Sequence[Any]) -> list[Any]:
        grads, variables = zip(*grads_and_vars, strict=True)
        return list(zip(self._summed_over_replicas(grads), variables, strict=True))

    def _distributed_tf_update_step(self, *args: Any) -> None:
        self._step_all(*args)

    def _update_model_variables_moving_average(self, variables: Sequence[Any]) -> None:
        self._update_averages(variables)

    def _overwrite_model_variables_with_average_value(self, variables: Sequence[Any]) -> None:
        self._write_averages(variables)
