"""What our Keras classes share."""

from typing import Any, TypeVar

import keras

Shape = tuple[int | None, ...]
_Class = TypeVar("_Class", bound=type)


def serializable(cls: _Class) -> _Class:
    """Registers the name by which saved files know the class. That name never changes."""
    keras.saving.register_keras_serializable("tf_sparse_ops")(cls)
    return cls


class KernelLayer(keras.layers.Layer):
    """A layer that runs one of our kernels."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_jit = False

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        # Tracing the call gives a functional model the op's own shapes, types and errors.
        return keras.Operation.compute_output_spec(self, *args, **kwargs)


def weight_config(layer: keras.layers.Layer, weight: str) -> dict[str, Any]:
    """The config entries for a weight's initializer, regularizer and constraint."""
    names = (f"{weight}_{option}" for option in ("initializer", "regularizer", "constraint"))
    return {name: keras.saving.serialize_keras_object(getattr(layer, name)) for name in names}
