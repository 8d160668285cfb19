"""Copies into a changed model all that it can of an older one."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_sparse_ops._src import row_pieces
from tf_sparse_ops._src.compat.layers import all_layers_of
from tf_sparse_ops._src.optim.optimizers.counting import calls_of
from tf_sparse_ops._src.optim.optimizers.table_state import innermost
from tf_sparse_ops._src.row_variable import Array
from tf_sparse_ops._src.tables.layers.collection import EmbeddingCollection
from tf_sparse_ops._src.tables.layers.table_layer import TableLayer
from tf_sparse_ops._src.warm_start.columns import columns_of, is_named_by_keras
from tf_sparse_ops._src.warm_start.tables import Optimizers, copy_table, paired_slots

# With another value of one of these, a table's rows mean something else.
_HASHING = "seed", "hash", "block_size", "output_dim", "fields"


def warm_start(model: keras.Model, old: keras.Model) -> list[str]:
    """Copies into a changed model all that it can of an older one, with the optimizer's state.

    A collection's tables go by name, also into more rows. Other layers go by the names that you
    gave them, or else by their order. A `Dense` that reads `concat=True` keeps each old feature's
    weights and gets zeros for a new one, so the model starts with the old one's answers.

    >>> def model_of(names):
    ...     ids = {name: keras.Input([], dtype="int64", name=name) for name in names}
    ...     tables = dict.fromkeys(names, tso.Table(9, 2))
    ...     embed = tso.layers.EmbeddingCollection(tables, concat=True)
    ...     return keras.Model(ids, keras.layers.Dense(1)(embed(ids)))
    >>> old, model = model_of(["user"]), model_of(["city", "user"])
    >>> tso.warm_start(model, old)
    ['city']
    >>> batch = {"user": tf.constant([3]), "city": tf.constant([5])}
    >>> np.allclose(model(batch), old({"user": batch["user"]}))
    True

    Args:
        model: The new model, which has been built. Compile it first, for the optimizer's state.
        old: The trained one, which stays as it is.

    Returns:
        The names of the tables, and the paths of the other weights, that did not come over whole:
        first those of `model`, and then those that only `old` has.
    """
    for name, each in ("model", model), ("old", old):
        if not (isinstance(each, keras.Layer) and each.built):
            raise ValueError(f"`{name}` must be a Keras model that has been built, but is {each!r}")
    optimizers = getattr(model, "optimizer", None), getattr(old, "optimizer", None)
    if optimizers[0] and not optimizers[0].built:
        with model.distribute_strategy.scope():
            optimizers[0].build(model.trainable_weights)
    missed, dropped = _copy_tables(model, old, optimizers)
    copied, used = set(), set()
    for new_layer, old_layer in _paired_layers(*map(_layers_with_weights, (model, old))):
        for weight, old_weight in _copy_layer(new_layer, old_layer, optimizers):
            copied.add(id(weight))
            used.add(id(old_weight))
    for names, owner, done in (missed, model, copied), (dropped, old, used):
        weights = (w for layer in _layers_with_weights(owner) for w in _own_weights(layer))
        names += [weight.path for weight in weights if id(weight) not in done]
    _copy_counts(optimizers)
    return list(dict.fromkeys(missed + dropped))


def _copy_tables(
    model: keras.Model, old: keras.Model, optimizers: Optimizers
) -> tuple[list[str], list[str]]:
    def tables_of(owner: keras.Model) -> list[tuple[str, EmbeddingCollection]]:
        layers = (each for each in all_layers_of(owner) if isinstance(each, EmbeddingCollection))
        return [(name, layer) for layer in layers for name in layer.tables]

    missed, left = [], tables_of(old)
    for name, layer in tables_of(model):
        sources = [each for own, each in left if own == name]
        source = next(
            (each for each in sources if each.name == layer.name), sources[0] if sources else None
        )
        if source is not None:
            left.remove((name, source))
            layer._take_kinds_of(source, name)
            tables = (
                layer._stored(name),
                layer.tables[name],
                source._stored(name),
                source.tables[name],
            )
        if source is None or not copy_table(*tables, optimizers):
            missed.append(name)
    return missed, [name for name, _ in left]


def _own_weights(layer: keras.Layer) -> list[keras.Variable]:
    inner = {id(weight) for each in all_layers_of(layer)[1:] for weight in each.weights}
    return [weight for weight in layer.weights if id(weight) not in inner]


def _layers_with_weights(model: keras.Model) -> list[keras.Layer]:
    layers = (each for each in all_layers_of(model) if not isinstance(each, EmbeddingCollection))
    return [layer for layer in layers if _own_weights(layer)]


def _paired_layers(
    new: Sequence[keras.Layer], old: Sequence[keras.Layer]
) -> Iterator[tuple[Any, Any]]:
    def mark(layer: keras.Layer) -> Any:
        sizes = tuple(tuple(weight.shape[-1:]) for weight in _own_weights(layer)[:1])
        return "Dense" if isinstance(layer, keras.layers.Dense) else type(layer).__name__, sizes

    by_name = {layer.name: layer for layer in old if not is_named_by_keras(layer)}
    named = [(layer, by_name.pop(layer.name)) for layer in new if layer.name in by_name]
    yield from (pair for pair in named if mark(pair[0])[0] == mark(pair[1])[0])
    new, old = ([each for each in side if is_named_by_keras(each)] for side in (new, old))
    matcher = difflib.SequenceMatcher(
        None, list(map(mark, new)), list(map(mark, old)), autojunk=False
    )
    for first, old_first, count in matcher.get_matching_blocks():
        yield from zip(new[first : first + count], old[old_first : old_first + count], strict=True)


def _copy_layer(
    new: keras.Layer, old: keras.Layer, optimizers: Optimizers
) -> Iterator[tuple[Any, Any]]:
    """The pairs of weights that it has copied."""
    weights, old_weights = _own_weights(new), _own_weights(old)
    if isinstance(new, TableLayer):
        if _hashes_alike(new, old) and row_pieces.load(
            weights, [each.numpy() for each in old_weights]
        ):
            yield from ((weight, old_weight) for weight in weights for old_weight in old_weights)
        else:
            return
    rows = _rows_by_feature(new, old)
    old_by_name = {each.name: each for each in old_weights}
    has_names = len(old_by_name) == len(old_weights) and any(w.name in old_by_name for w in weights)
    partners = [old_by_name.get(w.name) for w in weights] if has_names else old_weights
    for weight, old_weight in zip(weights, partners, strict=False):
        own_rows = rows if weight.name == "kernel" else None
        if old_weight is None or not _fits(weight, old_weight, own_rows):
            continue
        _copy(weight, old_weight, own_rows, start=0)
        for (slot, start), (old_slot, _) in paired_slots(optimizers, weight, old_weight):
            _copy(slot, old_slot, own_rows, start or 0)
        yield weight, old_weight


def _hashes_alike(new: TableLayer, old: Any) -> bool:
    if any(getattr(new, name, None) != getattr(old, name, None) for name in _HASHING):
        return False
    try:
        new._load_notes(old._saved_notes())
    except (TypeError, ValueError):
        return False
    return True


def _rows_by_feature(new: keras.Layer, old: keras.Layer) -> Array | None:
    """For each row of the new kernel, that of the old one, or -1."""
    if not (isinstance(new, keras.layers.Dense) and isinstance(old, keras.layers.Dense)):
        return None
    columns, old_columns = columns_of(new), columns_of(old)
    if columns is None or old_columns is None:
        return None
    return np.concatenate(
        [old_columns.get(label, [-1] * len(own)) for label, own in columns.items()]
    )


def _fits(weight: keras.Variable, old: keras.Variable, rows: Array | None) -> bool:
    first = 0 if rows is None else 1
    are_floats = all(tf.as_dtype(each.dtype).is_floating for each in (weight, old))
    return bool(
        weight.shape[first:] == old.shape[first:] and (are_floats or weight.dtype == old.dtype)
    )


def _copy(variable: keras.Variable, old: keras.Variable, rows: Array | None, start: float) -> None:
    values = old.numpy()
    if rows is not None:
        values = values[rows]
        values[rows < 0] = start
    variable.assign(values)


def _copy_counts(optimizers: Optimizers) -> None:
    """Adam's state means nothing without its count of steps."""
    new, old = optimizers
    if new is None or old is None:
        return
    parts = [[each, *innermost(each)] for each in (new, old)]
    for part, old_part in zip(*parts, strict=False):
        if type(part) is type(old_part):
            calls_of(part).assign(calls_of(old_part).numpy())
