"""Knows which variables are tables, since a variable does not say who owns or reads it."""

import gc
import weakref
from collections.abc import Iterable

import keras

from tf_sparse_ops._src.compat import variable_id
from tf_sparse_ops._src.types import Variable

# By `id`, since variables have no hash.
_OF_LAYERS: weakref.WeakValueDictionary[int, Variable] = weakref.WeakValueDictionary()
_LOOKED_UP: set[str] = set()


def note_layer_table(variable: keras.Variable) -> None:
    _OF_LAYERS[id(variable)] = variable


def note_lookup(variable: Variable) -> None:
    _LOOKED_UP.add(variable_id(variable))


def was_looked_up(variable: Variable) -> bool:
    return variable_id(variable) in _LOOKED_UP


def of_table_layers(variables: Iterable[Variable]) -> list[bool]:
    """For each, whether it is the table of one of our layers or of a `keras.layers.Embedding`."""
    variables = list(variables)
    # The name decides nothing. Without one that Keras's layer gives, the search is spared.
    if any(each.name == "embeddings" and id(each) not in _OF_LAYERS for each in variables):
        _note_keras_tables()
    return [id(variable) in _OF_LAYERS for variable in variables]


def _note_keras_tables() -> None:
    """Keras keeps no list of its layers, and they may be older than our import."""
    for each in gc.get_objects():
        if issubclass(type(each), keras.layers.Embedding) and getattr(each, "built", False):
            for weight in each.weights:
                if weight.name == "embeddings":
                    note_layer_table(weight)
