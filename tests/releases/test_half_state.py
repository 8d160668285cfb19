"""State that 0.1.0 saved in a half type is float32 once loaded, and loses nothing from then on."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.releases import files
from tests.releases import v0_1_0_half_state as release
from tests.support import assert_equal

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*touches the whole table")


def from_keras_file(folder):
    return keras.saving.load_model(folder / "model.keras")


def from_weights_file(folder):
    (model := release.model(folder.name)).load_weights(folder / "model.weights.h5")
    return model


def from_checkpoint(folder):
    model = release.model(folder.name)
    tf.train.Checkpoint(model=model).read(str(folder / "checkpoint")).assert_consumed()
    return model


@pytest.mark.parametrize("load", [from_keras_file, from_weights_file, from_checkpoint])
@pytest.mark.parametrize("optimizer", release.OPTIMIZERS)
@pytest.mark.newest_keras("it cannot read the files of a later one")
def test_it_loads_whole_trains_on_and_is_saved_again(tmp_path, optimizer, load):
    model = load(folder := files.FOLDER / "0.1.0_half_state" / optimizer)
    assert_equal(release.state_of(model), np.loadtxt(folder / "state.txt"))
    assert {each.dtype for each in model.optimizer.variables} <= {"float32", "int32", "int64"}

    model.run_eagerly = True
    model.train_on_batch(release.IDS, release.LABELS)
    (folder := tmp_path / optimizer).mkdir()
    tf.train.Checkpoint(model=model).write(str(folder / "checkpoint"))
    assert_equal(release.state_of(from_checkpoint(folder)), release.state_of(model))
