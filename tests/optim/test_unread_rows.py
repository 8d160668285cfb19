"""A table's row whose gradient sums to zeros keeps its bits and its state, however that arrives."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.optim.ours import every_optimizer, state_of
from tests.support import assert_equal, normal

pytestmark = pytest.mark.filterwarnings("ignore:A dense gradient touches")
ROWS = 11


def in_a_branch(read):
    return lambda ids: tf.cond(tf.reduce_sum(ids) > 3, lambda: read(ids), lambda: tf.ones([1, 2]))


def our_layer():
    (layer := tso.layers.EmbeddingBag(ROWS, 2)).build()
    return layer.embeddings, layer


def keras_layer():
    (layer := keras.layers.Embedding(ROWS, 2, name="anything")).build()
    return layer.embeddings, lambda ids: tf.reduce_sum(layer(ids), axis=1)


def plain_variable():
    table = tf.Variable(tf.random.uniform([ROWS, 2], 1, 2), name="embeddings")
    return table, lambda ids: tso.embedding_bag(table, ids)


def changed_rows(optimizer, table, step, ids):
    before = state_of(optimizer, table)
    step(tf.constant(ids))
    pairs = zip(before, state_of(optimizer, table), strict=True)
    return sorted({row for old, new in pairs for row in np.argwhere(old != new)[:, 0]})


def stepper(optimizer, table, read, upstream, densify=False):
    def step(ids):
        with tf.GradientTape() as tape:
            output = read(ids)
        grad = tape.gradient(output, table, upstream)
        optimizer.apply([tf.convert_to_tensor(grad) if densify else grad], [table])

    optimizer.build([table])
    return step


@every_optimizer
@pytest.mark.parametrize("source", [our_layer, keras_layer, plain_variable])
def test_a_dense_gradient_steps_only_the_rows_that_were_read(rng, make, source):
    (table, read), optimizer = source(), make(0.1)
    step = stepper(optimizer, table, read, normal(rng, [1, 2], tf.float32), densify=True)
    assert changed_rows(optimizer, table, step, [[0, 4]]) == [0, 4]
    assert changed_rows(optimizer, table, step, [[2, 3]]) == [2, 3]


@every_optimizer
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("source", [our_layer, keras_layer, plain_variable])
def test_a_branch_that_is_not_taken_changes_no_row(rng, make, source, compiled):
    (table, read), optimizer = source(), make(0.1)
    step = stepper(optimizer, table, in_a_branch(read), normal(rng, [1, 2], tf.float32))
    step = tf.function(step, autograph=False, jit_compile=compiled)
    assert changed_rows(optimizer, table, step, [[0, 4]]) == [0, 4]
    assert changed_rows(optimizer, table, step, [[1, 2]]) == []


@pytest.mark.op
@every_optimizer
def test_slices_that_are_zeros_or_cancel_change_no_row(make):
    def step(rows):
        values = tf.constant([[0.0, 0], [1, -2], [0, 3], [-1, 2]])
        optimizer.apply([tf.IndexedSlices(values, rows)], [table])

    table, optimizer = keras.Variable(np.ones((ROWS, 2), np.float32)), make(0.1)
    optimizer.build([table])
    assert changed_rows(optimizer, table, step, [0, 1, 2, 3]) == [1, 2, 3]
    assert changed_rows(optimizer, table, step, [1, 2, 5, 2]) == [5]


@every_optimizer
def test_a_flat_pool_keeps_the_elements_that_were_not_read(rng, make):
    pool, optimizer = (
        keras.Variable(rng.uniform(1, 2, 997), dtype="float32", name="pool"),
        make(0.1),
    )
    before = pool.numpy()
    with tf.GradientTape() as tape:
        output = tso.hashed_embedding_bag(pool, [[3]], dim=4)
    optimizer.apply(tape.gradient(output, [pool]), [pool])
    assert_equal(np.sort(before[pool.numpy() != before]), np.sort(output[0]))


def test_a_weight_is_no_table_for_its_name():
    weights = [keras.Variable(np.ones((2, 1), np.float32), name="embeddings") for _ in range(2)]
    for optimizer, weight in zip(
        (tso.optimizers.Adam(), keras.optimizers.Adam()), weights, strict=True
    ):
        for grad in [[1.0], [1.0]], [[1.0], [0.0]]:
            optimizer.apply([tf.constant(grad)], [weight])
    np.testing.assert_allclose(*(weight.numpy() for weight in weights), rtol=1e-6)
