"""Tables that are not on the default device, and on one that the build has no kernels for."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_close, int_input, warns_once
from tf_sparse_ops._src import target

OTHER = "/job:localhost/replica:0/task:0/device:CPU:1"
IDS = np.arange(24).reshape(8, 3) % 7
OURS = tso.optimizers
OPTIMIZERS = {
    "Adam": lambda: OURS.Adam(0.1),
    "Adagrad": lambda: OURS.Adagrad(0.1, use_ema=True),
    "RowwiseAdagrad": lambda: OURS.RowwiseAdagrad(0.1, gradient_accumulation_steps=2),
    "Ftrl": lambda: OURS.Ftrl(0.1),
    "Split": lambda: OURS.Split(OURS.Adam(0.1), keras.optimizers.Adam(0.1)),
    "LossScaleOptimizer": lambda: OURS.LossScaleOptimizer(OURS.Adam(0.1)),
}
TABLES = {
    "EmbeddingBag": lambda ids: tso.layers.EmbeddingBag(9, 4)(ids),
    "shards": lambda ids: tso.layers.EmbeddingBag(9, 4, num_shards=2)(ids),
    "HashedEmbeddingBag": lambda ids: tso.layers.HashedEmbeddingBag(64, 4)(ids),
    "HashedFields": lambda ids: keras.layers.Flatten()(tso.layers.HashedFields(64, 4)(ids)),
    "EmbeddingCollection": lambda ids: tso.layers.EmbeddingCollection(
        {"id": tso.Table(9, 4, ids="dynamic")}, concat=True
    )({"id": ids}),
}


def all_slow_but(first, names):
    return [pytest.param(name, marks=[pytest.mark.slow] * (name != first)) for name in names]


def fitted(table, optimizer, device):
    keras.utils.set_random_seed(0)
    ids = int_input(3)
    with tf.device(device):
        vectors = TABLES[table](ids)
    model = keras.Model(ids, keras.layers.Dense(1)(vectors))
    model.compile(OPTIMIZERS[optimizer](), "mse")
    model.fit(IDS, IDS[:, :1], batch_size=4, shuffle=False, verbose=0)
    return model


def assert_trained_alike(model, expected):
    assert model.trainable_weights[0].value.device == OTHER
    for actual, wanted in zip(model.trainable_weights, expected.trainable_weights, strict=True):
        assert_close(actual.value, wanted.numpy())


@pytest.mark.filterwarnings("ignore:.*touches the whole table")
@pytest.mark.parametrize("optimizer", all_slow_but("Adam", OPTIMIZERS))
def test_fit_puts_an_optimizers_state_beside_a_table_on_another_device(optimizer):
    model = fitted("EmbeddingBag", optimizer, OTHER)
    of_table = [each for each in model.optimizer.variables if each.shape[:1] == (9,)]
    assert {each.value.device for each in of_table} == {OTHER}
    assert_trained_alike(model, fitted("EmbeddingBag", optimizer, "CPU:0"))


@pytest.fixture
def no_kernels_there(monkeypatch):
    """Makes the second CPU what a GPU is to a build without CUDA."""
    monkeypatch.setattr(target, "_has_kernels", lambda device: device != OTHER)
    target._warn_of_no_kernels.cache_clear()


def misplaced_ops(function, *inputs):
    graph = tf.function(function).get_concrete_function(*inputs).graph
    there = {
        inner.ref()
        for outer, inner in graph.captures
        if outer.dtype == tf.resource and outer.device == OTHER
    }
    assert there
    ops = [op for op in graph.get_operations() if op.type.startswith("Tso>")]
    return {op.type for op in ops if not there.isdisjoint(each.ref() for each in op.inputs)}


@pytest.mark.parametrize("table", all_slow_but("EmbeddingBag", TABLES))
def test_a_table_where_the_build_has_no_kernels_trains_in_portable_form(table, no_kernels_there):
    expected = fitted(table, "Adam", "CPU:0")
    with warns_once("no kernels for .*CPU:1.*TSO_CUDA=1"):
        model = fitted(table, "Adam", OTHER)
    assert_trained_alike(model, expected)
    assert not misplaced_ops(model.train_step, (IDS, IDS[:, :1]))


def test_the_functions_on_variables_do_likewise(no_kernels_there):
    with tf.device(OTHER):
        state = [tf.Variable(tf.ones([2, 1])) for _ in range(3)]
        packed = tf.Variable(tso.quantize_table([[1.0]]))

    def step():
        tso.quantized_embedding_bag(packed, [[0]])
        tso.sparse_apply_ftrl(*state, [[1.0]], [0], lr=0.5)
        return tso.embedding_bag(state[0], [[0]]), tso.hashed_embedding_bag(state[0], [[0]], dim=2)

    with warns_once("no kernels"):
        assert not misplaced_ops(step)


@pytest.mark.parametrize("cuda", [None, "12.9"])
def test_a_gpu_has_kernels_just_in_a_build_with_cuda(monkeypatch, cuda):
    monkeypatch.setattr(target, "build_info", lambda: {"cuda": cuda})
    has_kernels = target._has_kernels.__wrapped__
    assert has_kernels("/job:localhost/replica:0/task:0/device:GPU:0") == bool(cuda)
    assert has_kernels(OTHER)
    assert has_kernels("")
