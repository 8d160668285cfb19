"""`tso.Model` trains and scores as `keras.Model` does, with its batches taken inside the trace."""

import gc
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_close, invalid, reloaded, to_numpy
from tf_sparse_ops._src import fast_paths

EXAMPLES, BATCH = 50, 8


class Spy(keras.layers.Layer):
    """Notes the shapes that it is traced on, or run on."""

    def __init__(self):
        super().__init__()
        self.note = (shapes := []).append
        self.shapes = lambda: shapes

    def compute_output_shape(self, shape):
        return shape

    def call(self, x):
        self.note(tuple(x.shape))
        return x


def make(kind=tso.Model, between=lambda x: x, **options):
    keras.utils.set_random_seed(0)
    inputs = {
        "user": keras.Input([], dtype="int64", name="user"),
        "seen": keras.Input([None], dtype="int64", ragged=True, name="seen"),
        "price": keras.Input([2], name="price"),
    }
    tables = {"user": tso.Table(4, 16, ids="dynamic"), "seen": tso.Table(9, 4)}
    vectors = tso.layers.EmbeddingCollection(tables, concat=True)({n: inputs[n] for n in tables})
    hidden = tso.layers.ConcatDense(4, "tanh")([vectors, between(inputs["price"])])
    model = kind(inputs, keras.layers.Dense(1)(keras.layers.Dropout(0.25, seed=1)(hidden)))
    optimizer = tso.optimizers.Split(tso.optimizers.Adagrad(0.1), keras.optimizers.Adam(0.01))
    model.compile(optimizer, "mse", metrics=["mae"], **options)
    return model


def examples(worst_id=8):
    rng = np.random.default_rng(0)
    lengths = rng.integers(4, size=EXAMPLES)
    seen = np.append(rng.integers(9, size=lengths.sum() - 1), worst_id)
    x = {
        "user": rng.integers(20, size=EXAMPLES) * 10**12,
        "seen": tf.RaggedTensor.from_row_lengths(seen, lengths),
        "price": rng.random([EXAMPLES, 2], np.float32),
    }
    return tf.data.Dataset.from_tensor_slices((x, *rng.random([2, EXAMPLES], np.float32)))


def of_unknown_length(data):
    return data.filter(lambda *_: True)


def outcome(model, data, **options):
    logs = model.fit(
        data, validation_data=data, epochs=3, shuffle=False, verbose=0, **options
    ).history
    state = [*model.variables, *model.optimizer.variables]
    return [*map(np.float32, logs.values()), *(each.numpy() for each in state)]


@pytest.mark.filterwarnings("ignore:Your input ran out of data")
@pytest.mark.parametrize(
    ("prepare", "of_compile", "of_fit"),
    [
        (lambda data: data, {}, {}),
        (of_unknown_length, {}, {}),
        (lambda data: data, {}, {"steps_per_epoch": 5, "validation_steps": 2}),
        (lambda data: data, {"steps_per_execution": 2}, {}),
    ],
)
def test_it_ends_with_the_logs_weights_and_counts_of_keras(prepare, of_compile, of_fit):
    data = prepare(examples().batch(BATCH))
    ours, stock = (
        outcome(make(kind, **of_compile), data, **of_fit) for kind in (tso.Model, keras.Model)
    )
    for actual, wanted in zip(ours, stock, strict=True):
        if wanted.dtype.kind == "f":
            assert_close(tf.constant(actual), wanted)
        else:
            np.testing.assert_array_equal(actual, wanted)


def shapes_seen(data, **options):
    model = make(between=(spy := Spy()), **options)
    model.fit(data, epochs=2, shuffle=False, verbose=0)
    return set(spy.shapes())


def test_it_is_traced_on_the_declared_shapes_unless_they_lack_a_width():
    data = examples().batch(BATCH)
    assert shapes_seen(data) == {(None, 2)}

    def loosen(x, *rest):
        return x | {"price": tf.compat.v1.placeholder_with_default(x["price"], [None, None])}, *rest

    assert (BATCH, 2) in shapes_seen(data.map(loosen))
    assert shapes_seen(data, run_eagerly=True) == {(BATCH, 2), (EXAMPLES % BATCH, 2)}
    fast_paths.turn_off(["fed_step"])
    try:
        assert (BATCH, 2) in shapes_seen(data)
    finally:
        fast_paths.turn_off([])


def test_later_epochs_and_fits_need_no_new_trace_and_keep_no_iterator():
    model = make(between=(spy := Spy()))
    model.fit(examples().batch(BATCH), shuffle=False, verbose=0)
    traces, batches = len(spy.shapes()), iter(examples().batch(BATCH))
    model.fit(examples().batch(BATCH), epochs=2, shuffle=False, verbose=0)
    model.train_function(batches)
    assert len(spy.shapes()) == traces
    gone = weakref.ref(batches)
    del batches
    gc.collect()
    assert gone() is None


def test_a_bad_id_stops_fit_with_its_message():
    with invalid("= 9 is not in [0, 9)"):
        make().fit(examples(worst_id=9).batch(BATCH), shuffle=False, verbose=0)


def test_ops_in_turn_and_side_by_side_give_the_same_bits():
    """Steps 25 to 56 take the two ways by turns."""
    data = examples().batch(2)
    timed = outcome(make(), data)
    fast_paths.turn_off(["serial_step"])
    try:
        stock = outcome(make(), data)
    finally:
        fast_paths.turn_off([])
    for actual, wanted in zip(timed, stock, strict=True):
        np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize("good_batches", [0, 25])
def test_the_error_of_a_stock_op_names_its_layer_either_way(good_batches):
    ids = keras.Input([], dtype="int64")
    model = tso.Model(ids, keras.layers.Embedding(3, 1, name="city")(ids))
    model.compile("sgd", "mse")
    x = np.array([0] * good_batches + [3])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)city.*3 is not in \[0, 3\)"):
        model.fit(x, x * 1.0, batch_size=1, shuffle=False, verbose=0)


def test_loops_python_functions_and_a_parallel_map_run_either_way():
    def doubled_in_a_loop(x):
        return tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, 2 * y), (0, x))[1]

    def through_python(x):
        return tf.ensure_shape(tf.py_function(abs, [doubled_in_a_loop(x)], x.dtype), x.shape)

    between = keras.layers.Lambda(through_python, output_shape=(2,))
    data = examples().batch(2).map(lambda *each: each, num_parallel_calls=4)
    ours, stock = (outcome(make(kind, between), data)[0] for kind in (tso.Model, keras.Model))
    assert_close(tf.constant(ours), stock)


def test_it_takes_arrays_and_single_batches_and_trains_on_after_loading(rng, tmp_path):
    ids = keras.Input([3], dtype="int64")
    model = tso.Model(ids, keras.layers.Dense(1)(tso.layers.EmbeddingBag(9, 4)(ids)))
    model.compile(tso.optimizers.Adam(0.1), "mse")
    x, y = rng.integers(9, size=[EXAMPLES, 3]), rng.random(EXAMPLES)
    model.train_on_batch(x, y)
    loaded = reloaded(model, tmp_path)
    assert type(loaded) is tso.Model
    for each in model, loaded:
        each.fit(x, y, batch_size=BATCH, shuffle=False, verbose=0)
    assert int(loaded.optimizer.iterations) == 8
    assert_close(loaded(x), to_numpy(model(x)))
