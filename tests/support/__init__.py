"""Comparisons and ways of calling an op that the tests share."""

import contextlib
import inspect
import json
import re
import warnings
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support import forms

ROOT = Path(__file__).parents[2]
HAS_NEWEST_KERAS = keras.__version__.startswith("3.16")
# The tails of vector loops matter to the kernels alone, and each width costs a compilation.
WIDTHS = [1, 3, 16, 17, 40, 85, 163] if forms.current == "native" else [1, 17]
FLOAT_TYPES = [tf.float16, tf.bfloat16, tf.float32, tf.float64]
every_float = pytest.mark.parametrize("dtype", FLOAT_TYPES, ids=lambda dtype: dtype.name)

# Half a unit in the last place for the one rounding, and room for the sum's own error.
_RELATIVE = {tf.float16: 2.0**-11, tf.bfloat16: 2.0**-8, tf.float32: 2.0**-24, tf.float64: 0}


def affordable(rng, cases):
    """All the cases, or two at random where each costs a trace or a compilation."""
    cases = list(cases)
    if forms.current in ("native", "eager"):
        return cases
    return [cases[index] for index in rng.permutation(len(cases))[:2]]


def to_numpy(value):
    """As float64, with a sparse gradient made dense."""
    return tf.convert_to_tensor(value).numpy().astype(np.float64)


def normal(rng, shape, dtype=tf.float64):
    return tf.constant(rng.normal(size=shape).astype(dtype.as_numpy_dtype))


def assert_close(actual, expected):
    """`actual` is the float64 result `expected`, summed in float32 or better and rounded once."""
    expected = np.asarray(expected, np.float64)
    scale = max(1.0, np.abs(expected[np.isfinite(expected)]).max(initial=0))
    atol = scale * (1e-13 if actual.dtype == tf.float64 else 2e-6)
    np.testing.assert_allclose(
        to_numpy(actual), expected, rtol=_RELATIVE[actual.dtype], atol=atol, strict=True
    )


def assert_equal(actual, expected):
    np.testing.assert_array_equal(to_numpy(actual), np.asarray(expected, np.float64), strict=True)


def assert_names_rows(grad, rows):
    """A kernel names each once, in order. A portable form repeats them, or row 0 if it has none."""
    if forms.current == "native":
        assert_equal(grad.indices, np.unique(rows))
    else:
        assert set(grad.indices.numpy()) in ([set(np.array(rows))] if len(rows) else [set(), {0}])


def taped(function, inputs, upstream=None):
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        output = function(*inputs)
    return output, tape.gradient(output, inputs, output_gradients=upstream)


def value_and_gradients(function, inputs, upstream=None):
    """`taped`, with both passes in the form under test."""
    if forms.current == "native":
        return taped(function, inputs, upstream)
    return forms.in_form(taped)(function, inputs, upstream)


def assert_derivatives_match_differences(function, inputs, rng, order=2):
    """Checks each order against central differences of the one below, along random directions."""
    inputs = [tf.constant(value, tf.float64) for value in inputs]
    upstream = normal(rng, function(*inputs).shape)

    def loss(*values):
        # Not linear, so that the upstream gradient depends on the inputs too.
        return tf.reduce_sum(upstream * tf.sin(function(*values)))

    # TensorFlow has no third derivative of `tf.pad` under XLA.
    for _ in range(min(order, 2) if forms.current == "xla" else order):
        directions = [normal(rng, value.shape) for value in inputs]
        step = 1e-6
        ahead, behind = (
            loss(*(x + sign * step * d for x, d in zip(inputs, directions, strict=True)))
            for sign in (1, -1)
        )
        loss = _derivative_along(loss, directions)
        np.testing.assert_allclose(loss(*inputs), (ahead - behind) / (2 * step), rtol=1e-6)


def _derivative_along(function, directions):
    def derivative(*values):
        _, gradients = value_and_gradients(function, list(values))
        pairs = zip(gradients, directions, strict=True)
        return sum(tf.reduce_sum(tf.convert_to_tensor(g) * d) for g, d in pairs)

    return derivative


def traced(function, *inputs, known_rank=True):
    """Calls `function` as a graph that knows none of its inputs' sizes."""
    inputs = [tf.convert_to_tensor(value) for value in inputs]
    specs = [tf.TensorSpec([None] * t.shape.rank if known_rank else None, t.dtype) for t in inputs]
    compiled = forms.current == "xla"
    return tf.function(function, specs, autograph=False, jit_compile=compiled)(*inputs)


def static_shapes(function, *specs):
    graph = tf.function(function, autograph=False).get_concrete_function(*specs)
    return [tensor.shape.as_list() for tensor in graph.outputs]


@contextlib.contextmanager
def raises(kind, text):
    """`pytest.raises` for a message that holds `text` literally."""
    checked_at_run_time = kind is tf.errors.InvalidArgumentError
    if checked_at_run_time and forms.current == "xla":
        pytest.skip("XLA cannot raise")
    with pytest.raises(kind) as caught:
        yield
    if checked_at_run_time and forms.current != "native":
        assert forms.says(caught.value.message, text)
    else:
        assert text in str(caught.value)


@contextlib.contextmanager
def warns_once(pattern):
    """Exactly one `UserWarning` is given, and it matches."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    (message,) = [str(each.message) for each in caught if each.category is UserWarning]
    assert re.search(pattern, message), message


def invalid(text):
    return raises(tf.errors.InvalidArgumentError, text)


def int_input(*shape, **options):
    return keras.Input(shape, dtype="int64", **options)


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


def assert_config_round_trips(cls, *args, **kwargs):
    """Compares attributes, since two configs would agree on an argument that both leave out."""

    def settings(layer):
        own = {name: getattr(layer, name) for name in layer.get_config()}
        given = inspect.signature(cls).bind(*args, **kwargs).arguments
        own |= {name: getattr(layer, name) for name in [*given, *kwargs] if name != "kwargs"}
        return keras.saving.serialize_keras_object(own)

    layer = cls(*args, **kwargs)
    saved = json.loads(json.dumps(keras.saving.serialize_keras_object(layer)))
    copy = keras.saving.deserialize_keras_object(saved)
    assert type(copy) is cls
    assert settings(copy) == settings(layer)
    assert not copy.supports_jit


def recorded_cases(path, prefix):
    """The cases of an archive whose keys are CASE/ARRAY."""
    cases = {}
    with np.load(path) as archive:
        for key in archive.files:
            case, array = key.split("/")
            if case.startswith(prefix):
                cases.setdefault(case, {})[array] = archive[key]
    return cases
