"""Keras's layers: their masks, their parts, quantizing, and what a plain checkpoint sees."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from tf_sparse_ops._src.compat.names import find, require_members, require_set_by

get_keras_mask = find("keras.src.backend.common.masking:get_keras_mask")
set_keras_mask = find("keras.src.backend.common.masking:set_keras_mask")
require_members("keras:Layer", "_flatten_layers", "_trackable_children", "_lookup_dependency")
require_members("keras:Layer", "_check_quantize_args")
require_set_by(
    "keras.src.ops.node:Node.__init__", "_keras_history", "_inbound_nodes", "_outbound_nodes"
)
require_set_by("keras:Layer._lock_state", "_tracker")


def all_layers_of(model: keras.Layer) -> list[keras.Layer]:
    return list(model._flatten_layers())


def source_of(tensor: keras.KerasTensor) -> tuple[Any, Any]:
    """The operation that made a symbolic tensor, and the first argument of that call."""
    operation, call, _ = tensor._keras_history
    arguments = operation._inbound_nodes[call].arguments
    return operation, next(iter([*arguments.args, *arguments.kwargs.values()]), None)


def readers_of(tensor: keras.KerasTensor) -> list[Any]:
    """The operations that have been called on an input."""
    return [node.operation for node in tensor._keras_history.operation._outbound_nodes]


@contextlib.contextmanager
def being_quantized(layer: keras.Layer, mode: str) -> Iterator[None]:
    """Lets a layer that is built take new variables, and then tells Keras that it is quantized."""
    layer._check_quantize_args(mode, "float32")
    layer._tracker.unlock()
    try:
        with tf.init_scope():
            yield
    finally:
        layer._tracker.lock()
    note_quantized(layer)


def note_quantized(layer: keras.Layer) -> None:
    """Keras's own way is a dtype policy, of which it has none for int8 with float16."""
    layer._is_quantized = True


class LayerInCheckpoints(keras.Layer):
    def _state_apart_from_weights(self) -> dict[str, keras.Variable]:
        """Checkpoints hold these too, under these names."""
        return {}

    def _check_checkpoint_has(self, name: str) -> None:
        """Hears of each thing that a plain checkpoint holds of the layer, before it is restored."""

    def _trackable_children(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        children: dict[str, Any] = super()._trackable_children(*args, **kwargs)
        return children | self._state_apart_from_weights()

    def _lookup_dependency(self, name: str, cached_dependencies: Any = None) -> Any:
        if cached_dependencies is not None:  # Only restoring passes them.
            self._check_checkpoint_has(name)
        own = self._state_apart_from_weights()
        return own[name] if name in own else super()._lookup_dependency(name, cached_dependencies)
