"""Runs a case on a device, and says how its results differ from the expected ones."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import tensorflow as tf

from tf_sparse_ops._src.target import on_trial
from tf_sparse_ops.check._ops import OPS, RANDOM

Case = Callable[[], Any]
"""Makes its own inputs from `RANDOM`, and returns a nest of results."""

_TOLERANCE = 1e-4  # Of a result's largest value. Forms and devices add in different orders.


def first_problem_on(device: str) -> str | None:
    for name, case in OPS.items():
        if problem := problem_of(case, device, results(case, "CPU:0")):
            return f"In {name}: {problem}"
    return None


def problem_of(case: Case, device: str, expected: list[Any]) -> str | None:
    try:
        return _difference(results(case, device), expected)
    except Exception as error:
        return summary(error)


def results(
    case: Case, device: str, form: Callable[[], AbstractContextManager[None]] = on_trial
) -> list[Any]:
    RANDOM.seed(0)
    # With TF32, the stock products of a GPU would be off by 1e-3.
    had_tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        with tf.device(device), form():
            return [np.asarray(tf.convert_to_tensor(each)) for each in tf.nest.flatten(case())]
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(had_tf32)


def _difference(actual: list[Any], expected: list[Any]) -> str | None:
    for number, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        if got.shape != wanted.shape:
            return f"result {number} has shape {got.shape}, and not {wanted.shape}"
        if wanted.dtype.kind in "iub":
            if wrong := np.count_nonzero(got != wanted):
                return f"result {number} has {wrong} wrong values of {wanted.size}"
        elif wanted.size:
            error = np.abs(got.astype(float) - wanted.astype(float)).max()
            if not error <= _TOLERANCE * np.abs(wanted.astype(float)).max():
                return f"result {number} is off by {error:.3g}"
    return None


def summary(error: Exception) -> str:
    """An error from a graph has its cause at the end, after a long trace."""
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {'...' * (len(text) > 400)}{text[-400:]}"
