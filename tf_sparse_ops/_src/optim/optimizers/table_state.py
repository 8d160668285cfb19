"""Finds an optimizer's state for a table, whether the optimizer is ours, Keras's or a wrapper."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_sparse_ops._src import row_pieces, tables
from tf_sparse_ops._src.compat import (
    OptimizerOfParts,
    StagedOptimizer,
    keras_slots,
    trained_by,
    variable_id,
)
from tf_sparse_ops._src.optim.optimizers.decay_exclusions import EXCLUSIONS_KEY


def innermost(optimizer: keras.Optimizer) -> Iterator[keras.Optimizer]:
    """The optimizers that take the steps."""
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        inner = [optimizer.inner_optimizer]
    elif isinstance(optimizer, keras.optimizers.MultiOptimizer):
        inner = optimizer.optimizers
    elif isinstance(optimizer, OptimizerOfParts):
        inner = optimizer._parts()
    else:
        inner = []
        yield optimizer
    for each in inner:
        yield from innermost(each)


def slots_of(optimizer: keras.Optimizer, weight: keras.Variable) -> list[keras.Variable]:
    """For an optimizer that wraps no other."""
    if isinstance(optimizer, StagedOptimizer):
        return list(optimizer._named_slots(weight).values())
    trained = [variable_id(each) for each in trained_by(optimizer)]
    if variable_id(weight) not in trained:
        return []
    return keras_slots(optimizer, trained.index(variable_id(weight)))


def variables_as_saved(
    optimizer: keras.Optimizer, saved_sizes: Mapping[tables.TableRecord, Sequence[int]]
) -> list[Any]:
    """Its variables as a file lists them, in which these tables had shards of these sizes."""
    in_place_of: dict[int, list[row_pieces.Piece]] = {}
    for part in innermost(optimizer):
        for table, shards in tables.shards_by_table(trained_by(part)).items():
            if table not in saved_sizes:
                continue
            kinds = list(zip(*(slots_of(part, shard) for shard in shards), strict=True))
            in_place_of |= {id(slot): [] for kind in kinds for slot in kind}
            for block in _kinds_made_together(part):
                pieces = (row_pieces.in_sizes(kinds[kind], saved_sizes[table]) for kind in block)
                by_shard = zip(*pieces, strict=True)
                in_place_of[id(kinds[block[0]][0])] = [each for own in by_shard for each in own]
    return [each for own in optimizer.variables for each in in_place_of.get(id(own), [own])]


def _kinds_made_together(optimizer: keras.Optimizer) -> list[list[int]]:
    """Adam makes both moments for one weight before the next, and averages in a pass of their own.

    Only an optimizer that has several weights shows that, so this builds a small one.
    """
    config = {name: each for name, each in optimizer.get_config().items() if name != EXCLUSIONS_KEY}
    small = type(optimizer).from_config(config)
    small.build(weights := [keras.Variable(tf.zeros([2, 2])) for _ in range(2)])
    kind_of = {id(slot): kind for kind, slot in enumerate(slots_of(small, weights[0]))}
    blocks: list[list[int]] = [[]]
    for variable in small.variables:
        if id(variable) in kind_of:
            blocks[-1].append(kind_of[id(variable)])
        else:
            blocks.append([])
    return [block for block in blocks if block]
