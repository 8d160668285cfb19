"""The updates as calls of our kernels."""

from collections.abc import Sequence

import tensorflow as tf

from tf_sparse_ops._src.gradients import Gradient, values_of
from tf_sparse_ops._src.library import raw_ops
from tf_sparse_ops._src.optim.specs import Step
from tf_sparse_ops._src.tensors import as_float64


def apply_rows(
    states: Sequence[Sequence[tf.Variable]], grads: Sequence[Gradient], step: Step
) -> None:
    """A state is a variable, and then its slots. The gradients are all sparse or all dense."""
    raw_ops.tso_apply_rows(
        [var.handle for var, *_ in states],
        [slot.handle for _, *slots in states for slot in slots],
        [values_of(grad) for grad in grads],
        [grad.indices for grad in grads if isinstance(grad, tf.IndexedSlices)],
        as_float64(step.lr),
        tf.convert_to_tensor(
            [each if isinstance(each, float) else as_float64(each) for each in step.settings],
            tf.float64,
        ),
        as_float64(step.decay),
        _words(step.key),
        _words(0, step.stream),
        T=states[0][0].dtype,
        streams=step.stream_offsets,
        rule=step.rule,
        skip_zero_rows=step.skip_zero_rows,
    )


def sparse_apply_ftrl(state: Sequence[tf.Variable], grad: tf.IndexedSlices, step: Step) -> None:
    handles = (variable.handle for variable in state)
    raw_ops.tso_sparse_apply_ftrl(*handles, grad.values, grad.indices, step.lr, *step.settings)


def _words(*numbers: int | tf.Tensor) -> tf.Tensor:
    return tf.bitcast(tf.convert_to_tensor(numbers, tf.int64), tf.uint64)
