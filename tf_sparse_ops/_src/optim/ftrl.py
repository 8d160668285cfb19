"""The sparse FTRL-Proximal update."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.compat.variables import local_copy
from tf_sparse_ops._src.optim.native import apply_rows as native
from tf_sparse_ops._src.optim.portable import apply_rows as portable
from tf_sparse_ops._src.optim.specs import Step
from tf_sparse_ops._src.replicas import rows_of_all_replicas
from tf_sparse_ops._src.target import choose
from tf_sparse_ops._src.types import TensorLike, Variable

_TYPES = (tf.float32, tf.float64)
_COMPARISONS = {">": operator.gt, ">=": operator.ge, "<=": operator.le}


def sparse_apply_ftrl(
    var: Variable,
    accum: Variable,
    linear: Variable,
    grad: TensorLike,
    indices: TensorLike,
    lr: TensorLike,
    l1: TensorLike = 0.0,
    l2: TensorLike = 0.0,
    lr_power: TensorLike = -0.5,
    l2_shrinkage: TensorLike = 0.0,
) -> None:
    """Takes one FTRL step on the rows that `indices` names, in place.

    Gradient rows with the same index are summed first, across replicas too. Other rows keep their
    bits, and nothing is written if any input is bad.

    >>> var, accum, linear = (tf.Variable([1.0, 1.0]) for _ in range(3))
    >>> tso.sparse_apply_ftrl(var, accum, linear, grad=[1.0], indices=[0], lr=0.001)
    >>> var.numpy().round(4)
    array([0.2915, 1.    ], dtype=float32)

    Args:
        var: The weights: a float32 or float64 variable of shape `[rows, ...]`.
        accum: The sums of squared gradients: another variable like `var`.
        linear: The linear terms: a third variable like `var`.
        grad: `[N, ...]`: a row like those of `var` for each index.
        indices: `[N]` rows of `var`, which may repeat.
        lr: The learning rate, above 0.
        l1: The L1 strength, 0 or more.
        l2: The L2 strength, 0 or more.
        lr_power: How the rate falls with `accum`, 0 or less.
        l2_shrinkage: The strength of L2 shrinkage, 0 or more.
    """
    var, accum, linear = _checked_state(var=var, accum=accum, linear=linear)
    indices = arguments.as_indices("indices", indices)
    grad = arguments.as_dtype("grad", grad, var.dtype)
    arguments.check_gradient_rows(grad, indices, var)
    rate = _setting("lr", lr, ">", var.dtype)
    settings = (
        _setting("l1", l1, ">=", var.dtype),
        _setting("l2", l2, ">=", var.dtype),
        _setting("lr_power", lr_power, "<=", var.dtype),
        _setting("l2_shrinkage", l2_shrinkage, ">=", var.dtype),
    )
    state, step = (var, accum, linear), Step("ftrl", rate, settings)
    if not isinstance(var, tf.distribute.DistributedValues):
        _apply(state, tf.IndexedSlices(grad, indices), step)
        return
    rows = tf.IndexedSlices(grad, indices, tf.constant(var.shape.as_list(), tf.int64))
    if tf.distribute.has_strategy() and not tf.distribute.in_cross_replica_context():
        _apply(state, rows_of_all_replicas(rows), step)
    else:
        var.distribute_strategy.extended.update(var, lambda _: _apply(state, rows, step))


def _apply(state: Sequence[tf.Variable], rows: tf.IndexedSlices, step: Step) -> None:
    apply = choose(native.sparse_apply_ftrl, portable.sparse_apply_ftrl, reading=state)
    apply([local_copy(variable) for variable in state], rows, step)


def _checked_state(**given: tf.Variable) -> list[tf.Variable]:
    state: dict[str, tf.Variable] = {}
    for name, value in given.items():
        variable = arguments.unwrap(value)
        if not isinstance(variable, tf.Variable):
            raise TypeError(f"`{name}` must be a variable, but is a {type(value).__name__}")
        arguments.check_dtype(name, variable.dtype, _TYPES)
        arguments.check_has_rows(name, variable)
        for earlier_name, earlier in state.items():
            if variable is earlier:
                raise ValueError(f"`{earlier_name}` and `{name}` must be distinct variables")
            arguments.check_dtype(name, variable.dtype, [earlier.dtype])
            arguments.check_shape(name, variable, earlier.shape)
        state[name] = variable
    return list(state.values())


def _setting(name: str, value: TensorLike, comparison: str, dtype: tf.DType) -> tf.Tensor:
    if isinstance(value, int | float) and not _COMPARISONS[comparison](value, 0):
        raise ValueError(f"`{name}` = {value} must be {comparison} 0")
    tensor = tf.cast(arguments.as_tensor(name, value, dtype), dtype)
    arguments.check_rank(name, tensor, 0)
    return tensor
