"""A `tf.train.Checkpoint` that leaves none of a model's state out."""

from __future__ import annotations

import inspect
import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import keras
import numpy as np
import tensorflow as tf

from tf_sparse_ops._src import formats, row_pieces, table_records
from tf_sparse_ops._src.compat.optimizers import trained_by
from tf_sparse_ops._src.compat.strategies import CheckpointWithOwnWriting
from tf_sparse_ops._src.compat.variables import HostVariable, RestoredByAssigning
from tf_sparse_ops._src.distribute import checkpoint_parts
from tf_sparse_ops._src.kernel_layer import KernelLayer
from tf_sparse_ops._src.optim.optimizers.slots import OnceHalfSlot
from tf_sparse_ops._src.optim.optimizers.table_state import variables_as_saved
from tf_sparse_ops._src.row_variable import is_spread, logical_shape
from tf_sparse_ops._src.tables.layers.collection import EmbeddingCollection
from tf_sparse_ops._src.tables.layers.table_layer import TableLayer
from tf_sparse_ops._src.workers import Workers


def checkpoint(model: keras.Layer, **others: object) -> tf.train.Checkpoint:
    """A `tf.train.Checkpoint` of all the state of a model and of its optimizer, which it builds.

    It finds layers in lists and dicts, and optimizers inside wrappers, which a plain checkpoint
    leaves out. Saving copies no table. A table may be restored with another `num_shards`, but
    any other change of the weights is an error. Under a `ShardedStrategy` each worker writes its
    own rows, and any number of workers can restore them.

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
        self.tables = _tables_of_collections(parts)
        self.workers = _workers_of(parts, self.tables)
        self.is_in_parts = bool(self.workers) if file is None else checkpoint_parts.has_parts(file)
        """Whether the collections' tables lie beside what TensorFlow saves."""
        self._apart = {
            id(v) for t in self.tables.values() for v in t.variables() if self.is_in_parts
        }
        self.wholes: list[_Whole] = []
        for kind, state_of in (keras.Layer, self._of_layer), (keras.Optimizer, self._of_optimizer):
            for name, part in parts.items():
                if isinstance(part, kind):
                    state = {
                        key: self._trackable(item) for key, item in state_of(name, part).items()
                    }
                    self.trackables[name] = state | {"layout": self.layouts[name]}

    def _trackable(self, item: Any) -> Any:
        is_map = isinstance(item, HostVariable)
        if self.workers and (is_spread(item) or is_map or isinstance(item, row_pieces.Piece)):
            self.wholes.append(_Whole(item, is_map))
            return self.wholes[-1]
        return item.value if isinstance(item, keras.Variable) and not is_map else item

    def _of_layer(self, name: str, layer: keras.Layer) -> dict[str, Any]:
        found: dict[str, Any] = dict(_named_state(layer, "", set()))
        noted = {key: item for key, item in found.items() if isinstance(item, KernelLayer)}
        state = {
            key: item
            for key, item in found.items()
            if key not in noted and id(item) not in self._apart
        }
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
        lines = [f"{key} {logical_shape(state[key])}" for key in sorted(state)]
        own_shapes = _shapes_in(lines)
        matrices = {
            key: (table.label, own_shapes[key])
            for each in noted.values()
            if isinstance(each, TableLayer)
            for table in each._state.tables.values()
            if len(table.rows.variables) == 1
            and (key := key_of.get(id(table.rows.variables[0]), "")) in own_shapes
        }
        self.layouts[name] = _Layout(name, lines, noted, matrices)
        return state

    def _of_optimizer(self, name: str, optimizer: keras.Optimizer) -> dict[str, Any]:
        # Its state is in the order of the weights, so that order must not change.
        keys = (
            self._keys.get(id(each), [logical_shape(each)])
            for each in trained_by(optimizer)
            if id(each) not in self._apart
        )
        variables = [
            v for v in variables_as_saved(optimizer, self.resharded) if id(v) not in self._apart
        ]
        lines = [f"trains {key}" for own in keys for key in own]
        lines += [f"keeps {logical_shape(each)} {each.dtype}" for each in variables]
        self.layouts[name] = _Layout(name, lines, {}, {})
        return {str(place): each for place, each in enumerate(variables)}

    def _saved_shapes(self, name: str) -> dict[str, list[int]]:
        key = f"{name}/layout/.ATTRIBUTES/py_state"
        if self._file is None or not self._file.has_tensor(key):
            return {}
        return _shapes_in(_parsed(self._file.get_tensor(key))["lines"])


class _Checkpoint(CheckpointWithOwnWriting):
    """TensorFlow restores by name, so a file with other shards needs a checkpoint of its own."""

    def __init__(self, contents: _Contents) -> None:
        super().__init__(**contents.trackables)
        self._contents = contents

    def write_files(self, prefix: Any, options: Any) -> Any:
        for state in self._contents.tables.values():
            state.table.catch_up()
        if (workers := self._contents.workers) is None:
            return super().write_files(prefix, options)
        prefix = tf.compat.as_str_any(prefix.numpy() if tf.is_tensor(prefix) else prefix)
        pieces = [f"{prefix}_unfinished/{piece}" for piece in [*range(workers.count), "rest"]]
        write_rest = super().write_files

        def write_own() -> None:
            tf.io.gfile.makedirs(f"{prefix}_unfinished")
            checkpoint_parts.write_part(
                pieces[workers.index], self._contents.tables, workers.index, workers.count
            )

        def join() -> None:
            """The index comes last, and only with it is there a checkpoint."""
            if workers.index == 0:
                write_rest(pieces[-1], None)
                _join(pieces, prefix)

        def tell_manager() -> None:
            for callback in getattr(options, "experimental_write_callbacks", None) or ():
                callback(*[prefix][: len(inspect.signature(callback).parameters)])

        workers.do_together(write_own)
        workers.do_together(join)
        # Only the first finds old checkpoints to delete.
        workers.do_together(tell_manager if workers.index == 0 else lambda: None)
        workers.do_together(tell_manager if workers.index > 0 else lambda: None)
        return prefix

    def read(self, save_path: str | os.PathLike[str] | None, options: Any = None) -> Any:
        if save_path is None:
            return super().read(save_path, options)
        file = tf.train.load_checkpoint(os.fspath(save_path))
        as_saved = _Contents(self._contents.parts, file)
        if not (as_saved.resharded or as_saved.is_in_parts or as_saved.workers):
            return super().read(save_path, options)
        saved_parts = checkpoint_parts.SavedParts(file) if as_saved.is_in_parts else None
        if saved_parts:
            saved_parts.check(as_saved.tables)
        status = self._read_as(as_saved, file, save_path, options)
        for whole in sorted(as_saved.wholes, key=_Whole.order):
            whole.hand_over()
        for key, state in as_saved.tables.items() if saved_parts else ():
            cast(checkpoint_parts.SavedParts, saved_parts).restore(key, state)
        return status

    def _read_as(self, as_saved: _Contents, file: Any, save_path: Any, options: Any) -> Any:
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


class _Whole(RestoredByAssigning):
    """Holds an array of one process's checkpoint until a worker can tell which rows are its own."""

    def __init__(self, target: Any, is_map: bool) -> None:
        self.target, self.is_map = target, is_map
        self.value: Any = None
        self.dtype = getattr(target, "half_type", target.dtype)

    def assign(self, value: Any) -> None:
        is_slot = isinstance(self.target, OnceHalfSlot)
        self.value = np.asarray(self.target._from_saved_form(value) if is_slot else value)

    def order(self) -> int:
        """A map's arrays come first, in their own order."""
        return list(self.target.map.parts).index(self.target.name) if self.is_map else 99

    def hand_over(self) -> None:
        if self.value is not None:
            self.target.assign(self.value)
        self.value = None


def _join(pieces: Sequence[str], prefix: str) -> None:
    try:
        tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=pieces, destination_prefix=prefix)
    except tf.errors.NotFoundError as error:
        raise OSError(f"All workers must share the folder of {prefix}: {error.message}") from None


def _tables_of_collections(parts: Mapping[str, Any]) -> dict[str, checkpoint_parts.TableState]:
    optimizers = {name: part for name, part in parts.items() if isinstance(part, keras.Optimizer)}
    layers = {
        f"{name}.{key.removesuffix('notes')}": item
        for name, part in parts.items()
        if isinstance(part, keras.Layer)
        for key, item in _named_state(part, "", set())
        if isinstance(item, EmbeddingCollection)
    }
    return {
        key + name: checkpoint_parts.TableState.of(layer.tables[name], table, optimizers)
        for key, layer in layers.items()
        for name, table in layer._built_tables().items()
    }


def _workers_of(parts: Mapping[str, Any], tables: Mapping[str, Any]) -> Workers | None:
    strategy = getattr(parts["model"], "distribute_strategy", tf.distribute.get_strategy())
    of_tables = (state.table.workers for state in tables.values() if state.table.workers)
    workers: Workers | None = next(of_tables, getattr(strategy.extended, "workers", None))
    return workers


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


class _Layout(tf.train.experimental.PythonState):
    """Refuses a checkpoint of something else. TensorFlow restores this before any variable."""

    def __init__(
        self,
        name: str,
        lines: list[str],
        noted: Mapping[str, KernelLayer],
        matrices: Mapping[str, tuple[str, list[int]]],
    ) -> None:
        """`matrices` has, for some keys, what a user calls that weight, and its shape."""
        self._owner, self._lines, self._noted, self._matrices = name, lines, noted, matrices

    def serialize(self) -> str:
        notes = {key: layer._saved_notes() for key, layer in self._noted.items()}
        version = {formats.VERSION_KEY: formats.FORMAT_VERSION}
        return json.dumps(version | {"lines": self._lines, "notes": notes})

    def deserialize(self, string_value: str) -> None:
        layout = _parsed(string_value)
        saved_shapes = _shapes_in(layout["lines"]) if self._matrices else {}
        for key, (what, shape) in self._matrices.items():
            other = saved_shapes.get(key, shape)
            if len(other) == 2 and other[1] == shape[1] and other != shape:
                raise ValueError(
                    f"The checkpoint does not fit `{self._owner}`: the {what} has {shape[0]:,} "
                    f"rows, and {other[0]:,} in the file."
                )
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


def _shapes_in(lines: Sequence[str]) -> dict[str, list[int]]:
    """Of a layer's layout."""
    parsed = (line.rpartition(" [") for line in lines)
    return {key: json.loads("[" + sizes) for key, _, sizes in parsed}


def _parsed(text: str | bytes) -> dict[str, Any]:
    layout = json.loads(text)
    if isinstance(layout, list):  # As 0.2 wrote it.
        return {"lines": layout, "notes": {}}
    formats.version_of(layout)
    return dict(layout)
