"""A collection in Keras models: calls, masks, files, exports and replicas."""

import collections
import contextlib
import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import (
    assert_close,
    assert_equal,
    int_input,
    raises,
    reloaded,
    to_numpy,
)
from tests.support.files import every_file
from tf_sparse_ops import Feature, Table, optimizers
from tf_sparse_ops.layers import EmbeddingCollection


def ops_of_a_step(count, ids):
    inputs = {
        f"f{i}": int_input(*[None][: i % 2], ragged=bool(i % 2), name=f"f{i}") for i in range(count)
    }
    tables = {name: Table(9, 1 + i % 3, ids=ids) for i, name in enumerate(inputs)}
    layer = EmbeddingCollection(tables, concat=True)
    model = keras.Model(inputs, keras.layers.Dense(1)(layer(inputs)))
    model.compile(optimizers.Split(optimizers.Adam(), keras.optimizers.Adam()), "mse")
    model.optimizer.build(model.trainable_weights)
    batch = {
        name: tf.ragged.constant([[1]], tf.int64) if x.ragged else tf.ones(1, tf.int64)
        for name, x in inputs.items()
    }
    graph = (
        tf.function(model.train_step, autograph=False)
        .get_concrete_function((batch, tf.ones(1)))
        .graph
    )
    return collections.Counter(op.type for op in graph.get_operations() if op.inputs)


@pytest.mark.parametrize("ids", ["index", "dynamic"])
def test_a_step_has_as_many_ops_with_40_features_as_with_4(ids):
    few, many = ops_of_a_step(4, ids), ops_of_a_step(40, ids)
    names = "CheckFeatures", "PlanIds", "GrowRows", "AdmitIds", "TakeFreshRows", "GrowSlots"
    mapping = (
        {f"Tso>{name}": 1 for name in names} | {"Tso>RenewRows": 2} if ids == "dynamic" else {}
    )
    ours = {op: count for op, count in many.items() if op.startswith("Tso>")}
    assert (
        ours
        == {"Tso>LookupFeatures": 1, "Tso>LookupFeaturesGrad": 1, "Tso>StepFeatures": 1} | mapping
    )
    # A gradient's `dense_shape` asks each table that may grow for its size, which reads no row.
    assert [each.pop("VariableShape", 0) for each in (few, many)] == (
        [4, 40] if mapping else [0, 0]
    )
    assert few == many


@pytest.mark.parametrize("name", ["Adam", "Adagrad", "RowwiseAdagrad", "Ftrl"])
def test_a_step_straight_from_the_lookups_has_the_bits_of_one_from_their_gradients(name, rng):
    ids = tf.RaggedTensor.from_row_lengths(rng.integers(-1, 9, size=3000), [2, 0, 2990, 8])
    weights = {"a": ids.with_values(rng.uniform(1, 2, 3000).astype(np.float32))}
    upstream = rng.normal(size=[4, 43]).astype(np.float32)

    def trained(compile_step):
        keras.utils.set_random_seed(0)
        tables = {"a": Table(9, 3, num_shards=2), "b": Table(9, 16), "c": Table(9, 8, num_shards=3)}
        combiners = {"a": "mean", "b": "max", "c": "sum"}
        features = {t: Feature(t, how, padding_id=-1, input="ids") for t, how in combiners.items()}
        layer = EmbeddingCollection(tables, features | {"again": features["b"]}, concat=True)
        layer.build()
        # With a shard left out, the others of its table must go the usual way.
        variables, optimizer = layer.weights[:-1], getattr(optimizers, name)(0.1)
        optimizer.build(variables)

        @compile_step
        def step():
            with tf.GradientTape() as tape:
                out = layer({"ids": ids}, weights)
            grads = tape.gradient(out, variables, upstream)
            optimizer.apply(grads, variables)
            return grads[0].values

        return step, [step(), step(), *layer.weights, *optimizer.variables]

    (step, fused), (_, plain) = trained(tf.function), trained(lambda step: step)
    types = [op.type for op in step.get_concrete_function().graph.get_operations()]
    assert (types.count("Tso>StepFeatures"), types.count("Tso>ApplyRows")) == (1, 1)
    for actual, expected in zip(fused, plain, strict=True):
        assert_equal(actual, to_numpy(expected))


def two_towers():
    tables = {
        "users/all": Table(30, 4, ids="dynamic", admit_after=2, shared_rows=2),
        "items": Table(20, 8, num_shards=2, dtype="bfloat16"),
        "tags": Table(10, 3, ids="hash", initializer=keras.initializers.RandomNormal()),
        "frozen": Table(20, 2, trainable=False),
    }
    features = {
        "user": "users/all",
        "seen": Feature("items", "single", padding_id=0, max_length=3),
        "tag": Feature("tags", "mean", padding_id=""),
        "item": "items",
        "genre": Feature("frozen", input="item"),
    }
    embed = EmbeddingCollection(tables, features, name="embed")
    inputs = {
        "user": keras.Input([], dtype="string", name="user"),
        "seen": int_input(None, ragged=True, name="seen"),
        "tag": keras.Input([2], dtype="string", name="tag"),
        "share": keras.Input([2], name="share"),
        "item": keras.Input([], dtype="int32", name="item"),
    }
    of_user = embed(
        {name: inputs[name] for name in ("user", "seen", "tag")}, {"tag": inputs["share"]}
    )
    of_item = embed({"item": inputs["item"]})
    assert set(of_item) == {"item", "genre"}
    history = keras.layers.GlobalAveragePooling1D()(of_user.pop("seen"))
    joined = keras.layers.Concatenate()([history, *of_user.values(), *of_item.values()])
    model = keras.Model(inputs, keras.layers.Dense(1, dtype="float32")(joined))
    model.compile(optimizers.Adam(0.05), "mse")
    return model


def batch_for_two_towers(rng, size=16):
    inputs = {
        "user": tf.constant([f"u{i}" for i in rng.integers(12, size=size)]),
        "seen": tf.ragged.constant(
            [rng.integers(1, 20, size=n) for n in rng.integers(1, 6, size)], tf.int64
        ),
        "tag": tf.constant(rng.choice(["", "a", "b"], (size, 2))),
        "share": tf.constant(rng.uniform(size=(size, 2)), tf.float32),
        "item": tf.constant(rng.integers(20, size=size), tf.int32),
    }
    return inputs, tf.cast(inputs["item"] % 2, tf.float32)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "policy", ["float32", pytest.param("mixed_float16", marks=pytest.mark.slow)]
)
def test_everything_together_fits_resumes_and_serves(rng, tmp_path, policy):
    keras.config.set_dtype_policy(policy)
    model, (inputs, labels) = two_towers(), batch_for_two_towers(rng)
    data, frozen = (
        tf.data.Dataset.from_tensors((inputs, labels)),
        model.get_layer("embed").get_table("frozen"),
    )
    losses = model.fit(data, epochs=25, shuffle=False, verbose=0).history["loss"]
    assert losses[-1] < 0.2 * losses[0]
    assert_equal(model.get_layer("embed").get_table("frozen"), frozen)

    loaded = reloaded(model, tmp_path)
    tso.export_portable(model, tmp_path / "served")
    served = tf.saved_model.load(tmp_path / "served")
    later, later_labels = batch_for_two_towers(rng)
    assert_close(served.serve(later), to_numpy(model(later)))
    for each in model, loaded:
        each.train_on_batch(later, later_labels)
        assert each.get_layer("embed").evict(2, each.optimizer) > 0
        each.train_on_batch(inputs, labels)
    np.testing.assert_equal(loaded.get_weights(), model.get_weights())


def test_the_output_is_in_the_compute_type_and_the_rest_stays_float32(half):
    layer = EmbeddingCollection({"t": Table(2, 1)}, {"t": Feature("t", "mean")})
    layer.set_table("t", [[10], [40]])
    with tf.GradientTape() as tape:
        output = layer({"t": tf.constant([[0, 1]])}, {"t": tf.constant([[7e4, 7e4]])})["t"]
    (grad,) = tape.gradient(output, layer.weights)
    assert (output.dtype, grad.dtype) == (half, "float32")
    assert_equal(output, [[25]])
    assert_equal(grad, [[0.5], [0.5]])


def test_a_mask_reaches_attention_in_a_functional_model_and_after_loading(rng, tmp_path):
    features = {"seen": Feature("t", "single", max_length=4), "item": Feature("t", "single")}
    layer = EmbeddingCollection({"t": Table(9, 2, ids="dynamic")}, features)
    layer.set_table("t", table := rng.normal(size=(3, 2)), ids=[10, 11, 12])
    inputs = {"seen": int_input(3, name="seen"), "item": int_input(1, name="item")}
    vectors = layer(inputs)
    model = keras.Model(inputs, keras.layers.Attention()([vectors["item"], vectors["seen"]]))
    model.save(tmp_path / "model.keras")
    seen = np.array([table[0], [0, 0], table[1]])
    scores = np.exp(seen @ table[2])
    for each in model, keras.saving.load_model(tmp_path / "model.keras"):
        output = each.predict(
            {"seen": np.array([[10, 99, 11]]), "item": np.array([[12]])}, verbose=0
        )
        assert_close(tf.constant(output[0, 0]), scores @ seen / scores.sum())


def test_concat_keeps_its_order_through_a_config_and_needs_every_feature():
    tables = {"z": Table(1, 1, initializer="ones"), "a": Table(1, 2, initializer="zeros")}
    layer = EmbeddingCollection(tables, {"10": "z", "2": "a", "1": "z"}, concat=True)
    saved = json.dumps(keras.saving.serialize_keras_object(layer), sort_keys=True)
    copy = keras.saving.deserialize_keras_object(json.loads(saved))
    assert (copy.tables, copy.features) == (layer.tables, layer.features)
    assert_equal(copy(dict.fromkeys(["1", "2", "10", "other"], tf.constant([0]))), [[1, 0, 0, 1]])
    assert copy.compute_output_shape(dict.fromkeys(["1", "2", "10"], (None, 3))) == (None, 4)
    with raises(ValueError, "`concat=True` needs every feature: `inputs` lacks ['10', '2']"):
        copy({"1": tf.constant([0])})


def test_tables_that_share_an_unseeded_initializer_differ():
    table = Table(5, 2, initializer=keras.initializers.RandomNormal())
    layer = EmbeddingCollection({"a": table, "b": table})
    assert np.all(layer.get_table("a") != layer.get_table("b"))


def with_tables(*names, concat=False, **options):
    layer = EmbeddingCollection({name: Table(4, 2, **options) for name in names}, concat=concat)
    inputs = {name: int_input(name=name) for name in names}
    return keras.Model(inputs, layer(inputs)), layer


def test_tables_are_loaded_by_name(tmp_path):
    (model, layer), path = with_tables("a", "b.c", ids="hash"), tmp_path / "m.weights.h5"
    model.save_weights(path)
    for load in [
        lambda other: other.load_weights(path),
        lambda other: tso.checkpoint(other).restore(tso.checkpoint(model).save(tmp_path / "c")),
        lambda other: tf.train.Checkpoint(other).restore(
            tf.train.Checkpoint(model).save(tmp_path / "p")
        ),
    ]:
        other, copy = with_tables("b.c", "a", ids="hash")
        load(other)
        for name in layer.tables:
            assert_equal(copy.get_table(name), layer.get_table(name))

    other, copy = with_tables("b.c", "new", ids="hash")
    with pytest.raises(ValueError, match=r"lacks the table 'new'.*has a table 'a'"):
        with_tables("b.c", "new", ids="hash")[0].load_weights(path)
    with pytest.warns(UserWarning, match="lacks the table 'new'"):
        other.load_weights(path, skip_mismatch=True)
    assert_equal(copy.get_table("b.c"), layer.get_table("b.c"))
    with pytest.raises(ValueError, match=r"""'a' has `ids="index"`, but not in the file"""):
        with_tables("a", "b.c")[0].load_weights(path)


@every_file
def test_loading_into_another_order_of_concatenation_is_refused(tmp_path, carry):
    (model, _), (other, _) = (with_tables(*names, concat=True) for names in ("ab", "ba"))
    with raises(ValueError, "joined as ['a', 'b'], but the layer joins them as ['b', 'a']"):
        carry(model, other, tmp_path)


def test_skip_mismatch_loads_the_tables_in_any_order(tmp_path):
    (model, layer), (other, copy) = (with_tables(*names, concat=True) for names in ("ab", "ba"))
    model.save_weights(tmp_path / "m.weights.h5")
    with pytest.warns(UserWarning, match="List `features` in the first order"):
        other.load_weights(tmp_path / "m.weights.h5", skip_mismatch=True)
    assert_equal(copy.get_table("a"), layer.get_table("a"))


@keras.saving.register_keras_serializable("tests")
class WithACollection(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        tables = {
            "user": Table(20, 3, ids="dynamic", admit_after=2),
            "item": Table(9, 2, ids="dynamic"),
        }
        self.embed = EmbeddingCollection(
            tables, {"user": "user", "item": Feature("item", padding_id=0)}, True
        )
        self.top = keras.layers.Dense(1)

    def call(self, inputs, training=None):
        return self.top(self.embed(inputs))


def test_replicas_give_the_rows_and_weights_of_one_device(rng, strategy, tmp_path):
    inputs = {"user": rng.integers(15, size=25) * 10**12, "item": rng.integers(9, size=(25, 2))}
    with strategy.scope():
        (mirrored := WithACollection()).build_from_config(
            {"input_shape": {"user": (1,), "item": (1, 2)}}
        )
        mirrored.compile(optimizers.Adagrad(0.1), "mse")
    (single := WithACollection())(inputs)
    single.compile(optimizers.Adagrad(0.1), "mse")
    single.set_weights(mirrored.get_weights())
    for model in single, mirrored:
        evict = tso.callbacks.Evict(1, 2)
        model.fit(
            {k: v[:24] for k, v in inputs.items()},
            np.arange(24) % 3,
            6,
            shuffle=False,
            callbacks=[evict],
            verbose=0,
        )
        assert evict.freed > 0
    for actual, expected in zip(mirrored.weights, single.weights, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6 * ("float" in actual.dtype))
    assert_equal(reloaded(mirrored, tmp_path)(inputs), mirrored(inputs))


@pytest.mark.slow
def test_a_model_compiled_by_xla_admits_and_trains_as_the_kernels_do(rng):
    inputs = {"user": rng.integers(15, size=24), "item": rng.integers(9, size=(24, 2))}
    models = [WithACollection(), WithACollection()]
    for model in models:
        model(inputs)
        model.set_weights(models[0].get_weights())
    for model, compiled in zip(models, (False, True), strict=True):
        with tso.portable() if compiled else contextlib.nullcontext():
            model.compile(optimizers.Adagrad(0.1), "mse", jit_compile=compiled)
            model.fit(inputs, np.arange(24) % 3, 6, shuffle=False, verbose=0)
        assert model.jit_compile == compiled
    assert_equal(models[1].embed.vocabulary("user"), models[0].embed.vocabulary("user"))
    assert_close(models[1](inputs), to_numpy(models[0](inputs)))


@pytest.mark.parametrize("bag", [(), (2,)])
def test_one_tensor_gives_each_feature_a_column(rng, tmp_path, bag):
    features = {"z": "t", "a": "u", "again": Feature("u", "mean", input="z"), "m": "t"}
    layer = EmbeddingCollection({"t": Table(9, 2), "u": Table(9, 3)}, features, concat=True)
    given = int_input(3, *bag)
    model, ids = keras.Model(given, layer(given)), rng.integers(9, size=(5, 3, *bag))
    expected = to_numpy(layer({"z": ids[:, 0], "a": ids[:, 1], "m": ids[:, 2]}))
    assert_equal(reloaded(model, tmp_path).predict(ids, verbose=0), expected)
    assert layer.compute_output_shape((None, 3, *bag)) == (None, 10)
    tso.export(model, tmp_path / "served", kernels=False)
    served = tf.saved_model.load(tmp_path / "served")
    assert_close(served.serve(ids), expected)
    with raises(ValueError, "with a column for each of ['z', 'a', 'm'], but has shape (5, 2"):
        layer(ids[:, :2])
