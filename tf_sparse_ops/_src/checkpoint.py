"""A `tf.train.Checkpoint` that leaves none of a model's state out."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import tensorflow as tf

from tf_sparse_ops._src.compat import LayerWithHiddenState, trained_by


def checkpoint(model: keras.Layer, **others: object) -> tf.train.Checkpoint:
    """A `tf.train.Checkpoint` of all the state of a model and of its optimizer, which it builds.

    It finds layers in lists and dicts, and optimizers inside wrappers, which a plain checkpoint
    leaves out. Saving copies no table. Restoring into a model with other weights is an error.

    >>> model = keras.Sequential([keras.Input([2], dtype="int64"), tso.layers.EmbeddingBag(9, 4)])
    >>> model.compile(tso.optimizers.Adam(), "mse")
    >>> path = tso.checkpoint(model).save("checkpoints/model")
    >>> _ = tso.checkpoint(model).restore(path).assert_consumed()

    Args:
        model: A Keras model or layer that has been built. Compile it first, or the checkpoint will
            hold no optimizer.
        **others: More to save, by name, as for `tf.train.Checkpoint`. A Keras model, layer or
            optimizer among them is saved whole too. `optimizer` stands in for the model's own.

    Returns:
        A checkpoint whose variables are the model's own, so one serves for every save.
    """
    if not isinstance(model, keras.Layer):
        raise TypeError(f"`model` must be a Keras model or layer, but is {model!r}")
    own = getattr(model, "optimizer", None)
    parts: dict[str, Any] = {
        "model": model,
        **({} if own is None else {"optimizer": own}),
        **others,
    }
    keys: dict[int, str] = {}
    for name, part in parts.items():
        if isinstance(part, keras.Layer):
            parts[name] = _layer_state(name, part, keys)
    for name, part in parts.items():
        if isinstance(part, keras.Optimizer):
            if name == "optimizer" and not part.built:
                with getattr(model, "distribute_strategy", tf.distribute.get_strategy()).scope():
                    part.build(model.trainable_weights)
            parts[name] = _optimizer_state(name, part, keys)
    return tf.train.Checkpoint(**parts)


def _layer_state(name: str, layer: keras.Layer, keys: dict[int, str]) -> dict[str, Any]:
    """Also notes the key of each variable in `keys`."""
    if not layer.built:
        raise ValueError(
            f"`{name}` is not built, so it has no weights yet. Call it on a batch first."
        )
    state: dict[str, Any] = dict(_named_state(layer, "", set()))
    keys |= {id(item): f"{name}.{key}" for key, item in state.items()}
    layout = [f"{key} {list(getattr(state[key], 'shape', ()))}" for key in sorted(state)]
    return {key: _trackable(item) for key, item in state.items()} | {
        "layout": _Layout(name, layout)
    }


def _optimizer_state(name: str, optimizer: keras.Optimizer, keys: dict[int, str]) -> dict[str, Any]:
    if not optimizer.built:
        raise ValueError(f"`{name}` is not built, so it has no state yet. Call its `build` first.")
    # Its state is in the order of the weights, so that order must not change.
    layout = [f"trains {keys.get(id(each), list(each.shape))}" for each in trained_by(optimizer)]
    layout += [f"keeps {list(each.shape)} {each.dtype}" for each in optimizer.variables]
    state = {str(place): each.value for place, each in enumerate(optimizer.variables)}
    return state | {"layout": _Layout(name, layout)}


def _named_state(value: Any, prefix: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Each variable once, under the attributes, keys and places that lead to it."""
    if id(value) in seen:
        return
    if isinstance(value, keras.Layer):
        seen.add(id(value))
        for name, child in _children(value):
            yield from _named_state(child, f"{prefix}{name}.", seen)
        if isinstance(value, LayerWithHiddenState):
            yield from _named_state(value._hidden_state(), prefix, seen)
            yield from ((prefix + name, each) for name, each in value._python_state().items())
        # Keras's names for a layer's own variables differ from one run or release to the next.
        own = [variable for variable in value.variables if id(variable) not in seen]
        seen.update(map(id, own))
        yield from ((f"{prefix}#{place}", variable) for place, variable in enumerate(own))
    elif isinstance(value, tf.Variable | tf.Module):
        seen.add(id(value))
        yield f"{prefix}#", value
    elif isinstance(value, Mapping):
        for key in sorted(value, key=str):
            if isinstance(item := value[key], keras.Variable) and id(item) not in seen:
                seen.add(id(item))
                yield f"{prefix}{key}.#", item
            yield from _named_state(item, f"{prefix}{key}.", seen)
    elif isinstance(value, list | tuple):
        for place, item in enumerate(value):
            yield from _named_state(item, f"{prefix}{place}.", seen)


def _children(layer: keras.Layer) -> list[tuple[str, Any]]:
    is_graph = isinstance(layer, keras.Sequential | keras.Function)
    attributes = sorted(item for item in vars(layer) if not item.startswith("_"))
    inner = [each for each in layer.layers if each.variables] if is_graph else []
    return [("layers", inner), *((name, vars(layer)[name]) for name in attributes)]


def _trackable(item: Any) -> Any:
    return item.value if isinstance(item, keras.Variable) else item


class _Layout(tf.train.experimental.PythonState):
    """Refuses a checkpoint of something else. TensorFlow restores this before any variable."""

    def __init__(self, name: str, lines: list[str]) -> None:
        self._owner, self._lines = name, lines

    def serialize(self) -> str:
        return json.dumps(self._lines)

    def deserialize(self, string_value: str) -> None:
        for saved, own in itertools.zip_longest(json.loads(string_value), self._lines):
            if saved != own:
                raise ValueError(
                    f"The checkpoint does not fit `{self._owner}`: it says {saved or 'nothing'!r} "
                    f"in place of {own or 'nothing'!r}. Make the same layers in the same order, "
                    "with the same sizes and optimizer. To restore the weights alone, do so before "
                    "`compile`. If the saved model was quantized, call `quantize` first."
                )
