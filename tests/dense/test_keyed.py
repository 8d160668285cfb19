"""`ConcatDense` on a collection's vectors multiplies each distinct one once, to the same effect."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_close, forms, invalid, normal, to_numpy
from tf_sparse_ops import Feature, Table
from tf_sparse_ops._src import fast_paths
from tf_sparse_ops._src.dense.native.keyed import Key, keyed_affine

pytestmark = [pytest.mark.op, pytest.mark.native("the other forms are TensorFlow's own product")]

ROWS, UNITS, RATE = 50, 70, 0.5
FEATURES = {
    "user": "users",
    "bag": Feature("items", "mean", padding_id=0),
    "item": Feature("items", "sqrtn", padding_id=0),
    "narrow": "narrow",
    "best": Feature("users", "max"),
    "pair": Feature("narrow", "single"),
    "column": Feature("items", "single"),
    "weighted": "users",
    "wide": "wide",
}
LENGTHS = {"bag": [3], "pair": [2], "column": [1]}


def with_two_derivatives(function, inputs, upstream):
    with tf.GradientTape() as outer:
        outer.watch([inputs, upstream[0]])
        with tf.GradientTape() as inner:
            inner.watch(inputs)
            out = function(*inputs)
        grads = inner.gradient(out, inputs, upstream[0])
    return [out, *grads, *outer.gradient(grads, [*inputs[:3], upstream[0]], upstream[1:])]


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize(("rows", "units"), [(0, 3), (1, 64), (77, 163), (4500, 5)])
def test_the_op_has_the_values_and_two_derivatives_of_stock_ops(rng, rows, units, relu):
    ids = [tf.constant(rng.integers(n, size=rows), t) for n, t in ((3, tf.int32), (3000, tf.int64))]
    vectors = tf.concat([tf.gather(normal(rng, [3000, 9], tf.float32), i) for i in ids], axis=1)
    shapes = [rows, 18], [rows, 13], [31, units], [units]
    inputs = [vectors, *(normal(rng, shape, tf.float32) for shape in shapes[1:])]
    upstream = [normal(rng, shape, tf.float32) for shape in ([rows, units], *shapes)]

    def ours(vectors, numbers, kernel, bias):
        keys = [Key(ids[0], 13, 9), Key(ids[1], 22, 9)]
        return keyed_affine([numbers, vectors], keys, kernel, bias, relu)

    def stock(vectors, numbers, kernel, bias):
        total = tf.concat([numbers, vectors], axis=1) @ kernel + bias
        return tf.nn.relu(total) if relu else total

    exact = ([tf.cast(each, tf.float64) for each in part] for part in (inputs, upstream))
    expected = with_two_derivatives(stock, *exact)
    for actual, wanted in zip(with_two_derivatives(ours, inputs, upstream), expected, strict=True):
        assert_close(actual, wanted)


class Step:
    """Eagerly it has no keys to find, so that is the plain product and the plain step."""

    def __init__(self, ids="index", concat=True, also_read=False, frozen=False, **table):
        keras.utils.set_random_seed(0)
        dims = {"users": 8, "items": 17, "narrow": 2, "wide": 64}
        tables = {
            name: Table(ROWS, dim, ids=ids, trainable=not (frozen and name == "users"), **table)
            for name, dim in dims.items()
        }
        kept = [name for name in FEATURES if concat or name not in ("pair", "column")]
        self.embed = tso.layers.EmbeddingCollection(tables, {n: FEATURES[n] for n in kept}, concat)
        self.dense = tso.layers.ConcatDense(UNITS, "relu", bias_initializer="random_normal")
        # Its steps are in proportion to the gradient, so they show an error in that as it is.
        self.optimizer = tso.optimizers.Adagrad(RATE, initial_accumulator_value=1e4)
        self.also_read = also_read

    def weights(self):
        return [*self.embed.trainable_weights, *self.dense.trainable_weights]

    def __call__(self, ids, weights, numbers, upstream):
        with tf.GradientTape() as tape:
            vectors = self.embed(ids, {"weighted": weights}, training=True)
            parts = [*vectors.values()] if isinstance(vectors, dict) else [vectors]
            out = self.dense([numbers, *parts])
            loss = tf.reduce_sum(out * upstream)
            loss += tf.reduce_sum(parts[0] ** 2) if self.also_read else 0
        of_vectors, grads = tape.gradient(loss, [parts, self.weights()])
        self.optimizer.apply(grads, self.weights())
        return [out, *of_vectors]


def batch(rng, size=300):
    ids = {name: rng.zipf(1.3, [size, *LENGTHS.get(name, [])]) % ROWS for name in FEATURES}
    floats = (normal(rng, shape, tf.float32) for shape in ([size], [size, 5], [size, UNITS]))
    return tf.nest.map_structure(tf.constant, ids), *floats


def makers_of_stepped_ids(graph):
    (step,) = (op for op in graph.get_operations() if op.type == "Tso>StepFeatures")
    return [each.op.type for each in step.inputs].count("Tso>KeyedAffineGrad") // 2


@pytest.mark.parametrize(
    ("options", "summed"),
    [
        ({}, 4),
        ({"ids": "hash"}, 4),
        ({"ids": "dynamic"}, 4),
        ({"num_shards": 3}, 4),
        ({"frozen": True}, 4),
        ({"concat": False}, 3),
        ({"also_read": True}, 0),
        ({"concat": False, "also_read": True}, 2),
    ],
)
def test_a_traced_step_does_what_an_eager_one_does(rng, device, options, summed):
    batches, results = [batch(rng) for _ in range(3)], []
    for is_traced in False, True:
        step = Step(**options)
        step(*batches[0])
        before = [weight.numpy() for weight in step.weights()]
        run = tf.function(step, autograph=False) if is_traced else step
        outputs = [each for given in batches[1:] for each in run(*given)]
        moves = [w.numpy()[: len(old)] - old for w, old in zip(step.weights(), before, strict=True)]
        results.append([*outputs, *moves])
    for wanted, actual in zip(*results, strict=True):
        assert_close(tf.convert_to_tensor(actual), to_numpy(wanted))
    if device == "CPU":
        graph = run.get_concrete_function(*batches[0]).graph
        assert "Tso>KeyedAffine" in forms.op_types(graph)
        assert makers_of_stepped_ids(graph) == summed


def test_a_bad_id_is_named_and_changes_no_weight(rng):
    step, (ids, *rest) = Step(), batch(rng, 4)
    step(ids, *rest)
    before = [weight.numpy() for weight in step.weights()]
    with invalid(f"[2]` = {ROWS} is not in [0, {ROWS})"):
        tf.function(step, autograph=False)(ids | {"wide": tf.constant([1, 1, ROWS, 1])}, *rest)
    for weight, old in zip(step.weights(), before, strict=True):
        np.testing.assert_array_equal(weight.numpy(), old)


def ops_of(between=lambda vectors: vectors, numbers=1, units=4):
    embed = tso.layers.EmbeddingCollection({"a": Table(9, 16), "b": Table(9, 16)}, concat=True)
    dense = tso.layers.ConcatDense(units)
    call = tf.function(lambda ids: dense([between(embed(ids)), tf.ones([3, numbers])]))
    return set(forms.op_types(call.get_concrete_function(tf.zeros([3, 2], tf.int64)).graph))


def test_it_is_only_for_vectors_as_they_were_looked_up_that_make_half_the_input(device):
    assert ("Tso>KeyedAffine" in ops_of(numbers=32, units=8192)) == (device == "CPU")
    assert "Tso>KeyedAffine" not in ops_of(numbers=33)
    assert "Tso>KeyedAffine" not in ops_of(lambda vectors: tf.nn.dropout(vectors, 0.5))
    fast_paths.turn_off(["distinct_products"])
    try:
        assert "Tso>KeyedAffine" not in ops_of()
    finally:
        fast_paths.turn_off([])
