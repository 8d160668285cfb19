"""Files that a release wrote still load, predict and train as they did then."""

import inspect
import pickle
import re
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.releases import cluster_files, files
from tests.support import assert_close


def from_keras_file(folder):
    return keras.saving.load_model(folder / "model.keras")


def from_checkpoint(folder):
    builder = files.builder_of(folder.name)
    model = builder.model()
    builder.checkpoint_of(model).read(str(folder / "checkpoint")).assert_consumed()
    return model


def from_saved_model(folder):
    return tf.saved_model.load(folder / "saved_model")


@pytest.mark.parametrize("load", [from_keras_file, from_checkpoint, from_saved_model])
@pytest.mark.parametrize(
    "folder", sorted(files.FOLDER.glob("*.*.*[0-9]")), ids=lambda path: path.name
)
@pytest.mark.newest_keras("it cannot read the files of a later one")
def test_a_file_gives_its_outputs_before_and_after_a_step(device, folder, load):
    if device != "CPU":
        pytest.skip("the outputs were recorded on a CPU")
    outputs = files.outputs_around_a_step(files.builder_of(folder.name), load(folder))
    assert_close(tf.constant(outputs[..., 0]), np.loadtxt(folder / "outputs.txt"))


every_cluster = pytest.mark.parametrize(
    "folder", sorted(files.FOLDER.glob("*/cluster")), ids=lambda path: path.parent.name
)


@every_cluster
def test_a_clusters_checkpoint_gives_its_outputs_before_and_after_a_step(folder):
    tso.checkpoint(model := cluster_files.model()).read(str(folder / "checkpoint"))
    outputs = cluster_files.outputs_around_a_step(model)
    assert_close(tf.constant(outputs), np.loadtxt(folder / "outputs.txt"))


@every_cluster
@pytest.mark.parametrize("kind", ["kernels", "stock"])
def test_an_export_takes_its_chain_of_deltas(folder, kind):
    served = tf.saved_model.load(folder / kind)
    for number in 1, 2:
        assert served.update((folder / f"{kind}_{number}.delta").read_bytes()) == number
    assert_close(served.serve(cluster_files.REQUEST)[:, 0], np.loadtxt(folder / f"{kind}.txt"))


def saved_classes(folder):
    with zipfile.ZipFile(folder / "model.keras") as archive:
        config = archive.read("config.json").decode()
    return re.findall(r'"module": "(tf_sparse_ops[\w.]*)", "class_name": "(\w+)"', config)


def test_a_release_has_its_files():
    assert ".dev" in tso.__version__ or (files.FOLDER / tso.__version__).exists()


def test_public_classes_report_their_public_module():
    for module in tso, tso.layers, tso.optimizers, tso.callbacks:
        classes = filter(inspect.isclass, (getattr(module, name) for name in module.__all__))
        assert {each.__module__ for each in classes} == {module.__name__}
    assert pickle.loads(pickle.dumps(tso.Table(9, 2))) == tso.Table(9, 2)


@pytest.mark.slow
def test_the_next_files_hold_every_layer_and_optimizer_and_load_too(device, tmp_path):
    files.write(files.builder_of(files.NEXT_RELEASE), folder := tmp_path / files.NEXT_RELEASE)
    saved = {name for _, name in saved_classes(folder)}
    assert saved >= {*tso.layers.__all__, *tso.optimizers.__all__} - {"GraphLayer"}
    for load in from_keras_file, from_checkpoint:
        test_a_file_gives_its_outputs_before_and_after_a_step(device, folder, load)
