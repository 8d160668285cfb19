"""A `tf.train.Checkpoint` that leaves none of a model's state out."""

from __future__ import annotations

import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_sparse_ops._src import formats, row_pieces, table_records
from tf_sparse_ops._src.compat.optimizers import trained_by
from tf_sparse_ops._src.kernel_layer import KernelLayer
from tf_sparse_ops._src.optim.optimizers.table_state import variables_as_saved


def checkpoint(model: keras.Layer, **others: object) -> tf.train.Checkpoint:
    """A `tf.train.Checkpoint` of all the state of a model and of its optimizer, which it builds.

    It finds layers in lists and dicts, and optimizers inside wrappers, which a plain checkpoint
    leaves out. Saving copies no table. A table may be restored with another `num_shards`, but
    any other change of the weights is an error.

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
    optimizer = parts.get("optimizer")
    _require_built({name: part for name, part in parts.items() if part is not optimizer})
    if isinstance(optimizer, keras.Optimizer) and not optimizer.built:
        with getattr(model, "distribute_strategy", tf.distribute.get_strategy()).scope():
            optimizer.build(model.trainable_weights)
    return _Checkpoint(_Contents(parts))


def _require_built(parts: Mapping[str, Any]) -> None:
    for name, part in parts.items():
        if isinstance(part, keras.Layer) and not part.built:
            raise ValueError(
                f"`{name}` is not built, so it has no weights yet. Call it on a batch first."
            )
        if isinstance(part, keras.Optimizer) and not part.built:
            raise ValueError(
                f"`{name}` is not built, so it has no state yet. Call its `build` first."
            )


class _Contents:
    """Lays the parts out as they are, or as they were when a file was written."""

    def __init__(self, parts: Mapping[str, Any], file: Any = None) -> None:
        self.parts, self._file = parts, file
        self.resharded: dict[table_records.TableRecord, Sequence[int]] = {}
        self._keys: dict[int, list[str]] = {}
        self.layouts: dict[str, _Layout] = {}
        self.trackables = dict(parts)
        self.last_read: object = None
        for kind, state_of in (keras.Layer, self._of_layer), (keras.Optimizer, self._of_optimizer):
            for name, part in parts.items():
                if isinstance(part, kind):
                    state = {key: _trackable(item) for key, item in state_of(name, part).items()}
                    self.trackables[name] = state | {"layout": self.layouts[name]}

    def _of_layer(self, name: str, layer: keras.Layer) -> dict[str, Any]:
        found: dict[str, Any] = dict(_named_state(layer, "", set()))
        noted = {key: item for key, item in found.items() if isinstance(item, KernelLayer)}
        state = {key: item for key, item in found.items() if key not in noted}
        key_of = {id(item): key for key, item in state.items()}
        self._keys |= {identity: [f"{name}.{key}"] for identity, key in key_of.items()}
        shapes = self._saved_shapes(name)
        for table, shards in table_records.shards_by_table(state.values()).items():
            keys = _keys_of_shards(key_of[id(shards[0])], shapes)
            pieces = row_pieces.as_saved(shards, [shapes[key] for key in keys])
            if pieces is not None and pieces is not shards:
                self.resharded[table] = row_pieces.sizes_of(pieces)
                for shard in shards:
                    del state[key_of[id(shard)]]
                    self._keys[id(shard)] = [f"{name}.{key}" for key in keys] * (shard is shards[0])
                state |= dict(zip(keys, pieces, strict=True))
        lines = [f"{key} {list(getattr(state[key], 'shape', ()))}" for key in sorted(state)]
        self.layouts[name] = _Layout(name, lines, noted)
        return state

    def _of_optimizer(self, name: str, optimizer: keras.Optimizer) -> dict[str, Any]:
        # Its state is in the order of the weights, so that order must not change.
        keys = (self._keys.get(id(each), [list(each.shape)]) for each in trained_by(optimizer))
        variables = variables_as_saved(optimizer, self.resharded)
        lines = [f"trains {key}" for own in keys for key in own]
        lines += [f"keeps {list(each.shape)} {each.dtype}" for each in variables]
        self.layouts[name] = _Layout(name, lines, {})
        return {str(place): each for place, each in enumerate(variables)}

    def _saved_shapes(self, name: str) -> dict[str, list[int]]:
        key = f"{name}/layout/.ATTRIBUTES/py_state"
        if self._file is None or not self._file.has_tensor(key):
            return {}
        parsed = (line.rpartition(" [") for line in _parsed(self._file.get_tensor(key))["lines"])
        return {key: json.loads("[" + sizes) for key, _, sizes in parsed}


class _Checkpoint(tf.train.Checkpoint):
    """TensorFlow restores by name, so a file with other shards needs a checkpoint of its own."""

    def __init__(self, contents: _Contents) -> None:
        super().__init__(**contents.trackables)
        self._contents = contents

    def read(self, save_path: str | os.PathLike[str] | None, options: Any = None) -> Any:
        if save_path is None:
            return super().read(save_path, options)
        file = tf.train.load_checkpoint(os.fspath(save_path))
        as_saved = _Contents(self._contents.parts, file)
        if not as_saved.resharded:
            return super().read(save_path, options)
        root = tf.Module()
        if file.has_tensor("save_counter/.ATTRIBUTES/VARIABLE_VALUE"):
            root.save_counter = self.save_counter
        children = tf.train.TrackableView.children(self) | as_saved.trackables
        for name in children.keys() - {"save_counter"}:
            setattr(root, name, children[name])
        # The status that this returns refers to them weakly.
        as_checkpoint = tf.train.Checkpoint(root)
        self._contents.last_read = root, as_checkpoint
        return as_checkpoint.read(save_path, options)


def _keys_of_shards(first: str, saved: Mapping[str, Any]) -> list[str]:
    """They differ in their last number."""
    keys = (re.sub(r"0(?=\D*$)", str(number), first) for number in range(len(saved)))
    return list(dict.fromkeys(itertools.takewhile(saved.__contains__, keys)))


def _named_state(value: Any, prefix: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Each variable, and each layer of ours, once, under the attributes that lead to it."""
    if id(value) in seen:
        return
    if isinstance(value, keras.Layer):
        seen.add(id(value))
        if isinstance(value, KernelLayer) and value._saved_notes():
            yield f"{prefix}notes", value
        for name, child in _children(value):
            yield from _named_state(child, f"{prefix}{name}.", seen)
        if isinstance(value, KernelLayer):
            yield from _named_state(value._named_state(), prefix, seen)
        # Keras's names for a layer's own variables differ from one run or release to the next.
        own = [variable for variable in value.variables if id(variable) not in seen]
        seen.update(map(id, own))
        yield from ((f"{prefix}#{place}", variable) for place, variable in enumerate(own))
    elif isinstance(value, tf.train.experimental.PythonState):
        yield prefix.removesuffix("."), value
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

    def __init__(self, name: str, lines: list[str], noted: Mapping[str, KernelLayer]) -> None:
        self._owner, self._lines, self._noted = name, lines, noted

    def serialize(self) -> str:
        notes = {key: layer._saved_notes() for key, layer in self._noted.items()}
        version = {formats.VERSION_KEY: formats.FORMAT_VERSION}
        return json.dumps(version | {"lines": self._lines, "notes": notes})

    def deserialize(self, string_value: str) -> None:
        layout = _parsed(string_value)
        for saved, own in itertools.zip_longest(layout["lines"], self._lines):
            if saved != own:
                raise ValueError(
                    f"The checkpoint does not fit `{self._owner}`: it says {saved or 'nothing'!r} "
                    f"in place of {own or 'nothing'!r}. Make the same layers in the same order, "
                    "with the same sizes and optimizer. To restore the weights alone, do so before "
                    "`compile`. If the saved model was quantized, call `quantize` first."
                )
        for key, layer in self._noted.items():
            layer._load_notes(layout["notes"].get(key, {}))


def _parsed(text: str | bytes) -> dict[str, Any]:
    layout = json.loads(text)
    if isinstance(layout, list):  # As 0.2 wrote it.
        return {"lines": layout, "notes": {}}
    formats.version_of(layout)
    return dict(layout)
