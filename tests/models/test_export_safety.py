"""An export appears whole, and a request cannot make it allocate what it did not send."""

import itertools
import os
import signal

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_equal, int_input, invalid
from tests.support.processes import run_python
from tf_sparse_ops._src.export import staging

both_forms = pytest.mark.parametrize("kernels", [True, False])


def constant_model(value, combiner="sum"):
    """The two combiners differ in their graphs alone."""
    table = tso.layers.EmbeddingBag(4, 1, combiner, weights=np.full((4, 1), value))
    return keras.Sequential([int_input(2), table])


def answer_of(folder):
    served = tf.saved_model.load(folder)
    return served.serve(tf.constant([[0, 1]], tf.int64)).numpy().item()


@pytest.mark.parametrize("export", [tso.export, tso.export_portable])
@pytest.mark.parametrize(
    "error", [OSError("No space left on device"), KeyboardInterrupt()], ids=repr
)
def test_an_export_that_fails_late_leaves_the_old_one(tmp_path, monkeypatch, export, error):
    def all_but_the_graph(model, folder, **options):
        save(model, folder, **options)
        tf.io.gfile.remove(f"{folder}/saved_model.pb")
        raise error

    export(constant_model(1), tmp_path / "served")
    save = tf.saved_model.save
    monkeypatch.setattr(tf.saved_model, "save", all_but_the_graph)
    for name in "served", "new":
        with pytest.raises(type(error)):
            export(constant_model(5, "mean"), tmp_path / name)
    assert answer_of(tmp_path / "served") == 2
    assert [each.name for each in tmp_path.iterdir()] == ["served"]


@pytest.mark.parametrize("place", ["usual", "working_folder", "no_exchange", "link"])
def test_a_new_export_replaces_the_old_one_and_nothing_else(tmp_path, monkeypatch, place):
    (folder := tmp_path / "served").mkdir()
    (folder / "assets.extra").mkdir()
    (folder / "assets.extra/warmup").write_text("mine")
    path = tmp_path / "link" if place == "link" else folder
    if place == "link":
        path.symlink_to(folder)
    if place == "working_folder":
        monkeypatch.chdir(folder)
    if place == "no_exchange":
        monkeypatch.setattr(staging, "_RENAME_EXCHANGE", -1)
    for model, expected in (constant_model(1), 2), (constant_model(5, "mean"), 5):
        tso.export(model, os.curdir if place == "working_folder" else path)
        assert answer_of(folder) == expected
    assert (folder / "assets.extra/warmup").read_text() == "mine"
    assert not list(tmp_path.rglob(".unfinished*"))


@pytest.mark.slow
def test_a_process_that_is_killed_as_it_writes_leaves_the_old_export(tmp_path):
    tso.export(constant_model(1), tmp_path)
    program = f"""
import os, signal
from tensorflow.python.lib.io import file_io
from tests.models.test_export_safety import constant_model, tso
file_io.atomic_write_string_to_file = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
tso.export(constant_model(5, "mean"), "{tmp_path}")"""
    assert run_python("-c", program, check=False).returncode == -signal.SIGKILL
    assert answer_of(tmp_path) == 2


def request(served, **parts):
    tensors = {
        name: tf.constant(value, tf.float32 if name == "x" else tf.int64)
        for name, value in parts.items()
    }
    return served.signatures["serving_default"](**tensors)["output_0"]


@both_forms
def test_a_graph_cannot_state_more_nodes_than_are_sent_or_allowed(tmp_path, kernels):
    x, graph = keras.Input([1], name="x"), tso.Graph.keras_input("g")
    model = keras.Model([x, graph], tso.layers.SendRecv()(x, graph))
    tso.export(model, tmp_path / "default", kernels=kernels)
    tso.export(model, tmp_path / "strict", kernels=kernels, max_stated_size=5)
    default, strict = (tf.saved_model.load(tmp_path / name) for name in ("default", "strict"))
    parts = {"x": np.ones((3, 1)), "g_src": [0], "g_dst": [1], "g_num_src": 3, "g_num_dst": 3}
    for name, size in itertools.product(["g_num_src", "g_num_dst"], [10**8, 2**40]):
        with invalid(f"`{name}` is"):
            request(default, **parts | {name: size})
    assert len(request(default, **parts | {"g_num_dst": 6})) == 6
    with invalid("pass `max_stated_size` to `tso.export`"):
        request(strict, **parts | {"g_num_dst": 6})
    assert (
        len(request(strict, **parts | {"x": np.ones((9, 1)), "g_num_src": 9, "g_num_dst": 9})) == 9
    )


@both_forms
def test_a_shape_cannot_state_more_rows_than_are_allowed(tmp_path, kernels):
    inputs = int_input(2**30, sparse=True, name="s"), int_input(None, name="d")
    table = tso.layers.EmbeddingBag(4, 1, embeddings_initializer="ones")
    tso.export(keras.Model(inputs, list(map(table, inputs))), tmp_path, kernels=kernels)
    served = tf.saved_model.load(tmp_path)
    parts = {"s_indices": [[1, 0]], "s_values": [3], "s_dense_shape": [2, 2**30], "d": [[1]]}
    assert_equal(request(served, **parts), [[0], [1]])
    for shape in [2**40, 3], [2**29, 2**30], [2, 2**40]:
        with invalid("A `dense_shape` is"):
            request(served, **parts | {"s_dense_shape": shape})
    with invalid("A shape is"):
        request(served, **parts | {"d": np.zeros((2**30, 0))})
    sparse = tf.SparseTensor([[1, 0]], tf.constant([3], tf.int64), [2**40, 2**30])
    with invalid("A `dense_shape` is"):
        served.serve((sparse, tf.ones([1, 1], tf.int64)))
