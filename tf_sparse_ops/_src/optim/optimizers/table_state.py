"""Finds an optimizer's state for a table, whether the optimizer is ours, Keras's or a wrapper.

An optimizer lists its variables, but not what each is for. So a small copy of it is built, on
weights that differ in their number of rows, and shows both that and what each variable starts as.
"""

import collections
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_sparse_ops._src import row_pieces
from tf_sparse_ops._src.compat.optimizers import (
    OptimizerOfParts,
    averages_in,
    config_with_live_rate,
    trained_by,
)
from tf_sparse_ops._src.optim.optimizers.decay_exclusions import EXCLUSIONS_KEY
from tf_sparse_ops._src.table_records import TableRecord, shards_by_table

_FEWEST_ROWS, _WEIGHT_VALUE = 2, 7.0


class Role(NamedTuple):
    """Of a variable that has a row for each row of a weight."""

    weight: int
    """That weight's place among those that the optimizer trains."""
    start: float | None
    """The variable's first value, or None where that is the weight's own."""


Slot = tuple[keras.Variable, float | None]
"""Such a variable, and its `Role.start`."""
_ROLES: weakref.WeakKeyDictionary[keras.Optimizer, list[Role | None]] = weakref.WeakKeyDictionary()


def innermost(optimizer: keras.Optimizer) -> Iterator[keras.Optimizer]:
    """The optimizers that take the steps."""
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        inner = [optimizer.inner_optimizer]
    elif isinstance(optimizer, OptimizerOfParts):
        inner = optimizer._parts()
    else:
        inner = getattr(optimizer, "optimizers", [])  # Keras's `MultiOptimizer`.
    if not inner:
        yield optimizer
    for each in inner:
        yield from innermost(each)


def blank_copy(optimizer: keras.Optimizer) -> keras.Optimizer:
    config = config_with_live_rate(optimizer)
    config.pop(EXCLUSIONS_KEY, None)  # Those go by the places of the weights.
    return type(optimizer).from_config(config)


def become(optimizer: keras.Optimizer, other: keras.Optimizer) -> None:
    """An optimizer cannot reach the model that holds it, so to be replaced it changes itself."""
    _ROLES.pop(optimizer, None)
    vars(optimizer).clear()
    vars(optimizer).update(vars(other))
    object.__setattr__(optimizer, "__class__", type(other))


def row_slots(optimizer: keras.Optimizer, weight: keras.Variable) -> list[Slot]:
    """For an optimizer that wraps no other."""
    trained = trained_by(optimizer)
    places = [place for place, each in enumerate(trained) if each is weight]
    if not places:
        return []
    if optimizer not in _ROLES:
        _ROLES[optimizer] = _roles(optimizer, trained)
    pairs = zip(optimizer.variables, _ROLES[optimizer], strict=True)
    return [(slot, role.start) for slot, role in pairs if role and role.weight in places]


def variables_as_saved(
    optimizer: keras.Optimizer, saved_sizes: Mapping[TableRecord, Sequence[int]]
) -> list[Any]:
    """Its variables as a file lists them, in which these tables had shards of these sizes."""
    in_place_of: dict[int, list[Any]] = {}
    for part in innermost(optimizer):
        if saved_sizes.keys() & shards_by_table(trained_by(part)).keys():
            in_place_of |= {id(variable): [] for variable in part.variables}
            in_place_of[id(part.variables[0])] = _part_as_saved(part, saved_sizes)
    return [each for own in optimizer.variables for each in in_place_of.get(id(own), [own])]


def _part_as_saved(
    optimizer: keras.Optimizer, saved_sizes: Mapping[TableRecord, Sequence[int]]
) -> list[Any]:
    def slots_of(weight: keras.Variable) -> list[keras.Variable]:
        return [slot for slot, _ in row_slots(optimizer, weight)]

    trained = trained_by(optimizer)
    tables = shards_by_table(trained)
    # Each weight in the file, with what takes each of its slots there, in order.
    saved: list[tuple[keras.Variable, Iterator[Any]]] = []
    for weight in trained:
        table = getattr(weight, "table", None)
        if table is None or table not in saved_sizes:
            saved.append((weight, iter(slots_of(weight))))
        elif weight is tables[table][0]:
            kinds = zip(*map(slots_of, tables[table]), strict=True)
            pieces = [row_pieces.in_sizes(kind, saved_sizes[table]) for kind in kinds]
            count = len(saved_sizes[table])
            saved += [(weight, iter([kind[shard] for kind in pieces])) for shard in range(count)]
    own_roles = zip(optimizer.variables, _ROLES[optimizer], strict=True)
    others = collections.deque(variable for variable, role in own_roles if role is None)
    roles = _roles(optimizer, [weight for weight, _ in saved])
    if roles.count(None) != len(others):  # Some of its state for a table is not by rows.
        return list(optimizer.variables)
    return [next(saved[role.weight][1]) if role else others.popleft() for role in roles]


def _roles(optimizer: keras.Optimizer, weights: Sequence[Any]) -> list[Role | None]:
    """For each variable that an optimizer like this one has for weights like these."""
    small = blank_copy(optimizer)
    small.build([_small_weight(place, weight) for place, weight in enumerate(weights)])
    averages = set(map(id, averages_in(small)))

    def role_of(variable: keras.Variable) -> Role | None:
        if len(variable.shape) == 0 or variable.shape[0] < _FEWEST_ROWS:
            return None
        start = float(variable.numpy().flat[0])
        is_the_weight = start == _WEIGHT_VALUE or id(variable) in averages
        return Role(variable.shape[0] - _FEWEST_ROWS, None if is_the_weight else start)

    return list(map(role_of, small.variables))


def _small_weight(place: int, weight: Any) -> keras.Variable:
    shape = [_FEWEST_ROWS + place, *[1] * len(weight.shape)][: len(weight.shape)]
    name = getattr(weight, "path", weight.name).replace("/", "_")  # Some optimizers go by it.
    dtype = tf.float64 if weight.dtype == "float64" else tf.float32
    return keras.Variable(tf.constant(_WEIGHT_VALUE, dtype, shape), dtype=dtype.name, name=name)
