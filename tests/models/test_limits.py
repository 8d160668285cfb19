"""The largest tables, sizes past the limits, and long runs. These need about 10 GB of memory."""

import contextlib
import re
import resource
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_equal
from tests.tables import reference

pytestmark = pytest.mark.slow


def process_bytes(field):
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


@contextlib.contextmanager
def memory_cap(extra_bytes):
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (process_bytes("VmSize") + extra_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def test_a_table_past_two_billion_elements_is_read_and_trained():
    rows = 2**25 + 2**22
    table = keras.Variable(keras.initializers.Zeros(), (rows, 64), "bfloat16")
    ids, optimizer = tf.constant([[5], [rows - 1]]), tso.optimizers.RowwiseAdagrad(0.5, epsilon=0.0)
    with tf.GradientTape() as tape:
        out = tso.embedding_bag(table, ids)
    optimizer.apply(tape.gradient(out, [table], tf.ones_like(out)), [table])
    around = tso.embedding_bag(table, [4, 5, rows - 2, rows - 1], combiner="single")
    assert_equal(around, np.repeat([[0], [-0.5], [0], [-0.5]], 64, axis=1))

    id_ = next(i for i in range(1000) if reference.slot(i, 0, rows) > 2**25)
    with tf.GradientTape() as tape:
        out, details = tso.hashed_embedding_bag(table, [[id_]], dim=64, return_details=True)
    assert_equal(details.hashed_idx[0], reference.positions(id_, (rows, 64), 64))
    optimizer.apply(tape.gradient(out, [table], -tf.ones_like(out)), [table])
    assert_equal(tso.hashed_embedding_bag(table, [[id_]], dim=64), np.full((1, 64), 0.5))


def test_sizes_past_the_limits_are_refused_before_memory_is_taken():
    # Memory that is never written costs only addresses.
    many = tf.reshape(tf.raw_ops.Empty(shape=[2, 2**30], dtype=tf.int32), tf.constant([2**31]))
    one, pool = tf.ones([1, 1]), tf.ones([8])

    def no_columns(rows, dtype=tf.float32):
        return tf.zeros(np.array([rows, 0]), dtype)

    state = [tf.Variable(no_columns(1)) for _ in range(3)]
    calls = [
        lambda: tso.send_u_recv(one, [0], [0], out_size=2**31),
        lambda: tso.send_u_recv(no_columns(2**31), [0], [0]),
        lambda: tso.send_u_recv(one, many, many),
        lambda: tso.send_uv(one, one, many, many),
        lambda: tso.Graph([0], [0], 2**31),
        lambda: tso.Graph(many, many, 1),
        lambda: tso.embedding_bag(no_columns(2**32), [[0]]),
        lambda: tso.hashed_embedding_bag(pool, [[0]], dim=2**31),
        lambda: tso.hashed_embedding_bag(pool, many, [0], dim=4),
        lambda: tso.hashed_embedding_bag(pool, no_columns(2**31, tf.int64), dim=4),
        lambda: tso.sparse_apply_ftrl(*state, no_columns(2**31), many, 0.5),
        lambda: tso.make_rank_offset([0], [1], 46_341),
        lambda: tso.make_rank_offset(many, many, 1),
    ]
    with memory_cap(2**29):
        for call in calls:
            with pytest.raises(
                (ValueError, tf.errors.InvalidArgumentError), match=r"limit|\d{5}\]"
            ):
                call()
        with pytest.raises(tf.errors.ResourceExhaustedError):
            tso.send_u_recv(one, [0], [0], out_size=2**31 - 1)
    assert_equal(tso.send_u_recv(one, [0], [0]), one)


def test_memory_stays_flat_over_100_000_steps():
    pool, table, blocks = (keras.Variable(np.ones((16, 4), np.float32)) for _ in range(3))
    ftrl, adagrad = tso.optimizers.Ftrl(), tso.optimizers.RowwiseAdagrad()

    @tf.function(input_signature=[tf.TensorSpec([None, 2], tf.int64)])
    def step(ids):
        src, dst, nodes = ids[:, 0] % 4, ids[:, 1] % 4, tf.range(4)
        with tf.GradientTape() as tape:
            x = tso.hashed_embedding_bag(pool, ids, dim=4) + tso.embedding_bag(table, ids)
            shares = tso.edge_softmax(tso.send_uv(x, x, src, dst), dst)
            x = tso.Graph(src, dst, 4).send_ue_recv(x[:4], shares, "mul")
            x = tso.send_u_recv(x, src, dst, "max")
            x = tso.rank_attention(x, tso.make_rank_offset(nodes // 2, nodes % 2 + 1, 2), blocks)
            loss = tso.stochastic_cast(tf.tanh(x), tf.bfloat16, ids[0])
        grads = tape.gradient(loss, [pool, table, blocks])
        ftrl.apply(grads[:1], [pool])
        adagrad.apply(grads[1:], [table, blocks])

    def resident_after(steps):
        for number in range(steps):
            step(tf.constant(np.arange(number, number + 8 + number % 7 * 2).reshape(-1, 2) % 16))
            if number % 50 == 0:
                with pytest.raises(tf.errors.InvalidArgumentError):
                    step(tf.fill([4, 2], np.int64(99)))
        return process_bytes("VmRSS")

    warm = resident_after(5000)
    growth = resident_after(100_000) - warm
    print(f"Resident memory grew by {growth} bytes.")
    assert growth < 32 * 100_000  # The smallest block that malloc hands out, at each step.
