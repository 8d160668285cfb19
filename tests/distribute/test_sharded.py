"""Real workers of a `ShardedStrategy`, against one process with no strategy."""

import functools
import pickle
import shutil
import time

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.distribute import scenes
from tests.support.local_cluster import local_cluster

SCENES = [
    "fit_evaluate_and_predict",
    "own_files",
    "shuffled_arrays",
    "custom_loop",
    "bad_id",
    "edits",
    "refusals",
    "write_files",
]
READERS = ["read_checkpoint", "read_keras_file"]
NO_STRATEGY = tf.distribute.get_strategy()
SIZES = [
    pytest.param(1, marks=pytest.mark.slow),
    pytest.param(2, marks=[pytest.mark.slow, pytest.mark.claim]),
    pytest.param(3, marks=pytest.mark.slow),
]


def run(workers, folder, *names):
    with local_cluster({"worker": workers}, scenes.__file__, folder, *names) as tasks:
        for task in tasks["worker"]:
            task.finish()


def result(folder, name, worker=0):
    return pickle.loads((folder / f"{name}_{worker}").read_bytes())


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        if np.asarray(wanted).dtype.kind == "f":
            np.testing.assert_allclose(actual[name], wanted, rtol=1e-4, atol=1e-5, err_msg=name)
        else:
            np.testing.assert_array_equal(actual[name], wanted, err_msg=name)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    return folder, functools.cache(lambda name: getattr(scenes, name)(NO_STRATEGY, folder))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, alone):
    """One worker and two read what one process wrote, and three read what two wrote."""

    @functools.cache
    def folder_of(workers):
        alone[1]("write_files")
        folder = tmp_path_factory.mktemp(f"workers_{workers}")
        shutil.copytree(folder_of(2) if workers == 3 else alone[0], folder / "given")
        run(workers, folder, *SCENES, *READERS)
        return folder

    return folder_of


@pytest.mark.parametrize("name", SCENES + READERS)
@pytest.mark.parametrize("workers", SIZES)
def test_every_worker_has_the_result_of_one_process(cluster, alone, workers, name):
    first, *others = (result(cluster(workers), name, worker) for worker in range(workers))
    assert_same(first, alone[1]("write_files" if name in READERS else name))
    for other in others:
        np.testing.assert_equal(other, first)


@pytest.mark.parametrize("workers", SIZES)
def test_what_a_cluster_writes_opens_in_one_process(cluster, alone, tmp_path, workers):
    shutil.copytree(folder := cluster(workers), tmp_path / "given")
    for name in READERS:
        assert_same(getattr(scenes, name)(NO_STRATEGY, tmp_path), alone[1]("write_files"))
    x, _ = next(iter(scenes.examples(30, seed=3).ragged_batch(30)))
    expected = keras.saving.load_model(alone[0] / "model.keras")(x)
    packed, live = (tf.saved_model.load(folder / each) for each in ("export", "live/base"))
    for delta in sorted((folder / "live/deltas").iterdir()):
        live.update(delta.read_bytes())
    np.testing.assert_allclose(live.serve(x), expected, atol=1e-5)
    np.testing.assert_allclose(packed.serve(x), expected, atol=5e-3)


@pytest.mark.slow
def test_the_others_raise_when_one_is_killed_and_all_go_on_to_the_same_bits(tmp_path):
    (whole := tmp_path / "whole").mkdir()
    run(2, whole, "resumable")
    for where in "step", "save":
        (folder := tmp_path / where).mkdir()
        (folder / "kill").write_text(where)
        with local_cluster({"worker": 2}, scenes.__file__, folder, "resumable") as tasks:
            survivor, victim = tasks["worker"]
            victim.wait_for_end()
            start = time.monotonic()
            survivor.wait_for_end()
            assert time.monotonic() - start < 60
            assert "UnavailableError" in survivor.output()
        assert tf.train.latest_checkpoint(folder / "run")
        (folder / "kill").unlink()
        run(2, folder, "resumable")
        np.testing.assert_equal(result(folder, "resumable"), result(whole, "resumable"))


def test_a_process_alone_trains_as_it_does_with_no_strategy(alone, tmp_path):
    strategy = tso.distribute.ShardedStrategy()
    assert_same(scenes.custom_loop(strategy, tmp_path), alone[1]("custom_loop"))
