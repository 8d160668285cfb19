"""A config states all its arguments and its format, and one of 0.2 means what it meant then."""

import inspect
import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.releases import files
from tests.support import assert_close, assert_equal, int_input, raises, reloaded
from tf_sparse_ops import Feature, Table, layers, optimizers

REQUIRED = {
    "units": 2,
    "rate": 0.5,
    "num_heads": 2,
    "key_dim": 2,
    "ids": [3, 5],
    "layer": keras.layers.Identity,
    "convs": lambda: {"a__r__b": layers.SAGEConv(1)},
    "size": 9,
    "input_dim": 9,
    "output_dim": 2,
    "num_relations": 2,
    "target_dtype": "float16",
    "network": keras.layers.Identity,
    "inner_optimizer": optimizers.Adam,
    "dense": optimizers.Adam,
}
CLASSES = [
    getattr(module, name)
    for module in (layers, optimizers)
    for name in module.__all__
    if name != "GraphLayer"
]
every_class = pytest.mark.parametrize("cls", CLASSES, ids=lambda cls: cls.__name__)


def parameters_of(cls):
    parameters = inspect.signature(cls.__init__).parameters.values()
    return [each for each in parameters if each.name not in ("self", "args", "kwargs")]


def with_defaults(cls):
    tables = optimizers.Adam if cls is optimizers.Split else {"t": Table(9, 2)}
    required = (each.name for each in parameters_of(cls) if each.default is each.empty)
    values = ((REQUIRED | {"tables": tables})[name] for name in required)
    return cls(*(value() if callable(value) else value for value in values))


@every_class
def test_a_config_states_every_argument_and_its_format(cls):
    config = with_defaults(cls).get_config()
    assert {each.name for each in parameters_of(cls)} - set(config) <= {"weights"}
    assert config["format_version"] == 3
    assert cls.from_config(dict(config)).get_config() == config
    with raises(ValueError, "by a later release"):
        cls.from_config(config | {"format_version": 4})


@pytest.mark.parametrize("cls", [layers.GCNConv, layers.EmbeddingBag, optimizers.Ftrl])
def test_a_config_still_serves_as_keyword_arguments(cls):
    config = with_defaults(cls).get_config()
    assert cls(**config).get_config() == config


def as_of_0_2(saved, *new_arguments):
    config = json.loads(json.dumps(keras.saving.serialize_keras_object(saved)))
    for name in "format_version", *new_arguments:
        del config["config"][name]
    return config


def test_an_argument_has_the_meaning_and_the_default_of_its_release():
    load = keras.saving.deserialize_keras_object
    assert not load(as_of_0_2(optimizers.Ftrl(), "warm_start")).warm_start
    assert load(as_of_0_2(optimizers.Ftrl())).warm_start
    assert load(as_of_0_2(layers.RankAttention(2), "allow_gaps")).allow_gaps
    assert not load(
        as_of_0_2(layers.GCNConv(2, add_self_loops=True, normalize=False))
    ).add_self_loops
    assert load(as_of_0_2(layers.GCNConv(2))).add_self_loops
    (config := as_of_0_2(layers.GATConv(2)))["config"]["concat"] = 8
    assert load(config).concat is True


def test_a_call_that_0_2_let_pass_goes_on_in_a_layer_from_its_files(tmp_path):
    bag = keras.saving.deserialize_keras_object(as_of_0_2(layers.EmbeddingBag(9, 2)))
    model = keras.Model(ids := int_input(), bag(ids))
    for each in model, reloaded(model, tmp_path):
        assert_close(each(np.arange(9)), bag.embeddings.numpy().sum(axis=0))


@keras.saving.register_keras_serializable("tests")
class Sequences(keras.Model):
    def __init__(self, keep_places=None, **kwargs):
        super().__init__(**kwargs)
        feature = Feature("t", "single", max_length=3, keep_places=keep_places)
        table = Table(4, 1, unknown="skip", initializer=keras.initializers.Constant(1))
        self.embed = layers.EmbeddingCollection({"t": table}, {"t": feature}, concat=True)

    def call(self, ids):
        return self.embed({"t": ids})


def test_weights_of_0_2_keep_their_sequences_in_a_model_that_code_makes(tmp_path):
    def built(**options):
        (model := Sequences(**options))(ids)
        return model

    ids, path = np.array([[1, 7, 2]]), tmp_path / "model.weights.h5"
    built().save_weights(path)
    with h5py.File(path, "r+") as file:
        del file["embed/vars/notes"]
    (model := built()).load_weights(path)
    for each in model, reloaded(model, tmp_path):
        assert_equal(each(ids), [[1, 1, 0]])
    (told := built(keep_places=True)).load_weights(path)
    assert_equal(told(ids), [[1, 0, 1]])
    (traced := built()).predict_on_batch(ids)
    with raises(ValueError, "trained with `keep_places=False`"):
        traced.load_weights(path)


@pytest.mark.filterwarnings("error::UserWarning", "ignore:.*(whole table|destroy the mask)")
@pytest.mark.parametrize("kind", ["checkpoint", "model.keras"])
@pytest.mark.newest_keras("it has no `MultiOptimizer`")
def test_a_file_of_0_2_loads_with_other_shards(device, monkeypatch, kind):
    if device != "CPU":
        pytest.skip("the outputs were recorded on a CPU")

    def resharded(cls):
        def make(*args, **options):
            return cls(*args, **options | {"num_shards": 3} if "num_shards" in options else options)

        return make

    monkeypatch.setattr(tso, "Table", resharded(Table))
    monkeypatch.setattr(layers, "EmbeddingBag", resharded(layers.EmbeddingBag))
    folder, builder = files.FOLDER / "0.2.1", files.builder_of("0.2.1")
    model, expected = builder.model(), np.loadtxt(folder / "outputs.txt")
    if kind == "checkpoint":
        tso.checkpoint(model).read(str(folder / kind)).assert_consumed()
    else:
        with pytest.warns(UserWarning, match="Skipping variable loading for optimizer 'multi"):
            model.load_weights(folder / kind)
    (split,) = (o for o in model.optimizer.inner_optimizer.optimizers if hasattr(o, "tables"))
    assert int(split.tables.iterations) == 1
    assert_close(tf.constant(model.predict_on_batch(builder.INPUTS)[:, 0]), expected[0])
    old = keras.saving.load_model(folder / "model.keras")
    totals = [
        sum(np.abs(v.numpy()).sum(dtype=float) for v in each.optimizer.variables if v.ndim == 2)
        for each in (model, old)
    ]
    assert totals[0] == pytest.approx(totals[1], rel=1e-12)


def test_a_weights_file_states_its_format(tmp_path):
    (model := Sequences())(np.array([[1]]))
    model.save(tmp_path / "model.keras")
    with zipfile.ZipFile(tmp_path / "model.keras") as archive:
        path = archive.extract("model.weights.h5", tmp_path)
    with h5py.File(path, "r+") as file:
        notes = file["embed/vars/notes"]
        later = notes[...].tobytes().replace(b'"format_version": 3', b'"format_version": 4')
        notes[...] = np.frombuffer(later, np.uint8)
    with raises(ValueError, "by a later release"):
        model.load_weights(path)
