"""A collection's values and gradients, against loops."""

import contextlib
import dataclasses
import hashlib
import itertools

import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import (
    assert_close,
    assert_equal,
    every_float,
    invalid,
    normal,
    raises,
    taped,
    to_numpy,
)
from tests.tables import features_reference as reference
from tf_sparse_ops import Feature, Table
from tf_sparse_ops.layers import EmbeddingCollection

TABLES = {
    "narrow": Table(9, 3, initializer="glorot_normal"),
    "wide": Table(11, 40, num_shards=3, initializer="glorot_normal"),
    "hashed": Table(7, 16, ids="hash", initializer="glorot_normal"),
    "lenient": Table(4, 1, unknown="skip", initializer="glorot_normal"),
}
FEATURES = {
    "list": Feature("wide"),
    "dense_mean": Feature("wide", "mean", padding_id=0),
    "ragged_sqrtn": Feature("narrow", "sqrtn", padding_id=2),
    "sparse_mean": Feature("lenient", "mean"),
    "ragged_max": Feature("wide", "max", padding_id=1),
    "dense_max": Feature("lenient", "max"),
    "ragged_last": Feature("hashed", "single", padding_id=3, max_length=2),
    "dense_last": Feature("lenient", "single", max_length=6),
    "ragged_placed": Feature("lenient", "single", padding_id=1, max_length=3),
    "ragged_closed_up": Feature("lenient", "single", max_length=3, keep_places=False),
    "dense_each": Feature("narrow", "single", padding_id=4),
}
PINNED = [882, 493, 551]
WEIGHTED = ["list", "dense_mean", "ragged_sqrtn", "sparse_mean", "ragged_last", "dense_each"]


def draw(rng, dtype=tf.float32):
    """The ids and weights of five examples as the layer takes them, and then flat."""
    inputs, weights, flat = {}, {}, {}
    for name in FEATURES:
        form = name.partition("_")[0]
        lengths = {"list": [1] * 5, "dense": [4] * 5}.get(form, [3, 0, 6, 1, 2])
        ids, factors = rng.integers(7, size=sum(lengths)), normal(rng, sum(lengths), dtype) + 3
        flat[name] = ids, np.cumsum([0, *lengths]), to_numpy(factors) if name in WEIGHTED else None
        for given, values in [(inputs, ids), (weights, factors)][: 1 + (name in WEIGHTED)]:
            bags = tf.RaggedTensor.from_row_lengths(values, lengths)
            forms = {"list": bags.values, "dense": bags.to_tensor(), "sparse": bags.to_sparse()}
            given[name] = forms.get(form, bags)
    return inputs, weights, flat


def looked_up(layer, feature, ids, splits, weights):
    table = TABLES[feature.table]
    seed = int.from_bytes(hashlib.blake2b(feature.table.encode(), digest_size=8).digest(), "little")
    mode = "index_or_skip" if table.unknown == "skip" else table.ids
    rows = [reference.row_of(id_, table.rows, mode, seed, feature.padding_id) for id_ in ids]
    bags = reference.bags_of(
        rows, splits, feature.combiner, feature.max_length, feature.keep_places is None
    )
    values = layer.get_table(feature.table).astype(np.float64)
    return reference.look_up(values, bags, weights, feature.combiner)


def check_against_loops(rng, in_form, dtype, concat):
    layer = EmbeddingCollection(TABLES, FEATURES, concat, dtype=dtype.name)
    inputs, weights, flat = draw(rng)
    expected = {name: looked_up(layer, FEATURES[name], *flat[name]) for name in FEATURES}
    upstream = {name: normal(rng, each.vectors.shape, dtype) for name, each in expected.items()}

    def run(inputs, weights):
        with tf.GradientTape() as tape:
            output = layer(inputs, per_id_weights=weights)
        grads = [tf.reshape(upstream[name], [5, -1]) for name in FEATURES]
        if concat:
            return output, {}, tape.gradient(output, layer.weights, tf.concat(grads, axis=1))
        masks = {name: getattr(each, "_keras_mask", None) for name, each in output.items()}
        outputs = [output[name] for name in FEATURES]
        grads = [tf.reshape(grad, each.shape) for grad, each in zip(grads, outputs, strict=True)]
        return output, masks, tape.gradient(outputs, layer.weights, grads)

    output, masks, grads = in_form(run)(inputs, weights)
    if concat:
        assert_close(output, np.hstack([each.vectors.reshape(5, -1) for each in expected.values()]))
    for name, mask in masks.items():
        assert_close(output[name], expected[name].vectors.reshape(output[name].shape))
        assert (mask is not None) == (len(output[name].shape) == 3)
        if mask is not None:
            assert_equal(mask, expected[name].mask.reshape(5, -1))
    assert all(isinstance(grad, tf.IndexedSlices) for grad in grads)
    for table, config in sorted(TABLES.items()):
        total = np.zeros((config.rows, config.dim))
        for name in (name for name, f in FEATURES.items() if f.table == table):
            found, how = expected[name], (flat[name][2], FEATURES[name].combiner)
            reference.add_gradient(
                total, found.bags, *how, found.max_indices, to_numpy(upstream[name])
            )
        own, grads = grads[: config.num_shards], grads[config.num_shards :]
        assert_close(tf.concat([tf.convert_to_tensor(grad) for grad in own], axis=0), total)


@pytest.mark.parametrize("concat", [False, True])
def test_every_kind_of_feature_at_once_matches_loops(rng, in_form, concat):
    check_against_loops(rng, in_form, tf.float32, concat)


@every_float
def test_each_type_sums_wide_and_rounds_once(rng, dtype):
    check_against_loops(rng, lambda function: function, dtype, concat=dtype.size == 2)


@pytest.mark.parametrize("concat", [False, True])
def test_tables_of_other_types_and_devices_join_the_rest(rng, concat):
    inputs, weights, _ = draw(rng)
    plain = EmbeddingCollection(TABLES, FEATURES, concat)
    types = dict(zip(TABLES, ["bfloat16", "float32", "float64", "float16"], strict=True))
    tables = {name: dataclasses.replace(TABLES[name], dtype=types[name]) for name in TABLES}
    devices = itertools.cycle(["CPU:0", "CPU:1"])

    def in_turn(make, **options):
        with tf.device(next(devices)):
            return make(**options)

    with tf.variable_creator_scope(in_turn):
        (mixed := EmbeddingCollection(tables, FEATURES, concat)).build()
    assert len({weight.value.device for weight in mixed.weights}) == 2
    for name in TABLES:
        plain.set_table(name, values := rng.integers(-8, 8, size=plain.get_table(name).shape))
        mixed.set_table(name, values)
    weights = {name: each for name, each in weights.items() if name in ("list", "dense_mean")}
    actual, expected = (tf.function(layer)(inputs, weights) for layer in (mixed, plain))
    for pair in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        assert_close(pair[0], to_numpy(pair[1]))


@pytest.mark.parametrize("concat", [False, True])
def test_weights_have_gradients_and_there_are_second_derivatives(rng, concat):
    layer = EmbeddingCollection(TABLES, FEATURES, concat, dtype="float64")
    layer.build()
    inputs, weights, _ = draw(rng, tf.float64)
    factors = [tf.Variable(getattr(each, "values", each)) for each in weights.values()]
    variables = [*factors, *(each.value for each in layer.weights)]
    directions = [normal(rng, each.shape) for each in variables]

    def loss():
        given = {
            name: like.with_values(own + 0) if hasattr(like, "values") else own + 0
            for (name, like), own in zip(weights.items(), factors, strict=True)
        }
        outputs = tf.nest.flatten(layer(inputs, per_id_weights=given))
        return sum(tf.reduce_sum(tf.sin(3 * each + 1)) for each in outputs)

    def slope(function):
        pairs = zip(taped(lambda *_: function(), variables)[1], directions, strict=True)
        return sum(tf.reduce_sum(tf.convert_to_tensor(grad) * along) for grad, along in pairs)

    def moved(function, step):
        for variable, along in zip(variables, directions, strict=True):
            variable.assign_add(step * along)
        return function()

    for function in loss, lambda: slope(loss):
        exact = slope(function)
        difference = moved(function, 1e-6) - moved(function, -2e-6)
        np.testing.assert_allclose(exact, difference / 2e-6, rtol=1e-6)
        moved(lambda: None, 1e-6)


def test_a_bag_of_many_chunks_beside_a_wider_table(rng):
    layer = EmbeddingCollection(TABLES, {"long": Feature("narrow", "mean"), "short": "wide"})
    ids = rng.integers(2, size=(2, 8192))
    layer.build()
    with tf.GradientTape() as tape:
        output = layer({"long": ids, "short": ids[:1, :3]})
    assert_close(output["long"], layer.get_table("narrow").astype(float)[ids].mean(axis=1))
    grad = tape.gradient(output, layer.weights)[2]
    assert_equal(grad.values[:, 0], np.bincount(ids.flat) / 8192)


@pytest.mark.parametrize("longest", [1024, 1025])
@pytest.mark.parametrize("id_type", [tf.int32, tf.int64])
@pytest.mark.parametrize("mode", [None, "int8", "int4"])
def test_thousands_of_ids_in_bags_of_uneven_length(rng, mode, id_type, longest):
    features = {
        f"{table} {combiner}": Feature(table, combiner, padding_id=padding_id)
        for table in TABLES
        for combiner, padding_id in [("sum", None), ("mean", 1), ("sqrtn", None)]
    }
    (layer := EmbeddingCollection(TABLES, features)).build()
    for name in TABLES:  # Sums of these are exact, and so are their codes.
        values = rng.integers(16, size=layer.get_table(name).shape)
        values[:, 0], values[:, -1] = 0, 15 * (17 if mode == "int8" else 1)
        layer.set_table(name, values)
    if mode:
        layer.quantize(mode)
    lengths = rng.permutation([longest, 1000, 30, *rng.integers(40, size=300), *[0] * 50])
    bags = tf.RaggedTensor.from_row_lengths(rng.integers(9, size=sum(lengths)), lengths)
    given = tf.cast(bags, id_type).with_row_splits_dtype(id_type)
    output = layer(dict.fromkeys(features, given))
    for name, feature in features.items():
        expected = looked_up(layer, feature, bags.values.numpy(), bags.row_splits.numpy(), None)
        assert_close(output[name], expected.vectors)


def test_unpooled_ragged_and_sparse_ids_keep_their_form(in_form):
    layer = EmbeddingCollection({"t": Table(3, 1)}, {"f": Feature("t", "single", padding_id=0)})
    layer.set_table("t", [[5], [6], [7]])
    bags = tf.ragged.constant([[1, 0], [], [2]])

    @in_form
    def run(ragged, sparse):
        dense = layer({"f": sparse})["f"]
        return layer({"f": ragged})["f"], dense, dense._keras_mask

    ragged, dense, mask = run(bags, bags.to_sparse())
    assert ragged.to_list() == [[[6], [0]], [], [[7]]]
    assert_equal(dense[..., 0], [[6, 0], [0, 0], [7, 0]])
    assert_equal(mask, [[1, 0], [0, 0], [1, 0]])


@pytest.mark.parametrize("concat", [False, True])
def test_an_empty_batch_has_the_right_shapes_both_ways(rng, in_form, concat):
    layer, (inputs, *_) = EmbeddingCollection(TABLES, FEATURES, concat), draw(rng)
    full = tf.nest.flatten(layer(inputs))
    inputs["sparse_mean"] = inputs["ragged_max"]
    variables, empty = [each.value for each in layer.weights], {n: x[:0] for n, x in inputs.items()}
    output, grads = in_form(lambda: taped(lambda *_: layer(empty), variables))()
    assert [each.shape for each in tf.nest.flatten(output)] == [(0, *x.shape[1:]) for x in full]
    assert not any(to_numpy(grad).any() for grad in grads)


def test_hashed_rows_depend_on_the_name_and_size_alone():
    def rows(name, ids, **others):
        layer = EmbeddingCollection({**others, name: Table(1000, 1, ids="hash")}, {"f": name})
        layer.set_table(name, np.arange(1000)[:, None])
        return layer({"f": tf.constant(ids)})["f"].numpy()[:, 0].tolist()

    assert rows("user", [0, -1, 2**40]) == rows("user", [0, -1, 2**40], a=Table(5, 2)) == PINNED
    assert rows("item", [0, -1, 2**40]) != PINNED
    assert rows("user", ["ann"]) == rows("user", tf.strings.to_hash_bucket_fast(["ann"], 2**63 - 1))


def splits(*values):
    return tf.RaggedTensor.from_row_splits([1, 2, 3], values, validate=False)


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"item": [1, 9]}, "`ids[1]` = 9 is not in [0, 5), in feature 'item'"),
        ({"item": [[1, 2], [-1, 7]]}, "`ids[1, 0]` = -1 is not in [0, 5), in feature 'item'"),
        ({"item": [1, 2**32 + 1]}, "`ids[1]` = 4294967297 is not in [0, 5), in feature 'item'"),
        ({"item": [1, 2, 3]}, "feature 'item' has 3 examples and feature 'user' has 2"),
        (lambda: tf.ragged.constant([[], [1, 5]]), "`ids.values[1]` = 5 is not in [0, 5), in fe"),
        (lambda: splits(0, 4, 3), "`row_splits[1]` = 4 breaks the rule that splits rise from 0"),
        (lambda: splits(0, 1, 2), "`row_splits[2]` = 2 breaks the rule"),
        (
            lambda: tf.SparseTensor([[2, 0]], [1], [2, 1]),
            "= 2 is outside [2, 1], in feature 'item'",
        ),
    ],
)
def test_bad_ids_are_named_and_change_no_map(change, message, portable):
    tables = {"user": Table(5, 2, ids="dynamic", admit_after=2), "item": Table(5, 2)}
    (layer := EmbeddingCollection(tables, concat=True)).build()
    before = layer.get_weights()
    inputs = {
        "user": tf.constant([7, 7]),
        "item": change() if callable(change) else tf.constant(change["item"]),
    }
    with tso.portable() if portable else contextlib.nullcontext():
        with invalid(message):
            layer(inputs, training=True)
        with pytest.raises((tf.errors.InvalidArgumentError, ValueError)):
            tf.function(lambda inputs: layer(inputs, training=True), autograph=False)(inputs)
    np.testing.assert_equal(layer.get_weights(), before)


@pytest.mark.parametrize(
    ("inputs", "weights", "kind", "message"),
    [
        ({"t": [1.0]}, {}, TypeError, "`ids` must be integers, but is float32, in feature 't'. Fl"),
        ({"t": ["a"]}, {}, TypeError, "strings, in feature 't'. Table 't' takes row numbers"),
        ({"t": [[[1]]]}, {}, ValueError, "[B] or [B, L], but has shape (1, 1, 1), in feature 't'"),
        ({"u": [1]}, {}, ValueError, "`inputs` lacks ['t']. It has ['u']"),
        ({"t": [1]}, {"u": [1.0]}, ValueError, "`per_id_weights` has ['u']"),
        ({"t": [1]}, {"t": [1.0, 2.0]}, ValueError, "but has shape (2,), in feature 't'"),
    ],
)
def test_python_names_the_feature_too(inputs, weights, kind, message):
    inputs, weights = ({k: tf.constant(v) for k, v in each.items()} for each in (inputs, weights))
    with raises(kind, message):
        EmbeddingCollection({"t": Table(5, 2)})(inputs, per_id_weights=weights or None)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Table(0, 2), "`rows` = 0 is not in"),
        (lambda: Table(5, 2, ids="grow"), "'index', 'hash', 'dynamic'"),
        (lambda: Table(5, 2, admit_after=2), 'need `ids="dynamic"`'),
        (lambda: Table(5, 2, dtype="int8"), "`dtype` must be float16"),
        (lambda: Table(5, 2, num_shards=6), "`num_shards` = 6 is not in [1, 5]"),
        (lambda: Feature("t", "mean", max_length=3), '`max_length` needs combiner "single"'),
        (lambda: Feature(Table(5, 2)), "must be the name of a table"),
        (lambda: EmbeddingCollection({"t": Table(5, 2)}, {"f": "u"}), "reads the table 'u'"),
        (lambda: EmbeddingCollection({0: Table(5, 2)}), "for each string key"),
        (lambda: EmbeddingCollection([Table(5, 2)]), "`tables` must be a dict"),
    ],
)
def test_a_bad_description_is_refused(make, message):
    with raises((TypeError, ValueError), message):
        make()
