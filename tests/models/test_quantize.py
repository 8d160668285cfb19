"""Keras's `quantize`, on models with every table layer."""

import gc
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import HAS_NEWEST_KERAS, assert_close, assert_equal, int_input, raises, reloaded
from tests.tables import reference
from tf_sparse_ops import layers

pytestmark = pytest.mark.filterwarnings("ignore:`model.quantize\\(\\)`")
both_modes = pytest.mark.parametrize("mode", ["int8", "int4"])
IDS = np.random.default_rng(0).integers(40, size=[12, 3])
LABELS = np.linspace(0, 1, 12, dtype=np.float32)


def collection(**options):
    tables = {
        "plain": tso.Table(40, 7, num_shards=2),
        "hashed": tso.Table(11, 8, ids="hash", dtype="bfloat16"),
        "dynamic": tso.Table(30, 16, ids="dynamic", shared_rows=2),
        "largest": tso.Table(40, 3),
    }
    combiners = {"plain": "mean", "hashed": "single", "dynamic": "sum", "largest": "max"}
    features = {
        name: tso.Feature(name, combiner, padding_id=0, input="ids")
        for name, combiner in combiners.items()
    }
    return layers.EmbeddingCollection(tables, features, concat=True, **options)


LAYERS = {
    "plain": lambda: layers.EmbeddingBag(40, 8, "mean", padding_id=0),
    "shards": lambda: layers.EmbeddingBag(40, 5, "max", num_shards=3, dtype="float16"),
    "hashed": lambda: layers.HashedEmbeddingBag(1000, 10, "sqrtn", 3, num_shards=2),
    "fields": lambda: layers.HashedFields(333, 1, dtype="float64"),
    "collection": collection,
}


def embed(layer, ids):
    out = layer({"ids": ids} if isinstance(layer, layers.EmbeddingCollection) else ids)
    return keras.ops.cast(keras.ops.reshape(out, [-1, int(np.prod(out.shape[1:]))]), "float32")


def functional():
    ids = int_input(3)
    vectors = keras.ops.concatenate([embed(make(), ids) for make in LAYERS.values()], axis=1)
    return keras.Model(ids, keras.layers.Dense(1)(vectors))


@keras.saving.register_keras_serializable("tests")
class SubclassedRanker(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.tables = {name: make() for name, make in LAYERS.items()}

    def call(self, ids, training=None):
        return sum(keras.ops.sum(embed(each, ids), axis=1) for each in self.tables.values())


def trained(make):
    model = make()
    model.compile(tso.optimizers.Split(tso.optimizers.Adam(0.01), keras.optimizers.Adam()), "mse")
    model.train_on_batch(IDS, LABELS)
    return model


def rounded(table, bits, group=1):
    rows = np.asarray(table, np.float32)
    filled = rows[np.minimum(np.arange(len(rows) + -len(rows) % group), len(rows) - 1)]
    packed = reference.packed(filled.reshape(-1, group * rows.shape[1]), bits)
    values = reference.unpacked(packed, bits, group * rows.shape[1])[0]
    return values.reshape(filled.shape)[: len(rows)]


@both_modes
@pytest.mark.parametrize("kind", ["plain", "shards", "hashed", "fields"])
def test_a_layer_then_reads_its_rounded_table(kind, mode):
    layer = LAYERS[kind]()
    if (mode, layer.compute_dtype) == ("int8", "float16") and not HAS_NEWEST_KERAS:
        pytest.skip("an older Keras refuses int8 with float16")
    dtype = layer(IDS).dtype
    table = np.concatenate(layer.get_weights())
    group = 64 // table.shape[1] if kind in ("hashed", "fields") else 1
    twin = type(layer).from_config(layer.get_config() | {"dtype": "float64", "num_shards": 1})
    twin(IDS)
    twin.set_weights([rounded(table, int(mode[-1]), group)])

    layer.quantize(mode)
    assert [(w.dtype, w.trainable) for w in layer.weights] == [("uint8", False)]
    assert (layer.quantization_mode, layer(IDS).dtype) == (mode, dtype)
    with tso.portable():
        outputs = [layer(IDS)]
    for out in *outputs, layer(IDS):
        assert_close(tf.cast(out, tf.float32) if dtype == tf.float64 else out, twin(IDS))


@both_modes
def test_a_collection_then_reads_its_rounded_tables(mode, rng):
    layer, bits = collection(), int(mode[-1])
    inputs, weights = {"ids": IDS}, tf.constant(rng.uniform(1, 2, IDS.shape), tf.float32)
    layer(inputs, training=True)
    config = layer.get_config()
    config["tables"] = [table | {"dtype": None} for table in config["tables"]]
    twin = layers.EmbeddingCollection.from_config(config)
    twin.build()
    twin.set_weights(
        [rounded(w, bits) if w.dtype.kind not in "iu" else w for w in layer.get_weights()]
    )
    vocabulary = layer.vocabulary("dynamic")

    layer.quantize(mode)
    layer.trainable = False
    upstream = rng.normal(size=twin(inputs).shape).astype(np.float32)

    def results(layer):
        with tf.GradientTape() as tape:
            tape.watch(weights)
            out = layer(inputs, {"plain": weights, "dynamic": weights}, training=False)
        return out, tape.gradient(out, weights, upstream)

    with tso.portable():
        portable = results(layer)
    for actual, wanted in zip(results(layer) + portable, results(twin) * 2, strict=True):
        assert_close(actual, wanted)
    assert_close(tf.constant(layer.get_table("dynamic")), twin.get_table("dynamic"))
    layer.trainable = True
    layer({"ids": IDS % 7 + 33}, training=True)
    assert_equal(layer.vocabulary("dynamic"), vocabulary)
    layer.set_table("largest", [[0, 15, 255]] if bits == 8 else [[0, 1, 15]])
    assert layer.get_table("largest")[0, 2] == 2**bits - 1


@pytest.mark.parametrize(
    ("make", "mode"),
    [
        (functional, "int8"),
        (SubclassedRanker, "int4"),
        pytest.param(functional, "int4", marks=pytest.mark.slow),
        pytest.param(SubclassedRanker, "int8", marks=pytest.mark.slow),
    ],
)
@pytest.mark.filterwarnings("error:Skipping")
def test_a_trained_model_predicts_saves_loads_and_exports(make, mode, tmp_path):
    if mode == "int8" and not HAS_NEWEST_KERAS:
        pytest.skip("an older Keras refuses int8 with float16")
    model = trained(make)
    before = model.predict_on_batch(IDS)
    tables = [weakref.ref(w.value) for w in model.weights if w.name == "embeddings"]
    model.quantize(mode)
    gc.collect()
    assert all(table() is None for table in tables)
    after = model.predict_on_batch(IDS)
    assert 0 < np.abs(after - before).max() < (0.01 if mode == "int8" else 0.1)
    assert np.isfinite(model.test_on_batch(IDS, LABELS))

    loaded = reloaded(model, tmp_path)
    assert_equal(loaded.predict_on_batch(IDS), after)

    fresh = make()
    fresh(IDS)
    fresh.quantize(mode)
    model.save_weights(tmp_path / "model.weights.h5")
    for restore in (
        lambda: fresh.load_weights(tmp_path / "model.weights.h5"),
        lambda: tso.checkpoint(fresh).read(tso.checkpoint(model).write(tmp_path / "checkpoint")),
    ):
        fresh.set_weights([np.zeros_like(w) for w in fresh.get_weights()])
        restore()
        assert_equal(fresh(IDS), model(IDS))

    tso.export_portable(loaded, tmp_path / "served", [tf.TensorSpec([None, 3], tf.int64)])
    served = tf.saved_model.load(tmp_path / "served")
    np.testing.assert_allclose(served.serve(IDS), after, atol=1e-4)


@pytest.mark.parametrize("kind", ["plain", "collection"])
@pytest.mark.newest_keras("`quantize` takes no `filters`")
def test_training_is_refused_until_the_layer_is_frozen(kind):
    ids, layer = int_input(3), LAYERS[kind]()
    model = trained(lambda: keras.Model(ids, keras.layers.Dense(1)(embed(layer, ids))))
    model.quantize("int8", filters=layer.name)
    with raises(ValueError, "was packed as int8 for serving, so it cannot be trained"):
        model.train_on_batch(IDS, LABELS)
    layer.trainable, packed = False, layer.get_weights()
    model.compile(tso.optimizers.Adam(0.01), "mse")
    assert model.train_on_batch(IDS, LABELS) > model.train_on_batch(IDS, LABELS)
    np.testing.assert_equal(layer.get_weights(), packed)


@pytest.mark.parametrize(("mode", "ratio"), [("int8", 3.5), ("int4", 7)])
@pytest.mark.parametrize("cls", [layers.EmbeddingBag, layers.HashedEmbeddingBag])
@pytest.mark.newest_keras("`quantize` takes no `filters`")
def test_a_table_of_width_64_shrinks_in_its_file_too(cls, mode, ratio, tmp_path):
    rows = 40_000
    layer = cls(rows * (64 if cls is layers.HashedEmbeddingBag else 1), 64, num_shards=2)
    model = trained(lambda: keras.Sequential([int_input(3), layer, keras.layers.Dense(1)]))
    table = np.concatenate(layer.get_weights())
    model.quantize(mode, filters=layer.name)
    assert_equal(layer.embeddings, tso.quantize_table(table.reshape(rows, 64), int(mode[-1])))
    model.save(tmp_path / "model.keras")
    tf.train.Checkpoint(model=model).write(tmp_path / "checkpoint")
    for name in "model.keras", "checkpoint.data-00000-of-00001":
        assert (tmp_path / name).stat().st_size < table.nbytes / ratio + 20_000


def test_a_value_that_cannot_be_packed_is_named_and_nothing_changes():
    layer = collection()
    layer.set_table("plain", [[0] * 7] * 30 + [[0, 1e9, 0, 0, 0, 0, 0]])
    before = layer({"ids": IDS})
    with raises(ValueError, "table 'plain' cannot be packed: its value at [30, 1], 1e+09, is too"):
        layer.quantize("int4")
    assert layer.quantization_mode is None
    assert_equal(layer({"ids": IDS}), before)


def test_weights_of_one_kind_never_pass_for_another(tmp_path):
    def model(mode=None):  # A row has eight bytes as int4, and eight floats.
        built = keras.Sequential([int_input(3), LAYERS["plain"]()])
        if mode:
            built.quantize(mode)
        return built

    path = tmp_path / "model.weights.h5"
    model().save_weights(path)
    with raises(ValueError, "hold int4, but the file holds floats"):
        model("int4").load_weights(path)
    (saved := model("int4")).save_weights(path)
    (fresh := model()).load_weights(path)
    assert_equal(fresh(IDS), saved(IDS))
    (used := model()).predict_on_batch(IDS)
    with raises(ValueError, "hold floats, but the file holds int4"):
        used.load_weights(path)


def test_a_dtype_policy_packs_too_and_other_modes_leave_the_table():
    layer = LAYERS["plain"]()
    layer(IDS)
    with pytest.raises(NotImplementedError):
        layer.quantize("float8")
    layer.dtype_policy = "int8_from_float32"
    made = layers.EmbeddingBag(40, 8, "mean", padding_id=0, dtype="int8_from_float32")
    made(IDS)
    made.set_weights(layer.get_weights())
    assert made.embeddings.dtype == "uint8"
    assert_equal(made(IDS), layer(IDS))
    with raises(ValueError, "already quantized"):
        layer.quantize("int4")


def two_bags():
    ids = keras.Input([2], dtype="int64")
    bags = [tso.layers.EmbeddingBag(9, 8, name=name)(ids) for name in ("wide", "deep")]
    return keras.Model(ids, keras.layers.Dense(2)(keras.layers.Add()(bags)))


def test_quantize_packs_the_tables_alone_and_predict_then_reads_them():
    model, ids = two_bags(), np.arange(8).reshape(4, 2)
    before = model.predict_on_batch(ids)
    tso.quantize(model, "int4", layers=["deep"])
    assert [each.dtype for each in model.weights] == ["float32", "uint8", "float32", "float32"]
    np.testing.assert_array_equal(after := model.predict_on_batch(ids), model(ids))
    assert 0 < np.abs(after - before).max() < 0.02
    with raises(ValueError, "'deep' is packed already"):
        tso.quantize(model, "int8")
    assert model.get_layer("wide").embeddings.dtype == "float32"


def test_quantizing_nothing_is_an_error(tmp_path):
    for layers_ in ["deep", "depe"], [], "deep":
        with raises(ValueError, "must list some of the table layers"):
            tso.quantize(two_bags(), "int8", layers=layers_)
    dense = keras.Sequential([keras.Input([2]), keras.layers.Dense(1)])
    with raises(ValueError, "nothing to quantize"):
        tso.quantize(dense, "int8")
    with raises(ValueError, "nothing to quantize"):
        tso.export(dense, tmp_path, quantize="int8")
