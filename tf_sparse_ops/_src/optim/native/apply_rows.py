"""The raw ops that step rows."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_sparse_ops._src.gradients import Gradient, values_of
from tf_sparse_ops._src.library import raw_ops
from tf_sparse_ops._src.optim.native.lookups import of_collections
from tf_sparse_ops._src.optim.specs import Step
from tf_sparse_ops._src.tensors import as_float64


def apply_rows(
    states: Sequence[Sequence[tf.Variable]], grads: Sequence[Gradient], step: Step
) -> None:
    """A state is a variable, and then its slots. The gradients are all sparse or all dense."""
    rest = list(range(len(grads)))
    for places, lookups in of_collections([var for var, *_ in states], grads):
        raw_ops.tso_step_features(**_arguments(states, step, places), **lookups)
        rest = sorted(set(rest) - set(places))
    if rest:
        raw_ops.tso_apply_rows(
            grad=[values_of(grads[i]) for i in rest],
            indices=[grads[i].indices for i in rest if isinstance(grads[i], tf.IndexedSlices)],
            T=states[0][0].dtype,
            **_arguments(states, step, rest),
        )


def _arguments(
    states: Sequence[Sequence[tf.Variable]], step: Step, places: list[int]
) -> dict[str, Any]:
    settings = [each if isinstance(each, float) else as_float64(each) for each in step.settings]
    return {
        "var": [states[i][0].handle for i in places],
        "slots": [slot.handle for i in places for slot in states[i][1:]],
        "lr": as_float64(step.lr),
        "settings": tf.convert_to_tensor(settings, tf.float64),
        "decay": as_float64(step.decay),
        "key": _words(step.key),
        "counter": _words(0, step.stream),
        "streams": [step.stream_offsets[i] for i in places],
        "rule": step.rule,
        "may_grow": any(states[i][0].shape[:1].num_elements() is None for i in places),
        "skip_zero_rows": step.skip_zero_rows,
    }


def sparse_apply_ftrl(state: Sequence[tf.Variable], grad: tf.IndexedSlices, step: Step) -> None:
    handles = (variable.handle for variable in state)
    raw_ops.tso_sparse_apply_ftrl(*handles, grad.values, grad.indices, step.lr, *step.settings)


def _words(*numbers: int | tf.Tensor) -> tf.Tensor:
    return tf.bitcast(tf.convert_to_tensor(numbers, tf.int64), tf.uint64)
