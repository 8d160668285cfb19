import functools
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_close, assert_equal, normal, raises

SETTINGS = {
    "learning_rate": 0.3,
    "initial_accumulator_value": 0.2,
    "l1_regularization_strength": 0.1,
    "l2_regularization_strength": 0.2,
    "l2_shrinkage_regularization_strength": 0.05,
    "beta": 0.4,
}
SPARSE_OPTIONS = [
    {},
    {"clipnorm": 0.5},
    {"global_clipnorm": 0.5},
    {"clipvalue": 0.5},
    {"loss_scale_factor": 8.0},
]
cold_ftrl = functools.partial(tso.optimizers.Ftrl, warm_start=False)
eager_and_graph = pytest.mark.parametrize(
    "wrap", [lambda f: f, tf.function], ids=["eager", "graph"]
)


def slices(values, indices, variable):
    return tf.IndexedSlices(
        tf.cast(values, variable.dtype), tf.constant(indices), tf.constant(list(variable.shape))
    )


def bag_model(optimizer, rows=1009, **layer_options):
    model = keras.Sequential(
        [
            keras.Input([2], dtype="int64"),
            tso.layers.HashedEmbeddingBag(rows, 1, name="bag", **layer_options),
        ]
    )
    model.compile(optimizer, "mse")
    return model


def rows_changed_by_fit(model):
    before = model.get_weights()[0]
    model.fit(np.full((64, 2), 5), np.full(64, 0.3), batch_size=8, epochs=2, verbose=0)
    return np.count_nonzero(model.get_weights()[0] != before)


@pytest.mark.parametrize(
    "options",
    [
        *SPARSE_OPTIONS,
        {"learning_rate_power": -0.3},
        {"weight_decay": 0.1},
        {"gradient_accumulation_steps": 2},
    ],
    ids=str,
)
def test_dense_gradients_give_what_keras_gives(rng, options):
    initial = [rng.normal(size=shape).astype(np.float32) for shape in [(), (5,), (4, 3)]]
    steps = [
        [tf.constant(rng.normal(size=value.shape), tf.float32) for value in initial]
        for _ in range(4)
    ]
    results = []
    for optimizer in (
        cold_ftrl(**SETTINGS | options),
        keras.optimizers.Ftrl(**SETTINGS | options),
    ):
        variables = [keras.Variable(value) for value in initial]
        for grads in steps:
            optimizer.apply(grads, variables)
        results.append(variables + optimizer.variables)
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-6, atol=1e-7)


@eager_and_graph
@pytest.mark.parametrize("options", SPARSE_OPTIONS, ids=str)
def test_sparse_gradients_give_what_keras_gives_on_their_rows_alone(rng, wrap, options):
    initial, bias = rng.normal(size=(6, 3)).astype(np.float32), np.ones(2, np.float32)
    ours, theirs = (
        cold_ftrl(**SETTINGS | options),
        keras.optimizers.Ftrl(**SETTINGS | options),
    )
    table, used_rows = keras.Variable(initial), keras.Variable(initial[[1, 4]])
    our_bias, their_bias = keras.Variable(bias), keras.Variable(bias)
    step = wrap(
        lambda values, dense: ours.apply(
            [slices(values, [4, 1, 4], table), dense], [table, our_bias]
        )
    )
    for _ in range(3):
        values, dense = (
            rng.normal(size=(3, 3)).astype(np.float32),
            tf.constant(rng.normal(size=2), tf.float32),
        )
        step(values, dense)
        theirs.apply([tf.stack([values[1], values[0] + values[2]]), dense], [used_rows, their_bias])
    np.testing.assert_allclose(table.numpy()[[1, 4]], used_rows.numpy(), rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(our_bias.numpy(), their_bias.numpy(), rtol=1e-5, atol=1e-6)
    assert_equal(table.numpy()[[0, 2, 3, 5]], initial[[0, 2, 3, 5]])


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("options", SPARSE_OPTIONS, ids=str)
def test_fit_changes_only_the_row_looked_up(options):
    assert (
        rows_changed_by_fit(
            bag_model(tso.optimizers.Ftrl(0.1, **options), activity_regularizer="l2")
        )
        == 1
    )


@pytest.mark.parametrize(
    "wrapper", [lambda inner: inner, tso.optimizers.LossScaleOptimizer], ids=["keras", "ours"]
)
def test_dynamic_loss_scaling_changes_only_the_row_looked_up(half, wrapper):
    assert rows_changed_by_fit(bag_model(wrapper(tso.optimizers.Ftrl(0.1)))) == 1


@pytest.mark.parametrize("options", SPARSE_OPTIONS, ids=str)
@pytest.mark.parametrize("scaled", [False, True])
def test_a_training_step_makes_nothing_the_size_of_the_table(options, scaled):
    optimizer = tso.optimizers.Ftrl(0.1, **options)
    model = bag_model(tso.optimizers.LossScaleOptimizer(optimizer) if scaled else optimizer)
    batch = tf.ones([4, 2], tf.int64), tf.ones([4])
    graph = (
        tf.function(model.train_step)
        .get_concrete_function(batch)
        .graph.as_graph_def(add_shapes=True)
    )
    nodes = [
        *graph.node,
        *(node for function in graph.library.function for node in function.node_def),
    ]
    assert "Tso>ApplyRows" in {node.op for node in nodes}
    shapes = [shape for node in nodes for shape in node.attr["_output_shapes"].list.shape]
    assert 1009 not in {dim.size for shape in shapes for dim in shape.dim}


@pytest.mark.parametrize("name", ["Adam", "Adagrad", "RowwiseAdagrad", "Ftrl"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_dense_weights_step_in_one_call_as_they_do_alone(rng, name, dtype):
    shapes = [(5, 3), (3,), (2, 4, 17), (1, 1)]
    starts, grads = ([tf.constant(rng.normal(size=s), dtype) for s in shapes] for _ in range(2))
    together = getattr(tso.optimizers, name)

    class Alone(together):
        def update_step(self, *arguments):
            super().update_step(*arguments)

    def trained(kind):
        weights, optimizer = list(map(tf.Variable, starts)), kind(0.1, seed=1)
        optimizer.build(weights)
        step = tf.function(lambda: optimizer.apply(grads, weights)).get_concrete_function()
        step(), step()
        return weights, [op.type for op in step.graph.get_operations()].count("Tso>ApplyRows")

    (actual, calls), (expected, calls_alone) = trained(together), trained(Alone)
    assert (calls, calls_alone) == (1, len(shapes))
    for ours, alone in zip(actual, expected, strict=True):
        assert_equal(ours, alone.numpy())


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_weight_that_is_listed_twice_steps_twice(is_sparse):
    weight, optimizer = tf.Variable([[1.0]]), tso.optimizers.Adagrad(1.0, 0.0, 1e-12)
    optimizer.build([weight])
    grad = slices([[2.0]], [0], weight) if is_sparse else tf.constant([[2.0]])
    optimizer.apply([grad, grad], [weight, weight])
    assert_close(weight, np.float32([[-(0.5**0.5)]]))


def test_our_loss_scaling_skips_a_step_that_overflowed():
    table = keras.Variable(np.ones((3, 1), np.float32))
    optimizer = tso.optimizers.LossScaleOptimizer(tso.optimizers.Ftrl(0.1), initial_scale=8.0)
    optimizer.apply([slices([[np.inf]], [1], table)], [table])
    assert_equal(table, np.ones((3, 1)))
    assert optimizer.dynamic_scale.numpy() == 4


@pytest.mark.parametrize(
    ("options", "layer_options", "advice", "unread_rows"),
    [
        ({}, {"embeddings_regularizer": "l2"}, "activity_regularizer", None),
        ({}, {"embeddings_constraint": "non_neg"}, "activity_regularizer", lambda x: x.clip(0)),
        ({"weight_decay": 0.5}, {}, "exclude_from_weight_decay", lambda x: x * 0.95**4),
        ({"use_ema": True, "ema_momentum": 0.5}, {}, "`Split`", lambda x: x),
        ({"gradient_accumulation_steps": 2}, {}, "a larger batch", lambda x: x),
    ],
    ids=["regularizer", "constraint", "decay", "ema", "accumulation"],
)
@pytest.mark.parametrize("eager", [False, True])
def test_options_that_touch_the_whole_table_work_and_warn_once(
    rng, options, layer_options, advice, unread_rows, eager
):
    """Keras's FTRL is right for the row that is read, and for all if the gradient is dense."""

    def trained(layer, optimizer):
        model = keras.Sequential([keras.Input([1], dtype="int64"), layer, keras.layers.Flatten()])
        model.set_weights([start])
        model.compile(optimizer(0.1, **options), "mse", run_eagerly=eager)
        model.fit(np.full((4, 1), 5), labels, batch_size=1, shuffle=False, verbose=0)
        return model.get_weights()[0]

    start, labels = rng.normal(size=(9, 4)), rng.normal(size=(4, 4))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        table = trained(tso.layers.EmbeddingBag(9, 4, **layer_options), cold_ftrl)
    (message,) = [str(each.message) for each in caught if "whole table" in str(each.message)]
    assert advice in message
    as_matrix = {key.replace("embeddings", "kernel"): v for key, v in layer_options.items()}
    one_hot = keras.layers.CategoryEncoding(9, "one_hot")
    matrix = keras.Sequential([one_hot, keras.layers.Dense(4, use_bias=False, **as_matrix)])
    expected = trained(matrix, keras.optimizers.Ftrl)
    if unread_rows:
        expected = np.where(np.arange(9)[:, None] == 5, expected, unread_rows(start))
    np.testing.assert_allclose(table, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "read",
    [
        lambda layer, ids: tf.vectorized_map(layer, ids[:, None]),
        lambda layer, ids: tf.map_fn(layer, ids[:, None], fn_output_signature=tf.float32),
        lambda layer, ids: tf.recompute_grad(lambda one: one * layer(ids))(tf.constant(1.0)),
        lambda layer, ids: layer(ids) + 0 * layer.embeddings[0],
    ],
    ids=["vectorized_map", "map_fn", "recompute", "tied"],
)
@pytest.mark.parametrize("options", [{}, {"clipnorm": 0.5}], ids=str)
def test_a_gradient_that_tensorflow_made_dense_steps_only_its_rows(rng, read, options):
    def trained(read):
        layer = tso.layers.EmbeddingBag(8, 2, embeddings_initializer="ones")
        layer.build()
        optimizer = tso.optimizers.Ftrl(0.1, **options)

        @tf.function(input_signature=[tf.TensorSpec([None, 2], tf.int32)], autograph=False)
        def step(ids):
            with tf.GradientTape() as tape:
                out = tf.reshape(read(layer, ids), upstream.shape)
            optimizer.apply(tape.gradient(out, layer.weights, upstream), layer.weights)

        step([[1, 2], [2, 5]])
        return layer.embeddings

    upstream = normal(rng, [2, 2], tf.float32)
    with pytest.warns(UserWarning, match="A dense gradient touches the whole table"):
        table = trained(read)
    assert_close(table.value, trained(lambda layer, ids: layer(ids)).numpy())
    assert_equal(table.numpy()[[0, 3, 4, 6, 7]], np.ones((5, 2)))


@pytest.mark.parametrize("make", [tso.optimizers.Ftrl, tso.optimizers.RowwiseAdagrad])
@pytest.mark.parametrize("options", [{}, {"clipnorm": 0.5}], ids=str)
@pytest.mark.parametrize("rows", [1, 3])
def test_slices_with_more_or_fewer_rows_than_indices_are_refused(make, options, rows):
    def step(values):
        optimizer.apply([tf.IndexedSlices(values, tf.constant([1, 0]))], [table])

    table, optimizer = keras.Variable(np.ones((4, 2), np.float32)), make(**options)
    with raises(ValueError, "`grad` must have shape (2, 2)"):
        step(tf.ones([rows, 2]))
    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.function(step, [tf.TensorSpec([None, 2])])(tf.ones([rows, 2]))
    assert_equal(table, np.ones((4, 2)))


@eager_and_graph
@pytest.mark.parametrize("sparse", [False, True])
def test_a_learning_rate_of_zero_skips_the_step(wrap, sparse):
    schedule = keras.optimizers.schedules.PiecewiseConstantDecay([0], [0.0, 0.1])
    optimizer, table = (
        tso.optimizers.Ftrl(schedule, beta=0.1),
        keras.Variable(np.ones((1, 1), np.float32)),
    )
    step = wrap(
        lambda: optimizer.apply(
            [slices([[1.0]], [0], table) if sparse else tf.ones([1, 1])], [table]
        )
    )
    step()
    assert [slot.numpy() for slot in (table, *optimizer.variables[1:])] == [1, np.float32(0.1), 0]
    step()
    assert 0 < table.numpy() < 1


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
@pytest.mark.parametrize("sparse", [False, True])
def test_every_float_type_steps_and_a_zero_denominator_gives_zero(dtype, sparse):
    table, grad = keras.Variable(np.ones((1, 2)), dtype=dtype), [[0.0, 2.0]]
    optimizer = tso.optimizers.Ftrl(0.25, initial_accumulator_value=0.0)
    optimizer.apply(
        [slices([[0.0, 1.0], [0.0, 1.0]], [0, 0], table) if sparse else tf.cast(grad, dtype)],
        [table],
    )
    assert_equal(table, [[0, 0.75]])


def test_trains_stock_embeddings_and_plain_variables():
    layer, plain = keras.layers.Embedding(5, 2, "ones"), tf.Variable(tf.ones([5, 2]))
    with tf.GradientTape() as tape:
        loss = layer(np.array([1, 1])) + tf.gather(plain, [1, 1])
    variables = [layer.embeddings, plain]
    tso.optimizers.Ftrl(0.1).apply(tape.gradient(loss, variables), variables)
    assert_equal(layer.embeddings, plain.numpy())
    assert np.all(plain.numpy() == 1, axis=1).tolist() == [True, False, True, True, True]


def test_the_config_is_that_of_keras_and_our_own_arguments():
    options = SETTINGS | {"name": "ftrl", "clipnorm": 2.0}
    config = tso.optimizers.Ftrl(**options).get_config()
    own = {"warm_start": True, "seed": None, "format_version": 3}
    assert config == keras.optimizers.Ftrl(**options).get_config() | own
    assert tso.optimizers.Ftrl.from_config(config).get_config() == config
