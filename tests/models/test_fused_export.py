"""The bags of an export without kernels give the kernels' results and errors, in few ops."""

import itertools
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_close, forms, int_input, normal, to_numpy
from tf_sparse_ops import layers
from tf_sparse_ops._src import target

ROWS = 6


def fused(function, *inputs):
    """`function` as an export traces it, with no size known."""

    def spec(value):
        if isinstance(value, tf.RaggedTensor):
            return tf.RaggedTensorSpec([None, None], value.dtype, 1, value.row_splits.dtype)
        return tf.TensorSpec([None] * value.shape.rank, value.dtype)

    def call(*inputs):
        with target.fused():
            return function(*inputs)

    return tf.function(call, tf.nest.map_structure(spec, inputs), autograph=False)


def assert_fails_with(pattern, function, *inputs):
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"(?s){pattern}"):
        function(*inputs)


def ids_of(rng, layout, padding):
    def draw(*shape):
        ids = rng.integers(ROWS, size=shape)
        return ids if padding is None else np.where(rng.random(shape) < 0.4, padding, ids)

    if layout == "ragged":
        return tf.RaggedTensor.from_row_lengths(draw(16), [0, 3, 0, 12, 1, 0])
    return tf.constant(draw(*{"list": [6], "dense": [6, 2], "deep": [3, 2, 11]}[layout]))


def random_like(rng, values, dtype):
    def draw(flat):
        return tf.constant(rng.uniform(0.5, 2, flat.shape), dtype)

    return tf.ragged.map_flat_values(draw, values)


def flat(values):
    return getattr(values, "flat_values", values)


@pytest.mark.parametrize(
    ("layout", "padding"),
    [
        ("list", -1),
        ("dense", None),
        ("dense", 0),
        ("deep", None),
        ("deep", -(2**63)),
        ("ragged", None),
        ("ragged", ROWS),
    ],
)
def test_bags_and_their_gradients_are_the_kernels(rng, layout, padding):
    def bags(ids, weights):
        outputs = []
        for combiner, given in itertools.product(
            ("sum", "mean", "sqrtn", "single"), (None, weights)
        ):
            options = {"combiner": combiner, "per_id_weights": given, "padding_id": padding}
            outputs.append(flat(tso.embedding_bag(table, ids, **options)))
        return outputs

    def with_gradients(function):
        with tf.GradientTape() as tape:
            tape.watch(flat(weights))
            outputs = function(ids, weights)
        random = np.random.default_rng(0)
        upstream = [normal(random, each.shape) for each in outputs]
        return *outputs, *tape.gradient(outputs, [table, flat(weights)], upstream)

    table, ids = tf.Variable(normal(rng, [ROWS, 3])), ids_of(rng, layout, padding)
    weights = random_like(rng, ids, tf.float64)
    results = with_gradients(served := fused(bags, ids, weights))
    assert isinstance(results[-2], tf.IndexedSlices)
    for actual, expected in zip(results, with_gradients(bags), strict=True):
        assert_close(tf.convert_to_tensor(actual), to_numpy(expected))
    for part in np.s_[:0], np.s_[..., :0]:
        empty = ids[part], weights[part]
        for actual, expected in zip(served(*empty), bags(*empty), strict=True):
            assert_close(actual, to_numpy(expected))


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
def test_half_types_are_summed_in_float32(dtype):
    def bags(ids):
        full = tso.embedding_bag(table, tf.ensure_shape(ids[:, :-1], [None, 4096]), combiner="mean")
        return tso.embedding_bag(table, ids, padding_id=1), full

    table, ids = tf.constant([[1.0], [np.nan]], dtype), tf.constant([[0] * 4096 + [1]])
    total, mean = fused(bags, ids)(ids)
    assert total.dtype == mean.dtype == dtype
    assert_close(total, [[4096]])
    assert_close(mean, [[1]])


def collection(concat):
    tables = {
        "plain": tso.Table(ROWS, 3),
        "skips": tso.Table(ROWS - 2, 2, unknown="skip"),
        "hashed": tso.Table(5, 2, ids="hash"),
        "shards": tso.Table(ROWS, 2, num_shards=2),
    }
    features = {f"{name}_mean": tso.Feature(name, "mean", input="ids") for name in tables}
    features |= {
        "padded": tso.Feature("plain", "sqrtn", padding_id=2, input="ids"),
        "hashed_padded": tso.Feature("hashed", "sum", padding_id=2, input="ids"),
        "weighted": tso.Feature("plain", "mean", padding_id=1, input="ids"),
        "max": tso.Feature("plain", "max", input="ids"),
        "last": tso.Feature("plain", "single", max_length=2, input="ids"),
    }
    if not concat:
        features["each"] = tso.Feature("plain", "single", padding_id=2, input="ids")
    return layers.EmbeddingCollection(tables, features, concat)


@pytest.mark.parametrize(
    ("layout", "concat"), [("list", True), ("dense", False), ("ragged", True), ("ragged", False)]
)
def test_a_collection_gives_the_kernels_vectors_and_masks(rng, layout, concat):
    def embed(ids, weights):
        outputs = tf.nest.flatten(layer({"ids": ids}, {"weighted": weights}))
        masks = [getattr(each, "_keras_mask", None) for each in outputs]
        return [*map(flat, outputs), *(tf.cast(m, tf.float32) for m in masks if m is not None)]

    layer, ids = collection(concat), ids_of(rng, layout, None)
    inputs = ids, random_like(rng, ids, tf.float32)
    expected = embed(*inputs)
    for actual, wanted in zip(fused(embed, *inputs)(*inputs), expected, strict=True):
        assert_close(actual, to_numpy(wanted))


@pytest.mark.parametrize("padding", [None, -1, 99])
def test_a_bad_id_or_offset_is_named(padding):
    def bags(ids, offsets):
        return tso.embedding_bag(tf.ones([ROWS, 2]), ids, offsets, padding_id=padding)

    served = fused(bags, tf.constant([0]), tf.constant([0]))
    for ids, offsets, message in [
        ([0, 6, 7], [0], r"\[1\] == 6 out of range \[0, 6\)"),
        ([0, 1, -2], [0], r"\[2\] == -2 out of range \[0, 6\)"),
        ([0, 1], [1], "splits must be 0"),
        ([0, 1], [0, -1], "splits should be non decreasing"),
        ([0, 1], [0, 2, 1], "splits should be non decreasing"),
        ([0, 1], [0, 3], "splits should be non decreasing"),
        ([0, 1], [], "splits must be 0"),
    ]:
        assert_fails_with(message, served, ids, tf.constant(offsets, tf.int32))


def test_a_collection_names_the_feature_that_is_bad():
    def embed(user, values, splits):
        tags = tf.RaggedTensor.from_row_splits(values, splits, validate=False)
        return layer({"user": user, "tags": tags})

    layer = layers.EmbeddingCollection(
        {"user": tso.Table(3, 2), "tags": tso.Table(4, 2)}, concat=True
    )
    layer.build()
    served = fused(embed, *[tf.constant([0])] * 3)
    for *inputs, message in [
        ([0, 3], [1], [0, 1, 1], r"= 3 is not in \[0, 3\).*feature_user"),
        ([0], [1, -1], [0, 2], r"== -1 out of range \[0, 4\).*feature_tags"),
        ([0], [1, 1], [0, 1], "Final value of ragged splits.*feature_tags"),
        ([0], [1, 1], [0, 3], "Final value of ragged splits.*feature_tags"),
        ([0], [1, 1], [1, 2], "splits must be 0.*feature_tags"),
        ([0], [1, 1], [], "splits may not be empty.*feature_tags"),
        ([0, 0], [1], [0, 9, 1], "splits should be non decreasing.*feature_tags"),
        ([0, 0], [1], [0, 1], r"must be equal: shape\[0\] = \[2,2\] vs. shape\[1\] = \[1,2\]"),
    ]:
        assert_fails_with(message, served, *inputs)


@pytest.mark.parametrize("bad", [-2, ROWS, 2**32, -(2**63)])
def test_every_kind_of_bag_refuses_an_id_that_is_no_row(bad):
    """No assertion of ours is in the graph, so this is what holds TensorFlow's ops to it."""
    table = tf.ones([ROWS, 2])
    bags = [
        partial(tso.embedding_bag, table),
        partial(tso.embedding_bag, tf.cast(table, tf.float16)),
        partial(tso.quantized_embedding_bag, tso.quantize_table(table)),
    ]
    dense = tf.constant([[1, bad]], tf.int64)
    for bag, ids, combiner, padding, weighted in itertools.product(
        bags, (dense, tf.RaggedTensor.from_tensor(dense)), ("mean", "single"), (None, -1), (0, 1)
    ):
        weights = tf.ones_like(ids, tf.float32) if weighted else None
        call = partial(bag, combiner=combiner, padding_id=padding, per_id_weights=weights)
        assert_fails_with(rf"{bad} (is not in|out of range) \[0, 6\)", fused(call, ids), ids)


def test_a_bag_in_a_branch_makes_its_own_checks():
    def bags(ids):
        return tf.cond(
            ids[0, 0] > 0, lambda: tso.embedding_bag(table, ids), lambda: tf.ones([1, 1])
        )

    table = tf.Variable([[1.0], [2.0]])
    served = fused(bags, tf.constant([[0]]))
    assert_close(served([[1, 0]]), [[3]])
    assert_close(served([[0, 9]]), [[1]])
    assert_fails_with(r"`ids.*is not in.*\[9\]", served, [[1, 9]])


@pytest.mark.parametrize("combiner", ["sum", "single"])
def test_under_xla_an_export_skips_a_bad_id(tmp_path, combiner):
    bag = layers.EmbeddingBag(2, 1, combiner, weights=[[1.0], [2.0]])
    model, ids = keras.Sequential([int_input(2, name="ids"), bag]), tf.constant([[1, 7]], tf.int64)
    expected = [[2]] if combiner == "sum" else [[[2], [0]]]
    tso.export(model, tmp_path / "new", kernels=False)
    tso.export_portable(model, tmp_path / "old")
    new, old = (tf.saved_model.load(tmp_path / name) for name in ("new", "old"))

    def by_signature(loaded):
        return lambda ids: loaded.signatures["serving_default"](ids=ids)["output_0"]

    for function in new.serve, old.serve, by_signature(new), by_signature(old):
        assert_close(tf.function(function, jit_compile=True)(ids), expected)
    for function in new.serve, by_signature(new), by_signature(old):
        assert_fails_with(r"= 7 is not in \[0, 2\)", function, ids)

    for function in new.serve, by_signature(new):
        with tf.GradientTape() as tape:
            out = function(tf.constant([[1, 1]], tf.int64))
        grad = tape.gradient(out, new.variables[0])
        assert isinstance(grad, tf.IndexedSlices)
        assert_close(tf.convert_to_tensor(grad), [[0], [2]])


def test_xla_compiles_the_signature_of_a_model_with_segment_ops(tmp_path):
    bag = layers.EmbeddingBag(3, 1, "mean", padding_id=0, weights=[[9.0], [1.0], [2.0]])
    tso.export(keras.Sequential([int_input(3, name="ids"), bag]), tmp_path, kernels=False)
    loaded = tf.saved_model.load(tmp_path)
    compiled = tf.function(loaded.signatures["serving_default"], jit_compile=True)
    assert_close(compiled(ids=tf.constant([[1, 0, 2]], tf.int64))["output_0"], [[1.5]])


def test_no_op_makes_later_reads_copy_a_table():
    """After a `ResourceGather`, each `ReadVariableOp` of that variable copies all of it."""
    (layer := collection(concat=True)).build()
    served = fused(lambda ids: layer({"ids": ids}), tf.constant([[0]]))
    ops = forms.op_types(served.get_concrete_function().graph)
    assert "SparseSegmentMeanWithNumSegments" in ops
    assert "ResourceGather" not in ops


def test_packed_tables_give_the_kernels_vectors_and_errors():
    def embed(ids):
        return layer({"items": ids}), bag(ids)

    feature = tso.Feature("items", "mean", padding_id=0)
    layer = layers.EmbeddingCollection({"items": tso.Table(ROWS, 4)}, {"items": feature}, True)
    bag, ids = layers.EmbeddingBag(9, 4), tf.constant([[1, 0], [5, 2], [0, 0]])
    embed(ids)
    layer.quantize("int8"), bag.quantize("int4")
    served = fused(embed, ids)
    for actual, expected in zip(served(ids), embed(ids), strict=True):
        assert_close(actual, to_numpy(expected))
    assert_fails_with(r"= 7 is not in \[0, 6\).*feature_items", served, [[1, 7]])
