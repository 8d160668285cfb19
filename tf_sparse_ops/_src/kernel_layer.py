"""What our Keras classes share."""

import inspect
from typing import Any, Self, TypeVar, Unpack

import keras

from tf_sparse_ops._src import formats, stores, target
from tf_sparse_ops._src.compat.layers import LayerInCheckpoints
from tf_sparse_ops._src.types import LayerOptions

_Class = TypeVar("_Class", bound=type)


def serializable(cls: _Class) -> _Class:
    """Registers the name by which saved files know the class. That name never changes."""
    keras.saving.register_keras_serializable("tf_sparse_ops")(cls)
    return cls


class KernelRunner(keras.layers.Layer):
    """A layer that runs our kernels. It leaves Keras to infer the config of a user's subclass."""

    def __init__(self, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.supports_jit = False

    @property
    def supports_jit(self) -> bool:
        """Keras's default of XLA on a GPU must not replace the kernels unasked."""
        if target.current().form is target.Form.PORTABLE:
            target.agree_to_xla(self, agrees=True)
            return True
        return self._jit_was_allowed

    @supports_jit.setter
    def supports_jit(self, value: bool) -> None:
        self._jit_was_allowed = value
        target.agree_to_xla(self, agrees=value)

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        # Tracing the call gives a functional model the op's own shapes, types and errors.
        with target.with_declared_types():
            return keras.Operation.compute_output_spec(self, *args, **kwargs)


class KernelLayer(KernelRunner, LayerInCheckpoints):
    """One of our own layers."""

    config_names: tuple[str, ...] = ()
    """The arguments of `__init__` that are kept, as they are, in attributes of their names."""

    def __init__(self, **kwargs: Unpack[LayerOptions]) -> None:
        options: dict[str, Any] = dict(kwargs)
        version = formats.take_version(options)
        super().__init__(**options)
        self.format_version = version

    def _refuse(self, message: str) -> None:
        """For a call that 0.2 let pass. A layer from one of its files must go on as it did."""
        if self.format_version > formats.OF_RELEASE_0_2:
            raise ValueError(message)

    def _named_state(self) -> dict[str, Any]:
        """What `tso.checkpoint` knows by name. It knows other variables by their places."""
        return self._state_apart_from_weights()

    def _saved_notes(self) -> dict[str, Any]:
        """What gives the weights their meaning, for files to keep as JSON beside them."""
        return {}

    def _load_notes(self, notes: dict[str, Any]) -> None:
        """Raises if the weights would mean something else here. Files of 0.2 have no notes."""

    def get_config(self) -> dict[str, Any]:
        names = *self.config_names, formats.VERSION_KEY
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        version, config = formats.version_of(config), formats.without_version(config)
        if version == formats.OF_RELEASE_0_2:
            config = cls._upgraded_from_0_2(config)
        layer: Self = super().from_config(config)
        layer.format_version = version
        return layer

    @classmethod
    def _upgraded_from_0_2(cls, config: dict[str, Any]) -> dict[str, Any]:
        """A config that means today what this one meant then, when any value passed for a flag."""
        parameters = inspect.signature(cls.__init__).parameters.values()
        flags = (each.name for each in parameters if isinstance(each.default, bool))
        return config | {name: bool(config[name]) for name in flags if name in config}


class SeededLayer(KernelLayer):
    """Saves how far its random stream has come. Keras would start that again on loading."""

    seed_generator: Any = None

    def _state_apart_from_weights(self) -> dict[str, keras.Variable]:
        return {} if self.seed_generator is None else {"seed_state": self.seed_generator.state}

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        for name, state in self._state_apart_from_weights().items():
            store[name] = state

    def load_own_variables(self, store: Any) -> None:
        saved = stores.entries_of(store)
        state = saved.pop("seed_state", None)
        super().load_own_variables(saved)
        # Weights may move between layers with and without dropout.
        if self.seed_generator is not None and state is not None:
            self.seed_generator.state.assign(state)


def weight_config(layer: keras.layers.Layer, weight: str) -> dict[str, Any]:
    """The config entries for a weight's initializer, regularizer and constraint."""
    names = (f"{weight}_{option}" for option in ("initializer", "regularizer", "constraint"))
    return {name: keras.saving.serialize_keras_object(getattr(layer, name)) for name in names}
