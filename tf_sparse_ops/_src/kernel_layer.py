"""What our Keras classes share."""

import inspect
from typing import Any, TypeVar, Unpack

import keras
import tensorflow as tf

from tf_sparse_ops._src.compat import LayerWithHiddenState, in_symbolic_scope
from tf_sparse_ops._src.dispatch import choose
from tf_sparse_ops._src.types import LayerOptions

_Class = TypeVar("_Class", bound=type)


def serializable(cls: _Class) -> _Class:
    """Registers the name by which saved files know the class. That name never changes."""
    keras.saving.register_keras_serializable("tf_sparse_ops")(cls)
    return cls


class KernelLayer(keras.layers.Layer):
    """A layer that runs one of our kernels."""

    index_arguments: tuple[str, ...] = ()
    """The arguments of `call` that are integers."""
    config_names: tuple[str, ...] = ()
    """The arguments of `__init__` that are kept, as they are, in attributes of their names."""

    def __init__(self, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.supports_jit = False

    @property
    def supports_jit(self) -> bool:
        """Keras's default of XLA on a GPU must not replace the kernels unasked."""
        return choose(native=self._jit_was_allowed, portable=True)

    @supports_jit.setter
    def supports_jit(self, value: bool) -> None:
        self._jit_was_allowed = value

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if in_symbolic_scope():
            names = inspect.signature(self.call).parameters
            args = (*map(self._as_stand_in, names, args), *args[len(names) :])
            kwargs = {name: self._as_stand_in(name, value) for name, value in kwargs.items()}
        return super().__call__(*args, **kwargs)

    def _as_stand_in(self, name: str, value: Any) -> Any:
        """To load a subclassed model, Keras traces it on floats, whatever it was built with."""

        def as_integers(leaf: Any) -> Any:
            is_float = isinstance(leaf, tf.Tensor) and leaf.dtype.is_floating
            return tf.cast(leaf, tf.int64) if is_float else leaf

        return (
            keras.tree.map_structure(as_integers, value) if name in self.index_arguments else value
        )

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        # Tracing the call gives a functional model the op's own shapes, types and errors.
        return keras.Operation.compute_output_spec(self, *args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **{name: getattr(self, name) for name in self.config_names}}


class SeededLayer(KernelLayer, LayerWithHiddenState):
    """Saves how far its random stream has come. Keras would start that again on loading."""

    seed_generator: Any = None

    def _hidden_state(self) -> dict[str, keras.Variable]:
        return {} if self.seed_generator is None else {"seed_state": self.seed_generator.state}

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        for name, state in self._hidden_state().items():
            store[name] = state

    def load_own_variables(self, store: Any) -> None:
        saved = {name: store[name] for name in store.keys()}  # noqa: SIM118
        state = saved.pop("seed_state", None)
        super().load_own_variables(saved)
        # Weights may move between layers with and without dropout.
        if self.seed_generator is not None and state is not None:
            self.seed_generator.state.assign(state)


def weight_config(layer: keras.layers.Layer, weight: str) -> dict[str, Any]:
    """The config entries for a weight's initializer, regularizer and constraint."""
    names = (f"{weight}_{option}" for option in ("initializer", "regularizer", "constraint"))
    return {name: keras.saving.serialize_keras_object(getattr(layer, name)) for name in names}
