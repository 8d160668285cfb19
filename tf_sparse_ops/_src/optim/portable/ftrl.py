"""The step of cc/core/ftrl.h."""

from collections.abc import Sequence

import tensorflow as tf

from tf_sparse_ops._src.optim.portable.touched_rows import TouchedRows
from tf_sparse_ops._src.optim.specs import FtrlSettings
from tf_sparse_ops._src.stock.checks import require


def next_state(
    state: Sequence[tf.Tensor | tf.Variable], grad: tf.Tensor, settings: FtrlSettings
) -> list[tf.Tensor]:
    """`var`, `accum` and `linear` after a step."""
    lr, l1, l2, lr_power, l2_shrinkage = settings
    var, accum, linear, grad = (
        tf.cast(tf.convert_to_tensor(value), lr.dtype) for value in (*state, grad)
    )
    new_accum = accum + tf.square(grad)
    after = _raised(new_accum, -lr_power)
    linear += grad + 2 * l2_shrinkage * var - (after - _raised(accum, -lr_power)) / lr * var
    var = tf.math.divide_no_nan(tf.clip_by_value(linear, -l1, l1) - linear, after / lr + 2 * l2)
    return [tf.cast(value, state[0].dtype) for value in (var, new_accum, linear)]


def _raised(x: tf.Tensor, power: float | tf.Tensor) -> tf.Tensor:
    """The step subtracts two of these, which magnifies the larger error of `pow`."""
    if isinstance(power, int | float):
        return tf.sqrt(x) if power == 0.5 else x**power
    return tf.where(power == 0.5, tf.sqrt(x), x**power)


def sparse_apply_ftrl(
    state: Sequence[tf.Variable], grad: tf.Tensor, indices: tf.Tensor, settings: FtrlSettings
) -> None:
    lr, l1, l2, lr_power, l2_shrinkage = settings
    rules = [
        ("lr", lr > 0, "> 0"),
        ("l1", l1 >= 0, ">= 0"),
        ("l2", l2 >= 0, ">= 0"),
        ("lr_power", lr_power <= 0, "<= 0"),
        ("l2_shrinkage", l2_shrinkage >= 0, ">= 0"),
    ]
    for (name, holds, rule), value in zip(rules, settings, strict=True):
        with require(holds, f"`{name}` = {{value}} must be {rule}", value=value):
            indices = tf.identity(indices)
    rows = TouchedRows.of(state[0], grad, indices, tf.reduce_all([rule[1] for rule in rules]))
    stepped = next_state([rows.read(variable) for variable in state], rows.grad, settings)
    # No variable is written until all of them have been read without an error.
    with tf.control_dependencies(stepped):
        for variable, values in zip(state, stepped, strict=True):
            rows.write(variable, values)
