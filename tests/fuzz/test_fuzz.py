"""Random calls of every raw op, most with something wrong. TSO_FUZZ_CALLS says how many."""

import collections
import functools
import importlib
import inspect
import itertools
import os
import zlib

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from tests.fuzz.draw import FLOATS, NoRightResultError
from tests.fuzz.spoil import spoil
from tests.support import ROOT
from tf_sparse_ops._src.library import raw_ops

OPS = [name[4:] for name in dir(raw_ops) if name.startswith("tso_") and "fallback" not in name]
MODULES = [
    importlib.import_module(f"tests.{path.parent.name}.{path.stem}")
    for path in ROOT.glob("tests/*/fuzz*.py")
]
DESCRIPTIONS = {op: module for module in MODULES for op in OPS if op in vars(module.Calls)}
CALLS_PER_OP = -(-int(os.environ.get("TSO_FUZZ_CALLS", 4800)) // len(OPS))
SEED = int(os.environ.get("TSO_FUZZ_SEED", 0))
CLEAR_ERRORS = tf.errors.InvalidArgumentError, tf.errors.ResourceExhaustedError
# In units of the largest result. The half types may be a step off, as steps round at random.
TOLERANCES = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 1e-5, "float64": 1e-6}


def each_array(function, value):
    if isinstance(value, dict):
        return {name: each_array(function, item) for name, item in value.items()}
    if isinstance(value, list):
        return [each_array(function, item) for item in value]
    return function(value) if isinstance(value, (np.ndarray, np.generic)) else value


@functools.cache
def variable_for(place, dtype, device):
    """Making a variable takes longer than the rest of a call."""
    return tf.Variable(np.zeros([], dtype), shape=tf.TensorShape(None))


def variables_of(op, inputs, device):
    """A variable, or a list of them, for each input that the op takes so."""
    arguments = op_def_registry.get("Tso>" + op.title().replace("_", "")).input_arg
    roles = [each.name for each in arguments if each.type == tf.resource.as_datatype_enum]
    places = itertools.count()

    def holding(array):
        variable = variable_for(next(places), array.dtype, device)
        tf.raw_ops.AssignVariableOp(resource=variable.handle, value=tf.constant(array))
        return variable

    return {role: each_array(holding, inputs[role]) for role in roles}


def _is_type(op, name):
    """A description sees a type only if it asks for it."""
    asked = inspect.signature(getattr(DESCRIPTIONS[op], op)).parameters
    return name.startswith("T") and name not in asked


def assert_right(op, inputs, results):
    """Whether the inputs have a right result, to which the op's was compared."""
    if any(size > 2**59 for result in results for size in result.shape):
        # NumPy has no such array, even an empty one.
        assert all(result.shape.num_elements() == 0 for result in results)
        return False
    arguments = {name: value for name, value in inputs.items() if not _is_type(op, name)}
    arguments = each_array(lambda a: a.astype(np.float64) if a.dtype in FLOATS else a, arguments)
    try:
        with np.errstate(all="ignore"):
            expected = getattr(DESCRIPTIONS[op], op)(**arguments)
    except NoRightResultError:
        return False
    for result, wanted in zip(results, expected, strict=True):
        actual, wanted = result.numpy().astype(np.float64), np.asarray(wanted, np.float64)
        assert actual.shape == wanted.shape
        tolerance = (
            0 if hasattr(DESCRIPTIONS[op], "EXACT") else TOLERANCES.get(result.dtype.name, 0)
        )
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        assert np.allclose(actual, wanted, rtol=0, atol=tolerance * scale, equal_nan=True)
    return True


def check_call(op, inputs, device, must_work):
    """What became of the call: "refused", "right", or "unknown" if it has no right result."""
    variables = variables_of(op, inputs, device)
    handles = tf.nest.map_structure(lambda variable: variable.handle, variables)
    flat = tf.nest.flatten(list(variables.values()))
    try:
        outputs = getattr(raw_ops, f"tso_{op}")(**each_array(tf.constant, inputs) | handles)
    except CLEAR_ERRORS:
        if must_work:
            raise
        before = tf.nest.flatten([inputs[name] for name in variables])
        assert [each.numpy().tobytes() for each in flat] == [each.tobytes() for each in before]
        return "refused"
    if hasattr(outputs, "fault"):  # It returns its error, which other workers must hear of.
        *outputs, fault = outputs
        if fault.numpy():
            assert not must_work, fault
            return "refused"
    results = [v.read_value() for v in flat] if outputs is None else outputs
    return "right" if assert_right(op, inputs, tf.nest.flatten(results)) else "unknown"


@pytest.mark.parametrize("op", OPS)
def test_each_call_gives_the_right_result_or_an_error_that_changes_nothing(op, device):
    assert op in DESCRIPTIONS, "describe the op for the fuzzer: see tests/fuzz/draw.py"
    outcomes, description = collections.Counter(), DESCRIPTIONS[op]
    for number in range(CALLS_PER_OP):
        draw = description.Calls(np.random.default_rng([SEED, zlib.crc32(op.encode()), number]))
        inputs, faults = getattr(draw, op)(), draw.one_of([0, 1, 1, 1, 2, 3])
        for _ in range(faults):
            inputs = spoil(draw, inputs, getattr(description, "CHOICES", {}))
        try:
            outcomes[check_call(op, inputs, device, must_work=faults == 0)] += 1
        except Exception as error:
            error.add_note(f"call {number}: {each_array(_summary, inputs)}")
            raise
    assert outcomes["right"] >= CALLS_PER_OP / 10, outcomes  # A sixth of the calls are sound.
    assert outcomes["refused"], outcomes


def _summary(array):
    return f"{array.dtype}{list(array.shape)}" + (f" {array.tolist()}" * (array.size < 13))
