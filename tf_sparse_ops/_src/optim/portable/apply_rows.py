"""Takes a rule's step on the rows of a variable that a gradient names."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import tensorflow as tf

from tf_sparse_ops._src import target
from tf_sparse_ops._src.cast.portable import round_by_chance
from tf_sparse_ops._src.gradients import Gradient
from tf_sparse_ops._src.optim.portable.rules import RULES
from tf_sparse_ops._src.optim.specs import Step
from tf_sparse_ops._src.stock.checks import as_list, checked_index, require, with_shape
from tf_sparse_ops._src.stock.philox import words_at
from tf_sparse_ops._src.stock.segments import as_matrix, first_equal, numbers, sums
from tf_sparse_ops._src.stock.words import word
from tf_sparse_ops._src.tensors import as_float64, is_half, num_rows, widen


def apply_rows(
    states: Sequence[Sequence[tf.Variable]], grads: Sequence[Gradient], step: Step
) -> None:
    for state, grad, offset in zip(states, grads, step.stream_offsets, strict=True):
        _step_one(state, grad, step._replace(stream=step.stream + offset))


def _step_one(
    state: Sequence[tf.Variable], grad: Gradient, step: Step, wanted: bool | tf.Tensor = True
) -> None:
    """`state` is the variable, and then its slots. Nothing changes unless the step is `wanted`."""
    rule, lr = RULES[step.rule], as_float64(step.lr)
    with require(lr >= 0, "`lr` = {lr} must be >= 0", lr=lr):
        rows = _Rows.of(state[0], grad)
    steps = wanted & (lr > 0 if rule.skips_at_zero_rate else lr >= 0)
    if step.skip_zero_rows:
        steps &= tf.reduce_any(rows.grad != 0, axis=1, keepdims=True)

    dtype, before = rows.grad.dtype, [rows.read(variable) for variable in state]
    var, *slots = (tf.cast(values, dtype) for values in before)
    if not (isinstance(step.decay, float) and step.decay == 0):
        var -= var * tf.cast(as_float64(step.decay), dtype)
    settings = (
        tf.cast(each, dtype) for each in (lr, *rule.prepare(*map(as_float64, step.settings)))
    )
    after = rule.step(rows.grad, var, slots, *settings)
    if is_half(state[0]):
        key, stream = (word(tf.convert_to_tensor(n, tf.int64)) for n in (step.key, step.stream))
        after[0] = round_by_chance(
            after[0], words_at(rows.positions(), key, stream), state[0].dtype
        )
    # No variable is written until all of them have been read without an error.
    with tf.control_dependencies(after):
        for variable, old, new in zip(state, before, after, strict=True):
            rows.write(variable, tf.where(steps, tf.cast(new, old.dtype), old))


def sparse_apply_ftrl(state: Sequence[tf.Variable], grad: tf.IndexedSlices, step: Step) -> None:
    l1, l2, lr_power, l2_shrinkage = step.settings
    conditions = [
        ("lr", step.lr > 0, "> 0"),
        ("l1", l1 >= 0, ">= 0"),
        ("l2", l2 >= 0, ">= 0"),
        ("lr_power", lr_power <= 0, "<= 0"),
        ("l2_shrinkage", l2_shrinkage >= 0, ">= 0"),
    ]
    lr = step.lr
    for (name, holds, rule), value in zip(conditions, (lr, *step.settings), strict=True):
        with require(holds, f"`{name}` = {{value}} must be {rule}", value=value):
            lr = tf.identity(lr)
    wanted = tf.reduce_all([holds for _, holds, _ in conditions])
    _step_one(state, grad, step._replace(lr=lr), wanted)


class _Rows(NamedTuple):
    """A row stays repeated. Each copy has the whole gradient, and so writes the same values."""

    indices: tf.Tensor | None
    """None for every row in order."""
    grad: tf.Tensor

    @classmethod
    def of(cls, var: tf.Variable, grad: Gradient) -> Self:
        if not isinstance(grad, tf.IndexedSlices):
            return cls(None, widen(_by_row(with_shape("grad", grad, _shape_of(var)))))
        shape = _shape_of(var)
        indices = checked_index("indices", as_list("indices", grad.indices), shape[0])
        values = grad.values
        # XLA cannot raise, nor reshape the rows of a branch, which it counts only as it runs.
        if target.current().form is not target.Form.XLA:
            wanted = tf.concat([[num_rows(indices)], shape[1:]], axis=0)
            values = with_shape("grad", values, wanted)
        first = first_equal(indices)
        return cls(
            indices, tf.gather(sums(widen(as_matrix(values)), first, num_rows(first)), first)
        )

    def positions(self) -> tf.Tensor:
        """Of each element, in the flattened variable."""
        height, width = tf.unstack(tf.shape(self.grad, tf.int64))
        rows = numbers(height) if self.indices is None else self.indices
        return rows[:, None] * width + numbers(width)

    def read(self, variable: tf.Variable) -> tf.Tensor:
        whole = self.indices is None
        return _by_row(variable.read_value() if whole else variable.sparse_read(self.indices))

    def write(self, variable: tf.Variable, rows: tf.Tensor) -> None:
        shape = _shape_of(variable)
        if self.indices is None:
            variable.assign(tf.reshape(rows, shape))
        else:
            if variable.shape.rank == 1:
                rows = tf.squeeze(rows, axis=1)
            elif variable.shape.rank != 2:
                rows = tf.reshape(rows, tf.concat([[num_rows(rows)], shape[1:]], axis=0))
            variable.scatter_update(tf.IndexedSlices(rows, self.indices))


def _shape_of(variable: tf.Variable) -> tf.Tensor:
    if variable.shape.is_fully_defined():
        return tf.constant(variable.shape.as_list(), tf.int64)
    return tf.shape(variable, tf.int64)


def _by_row(values: tf.Tensor) -> tf.Tensor:
    if values.shape.rank == 1:
        return tf.expand_dims(values, 1)
    return tf.reshape(values, [1, 1]) if values.shape.rank == 0 else as_matrix(values)
