"""When the portable forms are chosen, and what they do under XLA. forms.py tests them in depth."""

import contextlib
import types
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import (
    assert_close,
    assert_equal,
    invalid,
    normal,
    raises,
    taped,
    to_numpy,
    traced,
)
from tests.support.forms import in_form, op_types
from tf_sparse_ops import layers
from tf_sparse_ops.optimizers import Ftrl, LossScaleOptimizer, RowwiseAdagrad

SRC, DST = tf.constant([0, 0, 3, 1, 4, 2]), tf.constant([1, 1, 0, 1, 4, 0], tf.int64)
IDS = tf.constant([[-(2**63), 7, 0], [0, 0, 0], [2**63 - 1, 7, 7]])
# Each is a function of `x [5, 4]` and `y [6, 4]`.
OPS = {
    "hashed_max": lambda x, y: tso.hashed_embedding_bag(
        x, IDS, dim=7, combiner="max", padding_id=0, seed=-1
    ),
    "linear_flat": lambda x, y: tso.hashed_embedding_bag(
        x[:, 0], IDS, dim=3, combiner="sqrtn", per_id_weights=y[:3, :3], hash="linear"
    ),
    "sharded_mean": lambda x, y: tso.embedding_bag([x, y], 2 * SRC, [0, 2, 2], combiner="mean"),
    "send_u_recv": lambda x, y: tso.send_u_recv(x, SRC, DST, "max"),
    "send_ue_recv": lambda x, y: tso.send_ue_recv(x, y[:, 0], SRC, DST, "div", "min", ties="split"),
    "send_uv": lambda x, y: tso.Graph(SRC, DST, 5, 6).send_uv(x, y, "dot"),
    "edge_softmax": lambda x, y: tso.edge_softmax(y, DST),
    "rank_attention": lambda x, y: tso.rank_attention(
        y[:, :1], tso.make_rank_offset(DST, [1, 2, 2, 3, 1, 1], 2), x[:4]
    ),
    "cast": lambda x, y: tf.cast(tso.stochastic_cast(x, tf.bfloat16, [-1, 2**40]), x.dtype),
}


def compiled(function):
    return tf.function(function, jit_compile=True, autograph=False)


def uses_kernels(function):
    concrete = tf.function(function, autograph=False).get_concrete_function()
    return any(op.startswith("Tso>") for op in op_types(concrete.graph))


def with_gradients(function, *inputs):
    out, grads = taped(lambda *inputs: tf.sin(function(*inputs)), list(inputs))
    return [out, *(tf.convert_to_tensor(grad) for grad in grads if grad is not None)]


@pytest.mark.parametrize("name", OPS)
def test_each_form_agrees_with_the_kernel(rng, name):
    def run():
        return with_gradients(OPS[name], x, y)

    x, y = normal(rng, [5, 4]), normal(rng, [6, 4])
    expected, under_xla = run(), compiled(run)()
    with tso.portable():
        assert not uses_kernels(run)
        eager = run()
    for results in (eager, under_xla):
        for actual, wanted in zip(results, expected, strict=True):
            assert_close(actual, to_numpy(wanted))


def test_the_rerun_in_a_portable_form_notices_a_kernel_in_a_nested_graph():
    send = tf.function(lambda: tso.send_u_recv([1.0], [0], [0])).get_concrete_function()
    with pytest.raises(AssertionError):
        in_form(lambda holds: tf.cond(holds, send, lambda: tf.ones([1])), "graph")(
            tf.constant(True)
        )


def test_the_choice_ends_with_its_block_and_is_per_thread():
    def send():
        return tso.send_u_recv([1.0], [0], [0])

    with tso.portable(), ThreadPoolExecutor() as pool:
        with pytest.raises(ZeroDivisionError), tso.portable():
            _ = 1 / 0
        assert not uses_kernels(send)
        assert pool.submit(uses_kernels, send).result()
    assert uses_kernels(send)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y, src, dst: tso.send_u_recv(x, src, dst, "mean"),
        lambda x, y, src, dst: tso.send_ue_recv(x, y, src, dst, "div", "max"),
        lambda x, y, src, dst: tso.Graph(src, dst, 5).send_ue_recv(x, y, "add"),
        lambda x, y, src, dst: tf.reduce_sum(tso.send_uv(x, x, src, dst, "div"), 0),
        lambda x, y, src, dst: tf.reduce_sum(y * tso.edge_softmax(y, src + dst, 5), 0),
        lambda x, y, src, dst: tso.embedding_bag(x, (src + dst)[None], combiner="max"),
        lambda x, y, src, dst: tso.embedding_bag(
            [x[:2], x[2:]], src + dst, [0], combiner="mean", per_id_weights=y[:, 0]
        ),
    ],
    ids=["u_recv", "ue_recv", "graph", "uv", "softmax", "max_bag", "sharded_bag"],
)
def test_under_xla_a_bad_index_contributes_nothing(rng, function):
    def run(src, dst):
        return with_gradients(lambda x, y: function(x, y[: src.shape[0]], src, dst), x, y)

    x, y = normal(rng, [5, 2]), normal(rng, [8, 2])
    src, dst = np.array([[0, 1, 3, 2, 5, 0, 2**32, 0], [1, 0, 1, 0, 1, -1, 0, -(2**63)]])
    actual = compiled(run)(tf.constant(src), tf.constant(dst))
    for result, expected in zip(actual, run(src[:4], dst[:4]), strict=True):
        assert_close(result, to_numpy(expected))


@pytest.mark.parametrize("form", [contextlib.nullcontext, tso.portable])
def test_a_table_of_unknown_rank_is_not_misread(form):
    def look_up(table):
        return tso.embedding_bag(table, [[0]])

    with form():
        with raises(ValueError, "`table[0]` must have a known rank"):
            traced(lambda shard: look_up([shard, shard]), tf.ones([4, 2]), known_rank=False)
        with invalid("`weights` must have shape [M] or [rows, block]"):
            traced(look_up, tf.ones([2, 4, 2]), known_rank=False)


def test_under_xla_a_sparse_id_outside_its_shape_contributes_nothing():
    ids = tf.SparseTensor([[1, 0], [2, 0], [0, 0], [0, -1]], [0, 1, 2, 3], [2, 1])
    out = compiled(tso.embedding_bag)(tf.constant([[1.0], [2], [4], [8]]), ids)
    assert_equal(out, [[4], [1]])


def test_under_xla_a_bad_pair_contributes_nothing_to_rank_attention():
    table = tf.constant([[1, 1, 0, 2, 9], [3, 1, 0, 2, 1], [2, 3, 0, 2, 0]])
    out = compiled(tso.rank_attention)(tf.ones([3, 1]), table, tf.constant([[1.0], [2], [4], [8]]))
    assert_equal(out, [[1], [0], [8]])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "make", [lambda: Ftrl(0.5), lambda: RowwiseAdagrad(0.01, seed=5)], ids=["ftrl", "adagrad"]
)
def test_under_xla_a_step_rounds_as_the_kernel_does_and_skips_bad_rows(rng, make, dtype):
    def trained(wrap, indices):
        table, optimizer = keras.Variable(start, dtype=dtype), make()
        optimizer.build([table])
        step = wrap(lambda grad: optimizer.apply([grad], [table]))
        for _ in range(2):
            step(tf.IndexedSlices(values[: len(indices)], tf.constant(indices, tf.int64)))
        return table.value

    start, values = rng.normal(size=(5, 33)), normal(rng, [6, 33], tf.as_dtype(dtype))
    actual = trained(compiled, [3, 1, 3, 5, -1, 2**32])
    expected = to_numpy(trained(lambda function: function, [3, 1, 3]))
    (assert_close if dtype == "float32" else assert_equal)(actual, expected)
    assert_equal(actual[::2], expected[::2])


@pytest.fixture
def keras_sees_a_gpu(monkeypatch):
    """That is all it takes for `jit_compile="auto"` to turn XLA on."""
    devices = [types.SimpleNamespace(device_type="GPU")]
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda *_: devices)


def fitted(table, optimizer, **options):
    ids = keras.Input([2], dtype="int64")
    model = keras.Model(ids, keras.layers.Dense(1)(keras.layers.Flatten()(table(ids))))
    rng = np.random.default_rng(0)
    model.set_weights([rng.normal(size=weight.shape) for weight in model.weights])
    model.compile(optimizer, "mse", **options)
    model.fit(rng.integers(6, size=(16, 2)), rng.normal(size=16), 4, shuffle=False, verbose=0)
    return model


def assert_same_weights(model, other):
    for actual, expected in zip(model.weights, other.weights, strict=True):
        assert_close(actual.value, to_numpy(expected))


@pytest.mark.filterwarnings("ignore:.*whole table")
@pytest.mark.parametrize(
    "make",
    [
        lambda: Ftrl(0.3, global_clipnorm=0.5),
        lambda: Ftrl(0.3, gradient_accumulation_steps=2),
        lambda: LossScaleOptimizer(RowwiseAdagrad(0.1, 0.1, clipvalue=0.3)),
    ],
    ids=["clipped", "accumulated", "scaled"],
)
def test_our_optimizers_work_in_a_stock_model_that_keras_compiles(keras_sees_a_gpu, make):
    model = fitted(keras.layers.Embedding(9, 3), make())
    assert model.jit_compile
    assert_same_weights(model, fitted(keras.layers.Embedding(9, 3), make(), jit_compile=False))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("make_late", [lambda: layers.EmbeddingBag(50, 2), lambda: None])
def test_xla_that_keras_chooses_before_our_layer_exists_is_refused(keras_sees_a_gpu, make_late):
    class Late(keras.Model):
        def build(self, shape):
            self.bag = make_late()
            self.rows = None if self.bag else self.add_weight([50, 2])

        def call(self, ids):
            return self.bag(ids) if self.bag else tso.embedding_bag(self.rows, ids)

    def compiled(**options):
        (model := Late()).compile("sgd", "mse", **options)
        return model

    data = np.array([[1, 1000]]), np.ones((1, 2))
    for run in compiled().fit, compiled().evaluate, lambda x, _: compiled().predict(x):
        with pytest.raises(ValueError, match=r"turns off the kernels.*jit_compile=False"):
            run(*data)
    (built := compiled()).build((None, 2))
    with pytest.raises(ValueError, match="turns off the kernels"):
        built.fit(*data)
    with tso.portable():
        compiled().fit(*data, verbose=0)
    with pytest.raises(tf.errors.InvalidArgumentError, match="1000 is not in"):
        compiled(jit_compile=False).fit(*data, verbose=0)


@pytest.mark.filterwarnings("ignore:.*whole table")
@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.EmbeddingBag(11, 2, "mean", num_shards=2),
        pytest.param(lambda: layers.HashedEmbeddingBag(40, 3, "max"), marks=pytest.mark.slow),
        pytest.param(lambda: layers.HashedFields(40, 5, num_shards=2), marks=pytest.mark.slow),
    ],
    ids=["shards", "max", "fields"],
)
def test_lookups_in_both_branches_of_a_cond_compile(make):
    def trained(compiled):
        def step(ids):
            with tf.GradientTape() as tape:
                output = tf.cond(ids[0, 0] > 1, lambda: layer(ids), lambda: layer(ids[:, ::-1] + 1))
                loss = tf.sin(output + 1)
            optimizer.apply(tape.gradient(loss, layer.weights), layer.weights)

        keras.utils.set_random_seed(0)
        (layer := make()).build()
        (optimizer := tso.optimizers.Adam(0.1)).build(layer.weights)
        spec = tf.TensorSpec([None, 2], tf.int64)
        step = tf.function(step, [spec], autograph=False, jit_compile=compiled)
        step([[3, 4], [4, 9]]), step([[1, 5], [6, 6]])
        return layer

    assert_same_weights(trained(True), trained(False))


def test_our_layers_keep_their_kernels_unless_asked(keras_sees_a_gpu):
    model = fitted(layers.HashedFields(999, 4, padding_id=0), Ftrl(0.3))
    assert not model.jit_compile
    assert uses_kernels(lambda: model(tf.ones([1, 2], tf.int64)))
    with tso.portable():
        asked = fitted(layers.HashedFields(999, 4, padding_id=0), Ftrl(0.3))
    assert asked.jit_compile
    assert_same_weights(asked, model)


@pytest.mark.parametrize("num_shards", [1, 2])
@pytest.mark.parametrize("make", [keras.optimizers.Adam, keras.optimizers.Adagrad])
def test_a_stock_optimizer_takes_the_same_steps_under_xla(make, num_shards):
    def model():
        return fitted(layers.EmbeddingBag(6, 3, num_shards=num_shards), make(0.1))

    with tso.portable():
        asked = model()
    assert_same_weights(asked, model())


@pytest.mark.parametrize(
    "make",
    [
        lambda: Ftrl(warm_start=False),
        lambda: LossScaleOptimizer(Ftrl(clipnorm=1.0, warm_start=False), initial_scale=2.0),
    ],
    ids=["plain", "clipped"],
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("form", ["eager", "graph", "xla"])
@pytest.mark.parametrize("part", ["step", "lookup"])
def test_ftrl_leaves_a_shard_that_is_not_looked_up_alone(make, dtype, form, part):
    options = {"padding_id": -1, "embeddings_initializer": "ones", "dtype": dtype}
    table, optimizer = layers.EmbeddingBag(8, 2, num_shards=2, **options), make()
    table.build()
    optimizer.build(table.weights)
    lookup = in_form(lambda ids: table(ids), form) if part == "lookup" else table

    def step(ids):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(lookup(ids))
        optimizer.apply(tape.gradient(loss, table.weights), table.weights)

    step = in_form(step, form) if part == "step" else step
    for ids, moved in ([-1, -1], []), ([1, 2], [1, 2]), ([4, -1], [1, 2, 4]):
        step(tf.constant([ids]))
        rows = np.concatenate([to_numpy(shard) for shard in table.weights])
        assert np.flatnonzero((rows != 1).any(axis=1)).tolist() == moved


@pytest.mark.parametrize("form", ["ragged", "sparse"])
def test_ragged_and_sparse_features_compile(form):
    ragged = tf.ragged.constant([[3, 4], [], [5]])
    features = [ragged if form == "ragged" else ragged.to_sparse(), tf.constant([1, 2, 3])]
    layer = layers.HashedFields(99, 4, "mean")
    expected = to_numpy(layer(features))
    assert_close(compiled(layer)(features), expected)
