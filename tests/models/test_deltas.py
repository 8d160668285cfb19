"""An export and its deltas answer as a new export does."""

import concurrent.futures
import os
import pickle
import subprocess
import sys
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_equal, int_input, invalid, raises
from tests.support.processes import run_python
from tf_sparse_ops import Feature, Table, layers

REQUEST = {"user": np.arange(-5, 400), "seen": np.arange(810).reshape(-1, 2) % 30}


def make_model():
    keras.utils.set_random_seed(0)
    tables = {
        "user": Table(4, 3, ids="dynamic", max_rows=90, shared_rows=2, admit_after=2),
        "item": Table(30, 4, num_shards=2),
    }
    features = {"user": "user", "seen": Feature("item", "mean", padding_id=0)}
    inputs = {"user": int_input(name="user"), "seen": int_input(2, name="seen")}
    vectors = layers.EmbeddingCollection(tables, features, True, name="embed")(inputs)
    hidden = layers.ConcatDense(4, "tanh")(
        [vectors, layers.HashedEmbeddingBag(256, 4)(inputs["seen"])]
    )
    model = keras.Model(inputs, keras.layers.Dense(1)(keras.layers.Dropout(0.1)(hidden)))
    model.compile(tso.optimizers.Adam(0.1), "mse")
    return model


def batch(rng, users=400):
    first = rng.integers(users - 30)
    return {
        "user": first + rng.integers(30, size=64),
        "seen": rng.integers(30, size=[64, 2]),
    }, rng.normal(size=64)


def answers(served):
    return served.serve(REQUEST).numpy()


def write_history(rng, folder, rounds, **options):
    """After each delta comes a new export, to compare with."""
    model = make_model()
    embed, saving = model.get_layer("embed"), tso.checkpoint(model)
    model.train_on_batch(*batch(rng))
    early = saving.write(str(folder / "early"))
    tso.export(model, folder / "base", updatable=True, **options)
    events = [
        lambda: [model.train_on_batch(*batch(rng)) for _ in range(6)],
        lambda: embed.evict(2),
        lambda: saving.read(early),
        lambda: embed.remove("user", embed.vocabulary("user")[::2]),
        lambda: embed.set_table("item", rng.normal(size=[3, 4])),
    ]
    for number in range(rounds):
        for event in 0, *rng.integers(len(events), size=2), 1 + number % 4:
            events[event]()
        tso.export_delta(model, folder / f"{number}.delta")
        tso.export(model, folder / f"new_{number}", **options)
    return model


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"quantize": "int4"}, marks=pytest.mark.slow),
        {"kernels": False, "quantize": "int8"},
    ],
    ids=str,
)
def test_a_chain_has_the_bits_of_new_exports(rng, tmp_path, options):
    model = write_history(rng, tmp_path, 3, **options)
    served = tf.saved_model.load(tmp_path / "base")
    for number in range(3):
        assert served.update((tmp_path / f"{number}.delta").read_bytes()) == number + 1
        new = tf.saved_model.load(tmp_path / f"new_{number}")
        assert_equal(answers(served), answers(new))
    assert not hasattr(new, "update")
    tolerance = {"int8": 0.05, "int4": 0.5}.get(options.get("quantize"), 1e-6)
    np.testing.assert_allclose(answers(served), model(REQUEST), atol=tolerance)
    assert model.get_layer("embed").quantization_mode is None


_SERVER = """
import pickle, sys, numpy as np, tensorflow as tf
folder = sys.argv[1]
request, expected = pickle.load(open(f"{folder}/request", "rb"))
request = {name: tf.constant(ids, tf.int64) for name, ids in request.items()}
served = tf.saved_model.load(f"{folder}/base")
session = tf.compat.v1.Session(graph=tf.Graph())
with session.graph.as_default():
    signatures = tf.compat.v1.saved_model.load(session, ["serve"], f"{folder}/base").signature_def

def run(name, **inputs):
    feeds = {signatures[name].inputs[key].name: value for key, value in inputs.items()}
    return session.run(next(iter(signatures[name].outputs.values())).name, feeds)

for number, wanted in enumerate(expected):
    delta = open(f"{folder}/{number}.delta", "rb").read()
    served.signatures["update"](delta=tf.constant(delta))
    run("update", delta=delta)
    new = tf.saved_model.load(f"{folder}/new_{number}")
    np.testing.assert_array_equal(served.serve(request), new.serve(request))
    arrays = {name: value.numpy() for name, value in request.items()}
    for answer in served.serve(request), run("serving_default", **arrays):
        np.testing.assert_allclose(answer, wanted, atol=1e-6)
assert "tf_sparse_ops" not in sys.modules
print(tf.__version__)
"""


@pytest.mark.slow
@pytest.mark.parametrize("release", ["this", "oldest"])
def test_a_server_with_only_tensorflow_follows_the_chain(rng, tmp_path, release):
    python = sys.executable if release == "this" else os.environ.get("TSO_SERVER_PYTHON")
    if not python:
        pytest.skip("TSO_SERVER_PYTHON does not name a Python that has TensorFlow 2.16")
    write_history(rng, tmp_path, 4, kernels=False)
    exports = [tf.saved_model.load(tmp_path / f"new_{number}") for number in range(4)]
    request = {name: ids.tolist() for name, ids in REQUEST.items()}
    (tmp_path / "request").write_bytes(
        pickle.dumps((request, [answers(each).tolist() for each in exports]))
    )
    result = subprocess.run(
        [python, "-I", "-c", _SERVER, tmp_path], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith(tf.__version__ if release == "this" else "2.16")


def table_model(rows, dim, **options):
    ids = int_input(1)
    model = keras.Model(
        ids,
        layers.EmbeddingCollection({"t": Table(rows, dim, ids="dynamic", **options)}, concat=True)(
            ids
        ),
    )
    model.compile(tso.optimizers.Adagrad(), "mse")
    return model, model.layers[-1]


def test_a_bad_delta_is_refused_and_changes_nothing(tmp_path):
    model, layer = table_model(4, 1)
    with raises(ValueError, "`updatable=True` first"):
        tso.export_delta(model, tmp_path / "none")
    deltas = {}
    for export, value in ("other", 9), ("base", 1), (None, 2):
        if export:
            tso.export(model, tmp_path / export, updatable=True)
        layer.set_table("t", [[value]], ids=[7])
        tso.export_delta(model, tmp_path / "delta")
        deltas[value] = (tmp_path / "delta").read_bytes()
    served, good = tf.saved_model.load(tmp_path / "base"), deltas[1]
    for delta, message in [
        (deltas[2], "it is number 2, and the next is 1"),
        (deltas[9], "another export"),
        (b"", "no delta"),
        (good[:12], "cut short"),
        (good[:-1], "cut short or damaged"),
        (good[:-3] + b"x" + good[-2:], "cut short or damaged"),
    ]:
        with invalid(message):
            served.update(delta)
        assert_equal(served.serve([[7]]), [[9]])
    served.update(good)
    with invalid("out of order"):
        served.update(good)
    assert_equal(served.serve([[7]]), [[1]])


def test_a_delta_follows_the_rows_that_changed_and_forgets_a_removed_id(tmp_path):
    model, layer = table_model(50_000, 16)
    layer.set_table("t", np.ones([50_000, 16]), ids=np.arange(50_000))
    tso.export(model, tmp_path / "base", updatable=True)
    model.train_on_batch(np.arange(500)[:, None] * 7, np.zeros([500, 16]))
    vector = layer.get_table("t")[7]
    layer.set_table("t", [vector * 3], ids=[7])
    layer.remove("t", [7])
    tso.export_delta(model, path := tmp_path / "delta")
    assert path.stat().st_size < 1.1 * 500 * 64
    assert (vector * 3).tobytes() not in path.read_bytes()


@pytest.mark.parametrize("kernels", [False, True])
def test_requests_go_on_during_updates_and_see_whole_rows_of_their_own_ids(tmp_path, kernels):
    """Round r gives each of its ids the row `[id, r, r, ...]`, in rows that others had."""
    model, layer = table_model(8, 64)
    tso.export(model, tmp_path / "base", updatable=True, kernels=kernels)
    everyone = np.arange(1, 4001)
    for number in range(1, 13):
        layer.remove("t", everyone)
        ids = np.random.default_rng(number).permutation(everyone)[: 300 * number]
        layer.set_table("t", np.column_stack([ids, np.full([len(ids), 63], number)]), ids=ids)
        tso.export_delta(model, tmp_path / f"{number}.delta")
    served, done = tf.saved_model.load(tmp_path / "base"), threading.Event()

    def ask():
        rounds = set()
        while not done.is_set():
            out = served.serve(everyone[:, None]).numpy()
            known, number = out[:, 0] != 0, out[:, 1].max()
            assert_equal(
                out[known],
                np.column_stack([everyone[known], np.full([300 * int(number), 63], number)]),
            )
            rounds.add(number)
        return rounds

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        asking = [pool.submit(ask) for _ in range(3)]
        try:
            for number in range(1, 13):
                served.serve([[1]])
                served.update((tmp_path / f"{number}.delta").read_bytes())
        finally:
            done.set()
        assert set.union(*(each.result() for each in asking))


def follow(folder):
    served = tf.saved_model.load(folder / "base")
    for path in sorted((folder / "deltas").iterdir()):
        served.update(path.read_bytes())
    return served


def test_publish_goes_on_in_a_later_fit_and_starts_anew_for_another_model(rng, tmp_path):
    for model, fits, count in (make_model(), 2, 4), (make_model(), 1, 2):
        for _ in range(fits):
            model.fit(
                *batch(rng),
                batch_size=16,
                callbacks=[tso.callbacks.Publish(tmp_path, 3)],
                verbose=0,
            )
        assert len(list((tmp_path / "deltas").iterdir())) == count
        np.testing.assert_allclose(answers(follow(tmp_path)), model(REQUEST), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("signal", ["SIG_IGN", "SIG_DFL"], ids=["full disk", "kill"])
def test_a_write_that_fails_halfway_leaves_the_chain_as_it_was(tmp_path, signal):
    """A limit on the size of files makes a write fail, or kills the process in it."""
    program = f"""
import resource, signal, numpy as np, tensorflow as tf, tf_sparse_ops as tso
from tests.models.test_deltas import table_model
model, layer = table_model(4, 1024)
folder, limit = "{tmp_path}", lambda size: resource.setrlimit(resource.RLIMIT_FSIZE, (size, -1))
tso.export(model, folder + "/base", updatable=True)
layer.set_table("t", np.ones([1, 1024]), ids=[7])
tso.export_delta(model, folder + "/deltas/1")
layer.set_table("t", np.full([100, 1024], 2), ids=np.arange(100))
signal.signal(signal.SIGXFSZ, signal.{signal})
limit(100_000)
for write in (
    lambda: tso.export_delta(model, folder + "/deltas/2"),
    lambda: tso.export(model, folder + "/base", updatable=True),
):
    try:
        write()
    except (tf.errors.OpError, OSError):
        print("failed")
limit(-1)
tso.export_delta(model, folder + "/deltas/3")
"""
    result = run_python("-c", program, check=False)
    is_killed = signal == "SIG_DFL"
    assert result.stdout.split() == ["failed"] * 2 * (not is_killed), result.stderr
    served = follow(tmp_path)
    assert_equal(served.serve([[7]]), np.full([1, 1024], 1 if is_killed else 2))


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_after_an_update_a_request_still_reads_the_tables_in_place(rng, tmp_path, quantize):
    model = make_model()
    tso.export(model, tmp_path / "base", kernels=False, updatable=True, quantize=quantize)
    served = tf.saved_model.load(tmp_path / "base")
    model.train_on_batch(*batch(rng))
    tso.export_delta(model, tmp_path / "delta")
    served.update((tmp_path / "delta").read_bytes())
    for variable in served.variables:
        first, second = (variable.read_value()._numpy() for _ in range(2))
        assert not variable.shape.rank or np.shares_memory(first, second)


def test_a_published_folder_never_has_a_gap(rng, tmp_path):
    model, publish = make_model(), tso.callbacks.Publish(tmp_path, every=9)
    model.fit(*batch(rng), callbacks=[publish], verbose=0)
    publish.publish(model)
    assert len(list((tmp_path / "deltas").iterdir())) == 2
    tso.export_delta(model, tmp_path / "elsewhere")
    model.fit(*batch(rng), callbacks=[publish], verbose=0)
    served = tf.saved_model.load(tmp_path / "base")
    (delta,) = (tmp_path / "deltas").iterdir()
    served.update(delta.read_bytes())
    np.testing.assert_allclose(answers(served), model(REQUEST), atol=1e-6)
