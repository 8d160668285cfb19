"""Dynamic tables that grow, replace rows, let counts age, and forget ids."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_close, assert_equal, raises, reloaded, to_numpy
from tests.support.processes import run_python
from tests.tables.test_dynamic import call, dynamic, model_of
from tf_sparse_ops import optimizers
from tf_sparse_ops._src.tables.storage import parts

pytestmark = pytest.mark.filterwarnings("ignore:.*touches the whole table")

OPTIMIZERS = {
    "Adam": lambda: optimizers.Adam(0.1, amsgrad=True),
    "Ftrl": lambda: optimizers.Ftrl(0.1),
    "Split": lambda: optimizers.Split(optimizers.RowwiseAdagrad(0.1, 0.5), keras.optimizers.SGD()),
    "dense": lambda: optimizers.Adagrad(0.1, use_ema=True, gradient_accumulation_steps=2),
    "scaled": lambda: keras.optimizers.LossScaleOptimizer(optimizers.Adagrad(0.1), 2.0),
}


def stream(rng, steps=12, batch=16):
    """Each batch has ids of earlier ones, and new ones."""
    ids = np.concatenate([rng.integers(8 * step + 4, size=batch) for step in range(steps)])
    return {"t": ids * 2**40}, rng.normal(size=[len(ids), 3])


def trained(rows, optimizer, data, **options):
    keras.utils.set_random_seed(0)
    model = model_of(dynamic(rows, 3, **options), optimizer)
    model.fit(*data, batch_size=16, shuffle=False, verbose=0)
    return model


def by_id(model):
    layer = model.layers[-1]
    return layer.get_table("t")[np.argsort(layer.vocabulary("t"))]


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_table_that_grows_in_fit_trains_as_one_made_at_that_size(rng, name):
    data, options = (
        stream(rng),
        {"shared_rows": 2, "initializer": "zeros"} if name == "Adam" else {},
    )
    options |= {"num_shards": 1 + (name == "Ftrl")}
    small, large = (trained(rows, OPTIMIZERS[name](), data, **options) for rows in (2, 200))
    assert 20 < len(by_id(small)) <= small.layers[-1].stats("t")["capacity"] < 200
    assert_equal(by_id(small), by_id(large))
    assert_equal(
        small({"t": tf.range(9, dtype=tf.int64)}),
        to_numpy(large({"t": tf.range(9, dtype=tf.int64)})),
    )


def test_a_step_that_grows_the_table_in_its_second_call_is_traced_once(rng):
    def outcome(rows):
        layer, optimizer = (
            dynamic(rows, 2, shared_rows=1, admit_after=200, initializer="ones"),
            optimizers.Adam(0.1),
        )

        @tf.function
        def step(first, second, upstream):
            with tf.GradientTape() as tape:
                out = layer({"t": first}, training=True) * layer({"t": second}, training=True)
            optimizer.apply(
                tape.gradient(out, layer.trainable_weights, upstream), layer.trainable_weights
            )

        # The first call reads the shared row, and the second has an id often enough to admit it.
        draw, traces = np.random.default_rng(0), set()
        for id_ in range(12):
            first, second = np.where(np.arange(200) < 2, 99, 0), np.full(200, id_)
            step(first, second, draw.normal(size=[200, 2]).astype(np.float32))
            traces.add(step.experimental_get_tracing_count())
        assert (len(traces), layer.stats("t")["size"]) == (1, 12)
        return to_numpy(layer({"t": tf.range(70)}))

    assert_equal(outcome(1), outcome(100))


def test_a_large_table_keeps_its_rows_and_fresh_ones_differ():
    layer = dynamic(1000, 16)
    first = to_numpy(call(layer, np.arange(1000)))
    for end in 30_000, 50_000, 90_000:
        held = layer.weights[0].value.read_value() if end == 90_000 else None
        call(layer, np.arange(end))
    assert_equal(held[:1000], first)
    table = layer.get_table("t")
    assert_equal(table[:1000], first)
    assert len(np.unique(table, axis=0)) == 90_000
    assert abs(table).max() <= 0.05
    np.testing.assert_allclose(table.std(), 0.1 / 12**0.5, rtol=0.03)


def test_a_given_matrix_stays_in_the_first_rows():
    layer = dynamic(2, initializer=keras.initializers.Constant([[1.0], [2.0]]))
    assert_equal(call(layer, [7, 5, 9])[:2], [[2], [1]])
    assert call(layer, [9]).numpy().item() in (1, 2)


@pytest.mark.parametrize("kind", ["keras", "weights", "checkpoint", "resharded", "set_weights"])
def test_a_grown_table_loads_into_a_model_made_with_the_first_rows(rng, tmp_path, kind):
    options, (first, later) = (
        {"max_rows": 40, "admit_after": 2, "shared_rows": 1},
        (stream(rng), stream(rng, 16)),
    )
    model = trained(4, optimizers.Adam(0.1), first, **options)
    copy = model_of(
        dynamic(4, 3, num_shards=1 + (kind == "resharded"), **options), optimizers.Adam(0.1)
    )
    if kind == "keras":
        copy = reloaded(model, tmp_path)
    elif kind == "weights":
        model.save_weights(tmp_path / "m.weights.h5")
        copy.load_weights(tmp_path / "m.weights.h5")
    elif kind == "set_weights":
        copy.fit(*later, verbose=0)
        copy.set_weights(model.get_weights())
        copy.optimizer.set_weights([each.numpy() for each in model.optimizer.variables])
    else:
        tso.checkpoint(copy).read(
            tso.checkpoint(model).write(str(tmp_path / "m"))
        ).assert_consumed()
    for each in model, copy:
        each.fit(*later, batch_size=16, shuffle=False, verbose=0)
    assert model.layers[-1].stats("t") == copy.layers[-1].stats("t")
    assert model.layers[-1].stats("t")["evicted"] > 0
    assert_equal(by_id(copy), by_id(model))


def test_a_file_of_other_first_rows_is_refused(rng, tmp_path):
    trained(30, optimizers.Adam(), stream(rng)).save_weights(tmp_path / "m.weights.h5")
    with raises(ValueError, "rows 4, and 30 in the file"):
        model_of(dynamic(4, 3), optimizers.Adam()).load_weights(tmp_path / "m.weights.h5")


@pytest.mark.parametrize(("max_rows", "batch"), [(7, 12), (300, 20)])
def test_a_full_table_replaces_the_rows_that_were_read_longest_ago(rng, max_rows, batch):
    layer, rows, last_read, totals = dynamic(3, max_rows=max_rows), {}, {}, [0, 0]
    for step in range(200):
        ids = set(rng.zipf(1.1, rng.integers(batch)).tolist())
        last_read |= dict.fromkeys(ids & rows.keys(), step)
        free = sorted(set(range(max_rows)) - set(rows.values()))
        oldest = sorted(rows.keys() - ids, key=lambda id_: (last_read[id_], rows[id_]))
        for id_ in sorted(ids - rows.keys()):
            if free or oldest:
                totals[0] += not free
                rows[id_], last_read[id_] = free.pop(0) if free else rows.pop(oldest.pop(0)), step
            else:
                totals[1] += 1
        out = call(layer, np.array(list(ids), np.int64))
        assert_equal(out != 0, np.reshape([id_ in rows for id_ in ids], [-1, 1]))
        assert layer.vocabulary("t").tolist() == sorted(rows, key=rows.get)
        if step % 50 == 49:
            gone = list(rows)[::5]
            assert layer.remove("t", [*gone, -1]) == len([rows.pop(id_) for id_ in gone])
            totals[0] += len(gone)
    stats = layer.stats("t")
    assert [stats["evicted"], stats["turned_away"]] == totals
    assert (stats["size"], stats["capacity"]) == (len(rows), max_rows)


@pytest.mark.parametrize("name", ["Ftrl", "Split"])
def test_a_replaced_row_starts_as_a_row_that_was_never_used(rng, name):
    data = (
        {"t": np.repeat(np.arange(48).reshape(6, 8), 2, axis=0).ravel()},
        rng.normal(size=[96, 3]),
    )
    full, roomy = (trained(8, OPTIMIZERS[name](), data, max_rows=most) for most in (8, None))
    assert_equal(by_id(full), by_id(roomy)[-8:])


@pytest.mark.parametrize(("rows", "batch"), [(1000, 100), (50, 2000)])
def test_ids_that_come_once_stay_out_however_many_there_are(rows, batch):
    layer = dynamic(rows, admit_after=2)
    for ids in np.arange(100_000).reshape(-1, batch):
        call(layer, ids)
    assert layer.stats("t")["admitted"] < 2000


def test_a_count_is_kept_until_as_many_other_ids_as_rows_have_waited(in_form):
    layer, others = (
        dynamic(100, admit_after=2),
        iter(np.arange(10**6, 10**6 + 11_000).reshape(-1, 11)),
    )
    train = in_form(lambda ids: layer({"t": ids}, training=True))
    for id_ in range(6):
        train(tf.constant([id_, *list(next(others))[:10]], tf.int64))
        for _ in range(8):
            train(tf.constant(next(others)))
        assert train(tf.constant([id_] * 11, tf.int64)[:1]) != 0
    assert layer.stats("t")["size"] < 6 + 20


def test_a_removed_id_is_in_no_later_file(rng, tmp_path):
    model = trained(4, optimizers.Adam(0.1), data := stream(rng))
    id_ = data[0]["t"][-1]
    row = model.layers[-1].vocabulary("t").tolist().index(id_)
    secrets = [
        each.numpy()[row].tobytes() for each in (model.weights[0], *model.optimizer.variables[2:])
    ]
    model.save_weights(path := tmp_path / "m.weights.h5")
    assert all(secret in path.read_bytes() for secret in secrets)
    waiting = model_of(dynamic(4, 3), optimizers.Adam(0.1))
    waiting.load_weights(path)
    for each in model, waiting:
        assert each.layers[-1].remove("t", [id_]) == 1
        each.save_weights(path)
        assert not any(secret in path.read_bytes() for secret in [*secrets, id_.tobytes()])


@pytest.mark.parametrize("options", [{}, {"max_rows": 8}], ids=str)
@pytest.mark.parametrize("split", [False, True])
def test_under_one_of_keras_optimizers_the_id_that_does_not_fit_is_an_error(options, split):
    optimizer, layer = keras.optimizers.Adam(), dynamic(8, **options)
    model = model_of(layer, optimizers.Split(optimizer, optimizers.Adam()) if split else optimizer)
    with pytest.raises(
        tf.errors.InvalidArgumentError, match=r"Train it with one of `tso\.optimizers`"
    ):
        model.fit({"t": np.arange(12)}, np.ones(12), batch_size=4, shuffle=False, verbose=0)
    assert layer.vocabulary("t").tolist() == list(range(8))
    model.compile(optimizers.Adam(), "mse")
    model.fit({"t": np.arange(12)}, np.ones(12), batch_size=4, shuffle=False, verbose=0)
    assert 11 in layer.vocabulary("t")


def test_under_xla_the_id_that_does_not_fit_is_an_error():
    with tso.portable():
        model = model_of(layer := dynamic(8), optimizers.Adam())
        model.compile(optimizers.Adam(), "mse", jit_compile=True)
        model.fit({"t": np.arange(8)}, np.ones(8), batch_size=4, verbose=0)
        with raises(ValueError, "pass `jit_compile=False`"):
            model.fit({"t": np.arange(12)}, np.ones(12), batch_size=4, verbose=0)
        with pytest.raises(tf.errors.InvalidArgumentError, match="cannot grow"):
            call(layer, [99])


def test_a_table_grows_on_every_replica(rng, strategy):
    data = stream(rng)
    with strategy.scope():
        mirrored = trained(2, optimizers.Adagrad(0.1), data, max_rows=30)
    assert_close(
        tf.constant(by_id(mirrored)), by_id(trained(2, optimizers.Adagrad(0.1), data, max_rows=30))
    )


def test_a_grown_table_is_quantized_and_still_takes_ids(rng, tmp_path):
    model = trained(2, optimizers.Adam(0.1), data := stream(rng), shared_rows=1)
    expected = model(data[0])
    model.quantize("int8")
    model = reloaded(model, tmp_path)
    np.testing.assert_allclose(model(data[0]), expected, atol=0.01)
    model.layers[-1].set_table("t", np.ones([100, 3]), ids=np.arange(1, 101))
    assert_equal(model({"t": tf.constant([100], tf.int64)}), [[1, 1, 1]])


def test_max_rows_is_checked():
    for options, message in (
        ({"max_rows": 9}, "needs"),
        ({"ids": "dynamic", "max_rows": 3}, "`max_rows` = 3"),
    ):
        with raises(ValueError, message):
            tso.Table(4, 1, **options)


@pytest.mark.slow
def test_a_lack_of_memory_is_an_error_that_loses_nothing():
    program = """
import resource, numpy as np, tensorflow as tf, tf_sparse_ops as tso
layer = tso.layers.EmbeddingCollection({"t": tso.Table(4, 2**16, ids="dynamic")}, concat=True)
before = layer({"t": tf.range(6)}, training=True)
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + 2**31, resource.RLIM_INFINITY))
try:
    layer({"t": tf.range(100_000)}, training=True)
except tf.errors.ResourceExhaustedError:
    size, after = len(layer.vocabulary("t")), layer({"t": tf.range(7)}, training=True)
    print(size, np.array_equal(after[:6], before))
"""
    assert run_python("-c", program).stdout.split() == ["6", "True"]


@pytest.mark.parametrize(("trained", "other"), [([7], ["7"]), (["7"], [7])])
def test_ids_of_the_other_kind_cannot_be_removed(trained, other):
    embed = tso.layers.EmbeddingCollection({"t": tso.Table(4, 1, ids="dynamic")})
    embed({"t": tf.constant(trained)}, training=True)
    with pytest.raises(TypeError, match="`remove` is given"):
        embed.remove("t", other)
    assert embed.remove("t", embed.vocabulary("t")) == 1


def test_waiting_ids_keep_their_counts_when_the_parts_of_a_grown_map_are_merged():
    embed = tso.layers.EmbeddingCollection({"t": tso.Table(4, 1, ids="dynamic", admit_after=2)})
    waiting = tf.range(5000, 5200)
    for ids in tf.range(2000) // 2, waiting:
        embed({"t": ids}, training=True)
    stored = embed._stored("t").map
    owners, clock, counters = map(stored.own, ("owners", "clock", "counters"))
    stored.take_all(parts.merged_map(owners, [clock], [counters], parts.WHOLE, 46))
    for half in tf.split(waiting, 2):
        embed({"t": half}, training=True)
    assert embed.stats("t")["size"] == 1200
