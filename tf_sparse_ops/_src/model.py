"""A functional model whose batches do not pass through Python."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from tf_sparse_ops._src import fast_paths, target
from tf_sparse_ops._src.kernel_layer import serializable

Tensors: TypeAlias = "keras.KerasTensor | tf.Tensor | Sequence[Tensors] | Mapping[str, Tensors]"
_StepFunction = Callable[[Iterator[Any]], Any]


@serializable
class Model(keras.Model):
    """A functional `keras.Model` with a faster `fit` and `evaluate`, and the same results.

    Keras hands each batch through Python, at a cost for every tensor in it. Here the traced step
    takes its batch by itself. Layers then see the shapes that the data set declares, where the
    size of a batch is usually `None`. On a CPU, the step's ops also run one after another, if that
    proves faster than running them side by side.

    >>> ids = keras.Input([3], dtype="int64")
    >>> model = tso.Model(ids, tso.layers.EmbeddingBag(9, 1, embeddings_initializer="ones")(ids))
    >>> model.compile(tso.optimizers.Adagrad(), "mse")
    >>> model.evaluate(tf.constant([[1, 2, 3]]), tf.constant([3.0]), verbose=0)
    0.0

    Args:
        inputs: As for `keras.Model`.
        outputs: Likewise.
        name: Likewise.
        **kwargs: `trainable`.

    Call arguments:
        inputs: In the structure that the model was made with.
        training: As for any model.
        mask: Likewise.

    Returns:
        The model's outputs.
    """

    # Keras saves a model's layers only if its constructor has just these names.
    def __init__(
        self, inputs: Tensors, outputs: Tensors, name: str | None = None, **kwargs: bool
    ) -> None:
        super().__init__(inputs, outputs, name=name, **kwargs)

    # Keras gives the class its functional base, and with that this signature, only once it is used.
    def call(
        self, inputs: Tensors, training: bool | None = None, mask: Tensors | None = None
    ) -> Tensors:
        outputs: Tensors = super().call(inputs, training, mask)
        return outputs

    def make_train_function(self, force: bool = False) -> None:
        if force or self.train_function is None:
            super().make_train_function(force)
            self.train_function: _StepFunction | None = self._fed_in_its_trace(self.train_function)

    def make_test_function(self, force: bool = False) -> None:
        if force or self.test_function is None:
            super().make_test_function(force)
            self.test_function: _StepFunction | None = self._fed_in_its_trace(self.test_function)

    def _fed_in_its_trace(self, of_keras: Any) -> _StepFunction:
        is_plain = not self.run_eagerly and self.steps_per_execution == 1
        return _SelfFeeding(of_keras) if is_plain and fast_paths.is_on("fed_step") else of_keras


class _SelfFeeding:
    """Keras's step, traced together with the taking of its batch.

    At the end of the data it raises `OutOfRangeError`, which Keras takes for that.
    """

    def __init__(self, of_keras: _StepFunction) -> None:
        self._of_keras = of_keras
        self._traces: dict[tf.TypeSpec, Callable[..., Any]] = {}
        # Comparing an iterator's spec would cost what handing over its batch does.
        self._calls = weakref.WeakKeyDictionary[Any, tuple[Callable[..., Any], list[tf.Tensor]]]()

    def __call__(self, iterator: Iterator[Any]) -> Any:
        if not isinstance(iterator, tf.data.Iterator) or tf.config.functions_run_eagerly():
            return self._of_keras(iterator)
        if iterator not in self._calls:
            if not all(map(_says_enough, tf.nest.flatten(iterator.element_spec))):
                return self._of_keras(iterator)
            spec = tf.type_spec_from_value(iterator)
            if spec not in self._traces:
                self._traces[spec] = self._traced(spec)
            self._calls[iterator] = self._traces[spec], tf.nest.flatten(iterator, True)
        step, handles = self._calls[iterator]
        return step(*handles)

    def _traced(self, spec: tf.TypeSpec) -> Callable[..., Any]:
        of_keras = self._of_keras

        @tf.function(input_signature=tf.nest.flatten(spec, True), autograph=False)
        def step(*handles: tf.Tensor) -> Any:
            batch = tf.nest.pack_sequence_as(spec, handles, True).get_next()
            # With no batch, not even a count of the steps may change. TensorFlow would drop a
            # control input that is also data, so this waits for an op of its own.
            has_come = tf.group(*filter(tf.is_tensor, tf.nest.flatten(batch, True)))
            with tf.control_dependencies([has_come]):
                return of_keras(iter([batch]))

        traced: Callable[..., Any] = step.get_concrete_function()
        return _with_timed_executor(traced)


def _with_timed_executor(step: Callable[..., Any]) -> Callable[..., Any]:
    """Runs the step under cc/kernels/executor.cc. On a GPU, that would time only the launches."""
    now = target.current()
    if not (now.has_kernels and now.stays_on_cpus and fast_paths.is_on("serial_step")):
        return step

    def call(*handles: tf.Tensor) -> Any:
        with tf.experimental.function_executor_type("TSO_TIMED"):
            return step(*handles)

    return call


def _says_enough(spec: tf.TypeSpec) -> bool:
    """Where a width is not declared, only the batches themselves can tell it to the layers."""
    if isinstance(spec, tf.TensorSpec | tf.SparseTensorSpec):
        return bool(spec.shape[1:].is_fully_defined())
    return not isinstance(spec, tf.RaggedTensorSpec) or spec.shape.rank is not None
