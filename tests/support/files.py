"""The ways to carry one model's state into another that was made by its own code."""

import pytest

import tf_sparse_ops as tso

# Keras adds this whenever a layer of a functional model does not load.
KERAS_RETRIES = "ignore:Skipping nested container"


def by_weights_file(saved, loaded, folder, **options):
    saved.save_weights(folder / "model.weights.h5")
    loaded.load_weights(folder / "model.weights.h5", **options)


def by_keras_file(saved, loaded, folder, **options):
    saved.save(folder / "model.keras")
    loaded.load_weights(folder / "model.keras", **options)


def by_checkpoint(saved, loaded, folder):
    path = tso.checkpoint(saved).save(folder / "checkpoint")
    tso.checkpoint(loaded).restore(path).assert_consumed()


keras_files = pytest.mark.parametrize("carry", [by_weights_file, by_keras_file])
every_file = pytest.mark.parametrize("carry", [by_weights_file, by_keras_file, by_checkpoint])
