"""Files that a release wrote still load, predict and train as they did then."""

import re
import zipfile

import keras
import numpy as np
import pytest
import saved_files
import tensorflow as tf
from support import assert_close

import tf_sparse_ops as tso


def from_keras_file(folder):
    return keras.saving.load_model(folder / "model.keras")


def from_checkpoint(folder):
    model = saved_files.model_of_every_layer()
    saved_files.checkpoint_of(model).read(str(folder / "checkpoint")).assert_consumed()
    return model


def from_saved_model(folder):
    return tf.saved_model.load(folder / "saved_model")


@pytest.mark.parametrize("load", [from_keras_file, from_checkpoint, from_saved_model])
@pytest.mark.parametrize("folder", sorted(saved_files.FOLDER.iterdir()), ids=lambda path: path.name)
def test_a_file_gives_its_outputs_before_and_after_a_step(device, folder, load):
    if device != "CPU":
        pytest.skip("the outputs were recorded on a CPU")
    outputs = saved_files.outputs_around_a_step(load(folder))
    assert_close(tf.constant(outputs[..., 0]), np.loadtxt(folder / "outputs.txt"))


def test_this_version_has_files_that_hold_every_layer_and_optimizer():
    with zipfile.ZipFile(saved_files.FOLDER / tso.__version__ / "model.keras") as archive:
        saved = re.findall(r'"tf_sparse_ops>(\w+)"', archive.read("config.json").decode())
    assert set(saved) >= {*tso.layers.__all__, *tso.optimizers.__all__}
