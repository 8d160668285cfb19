"""The same bits with any number of threads. The pool's size is fixed per process."""

import hashlib
import json
import sys
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import normal, value_and_gradients
from tests.support.processes import run_python


def results():
    """Every op, forward and backward, on skewed input that is large enough to be shared out."""
    rng = np.random.default_rng(0)
    skewed, even = rng.zipf(1.3, 150_000) % 5000, rng.integers(5000, size=150_000)
    weights = tf.constant(rng.uniform(1, 2, len(even)), tf.float32)
    offsets = np.sort([0, *rng.integers(100_000, size=3000)])

    def both_ways(function, *inputs):
        output = function(*inputs)
        return value_and_gradients(function, list(inputs), normal(rng, output.shape, output.dtype))

    x = normal(rng, [5000, 19], tf.float32)
    for reduce_op in ("sum", "mean", "max", "min"):
        for name, features in (("normal", x), ("subnormal", x.numpy() * np.float32(1e-38))):
            yield (
                f"{reduce_op} of {name}",
                both_ways(
                    lambda x, op=reduce_op: tso.send_u_recv(x, skewed[::-1], skewed, op),
                    tf.constant(features),
                ),
            )
    graph, scores = tso.Graph(even, skewed, 5000), normal(rng, [len(even), 3], tf.float32)
    heads = normal(rng, [5000, 3, 6], tf.float32)
    for reduce_op in ("mean", "max"):
        weighted = partial(graph.send_ue_recv, message_op="mul", reduce_op=reduce_op)
        yield f"weighted {reduce_op}", both_ways(weighted, heads, scores[:, :, None])
    yield "dot", both_ways(lambda x: graph.send_uv(x, x, "dot"), heads)
    yield "softmax", both_ways(graph.edge_softmax, scores)
    yield (
        "attention",
        both_ways(lambda x, b: tso.graph_attention(x, x, x, graph, bias=b), heads, scores),
    )
    tables = {"a": tso.Table(3000, 19, ids="dynamic", admit_after=2), "b": tso.Table(5000, 4)}
    keras.utils.set_random_seed(0)
    layer = tso.layers.EmbeddingCollection(tables, concat=True)
    with tf.GradientTape() as tape:
        output = layer(
            dict.fromkeys(tables, tf.RaggedTensor.from_row_starts(skewed, offsets)), training=True
        )
    grads = tape.gradient(output, layer.trainable_weights, normal(rng, output.shape, tf.float32))
    tso.optimizers.Adam(0.1).apply(grads, layer.trainable_weights)
    yield "collection", [output, *(weight.value for weight in layer.weights)]
    for shape in ([1000], [1000, 4], [500_000, 4]):
        pool = normal(rng, shape, tf.float32)
        yield (
            f"mean bag {shape}",
            both_ways(
                lambda pool, w: tso.hashed_embedding_bag(
                    pool, skewed, offsets, dim=10, combiner="mean", per_id_weights=w
                ),
                pool,
                weights,
            ),
        )
        yield (
            f"max bag {shape}",
            both_ways(
                lambda pool: tso.hashed_embedding_bag(
                    pool, skewed, offsets, dim=10, combiner="max"
                ),
                pool,
            ),
        )
    state = [tf.Variable(tf.abs(x)) for _ in range(3)]
    tso.sparse_apply_ftrl(*state, normal(rng, [len(skewed), 19], tf.float32), skewed, 0.1, l1=0.1)
    yield "ftrl", state
    table = tf.Variable(tf.cast(x, tf.bfloat16))
    rows = tf.IndexedSlices(normal(rng, [len(skewed), 19], tf.bfloat16), tf.constant(skewed))
    tso.optimizers.RowwiseAdagrad(0.1, seed=1).apply([rows], [table])
    yield "adagrad", table.read_value()
    tso.optimizers.Adam(0.1).apply([rows], [table])
    yield "adam", table
    shards = [tf.Variable(part) for part in tf.split(x, 4)]
    yield (
        "shards",
        both_ways(lambda w: tso.embedding_bag(shards, skewed, offsets, per_id_weights=w), weights),
    )
    yield "plain bag", both_ways(lambda x: tso.embedding_bag(x, skewed, offsets), x)
    yield "cast", tso.stochastic_cast(weights, tf.bfloat16, [1, 2])
    table = np.stack(
        [even[:5000] % 3, even[-5000:] % 3, skewed[:5000], even[1:5001] % 3, even[:5000]], axis=1
    )
    yield (
        "rank attention",
        both_ways(
            lambda x, param: tso.rank_attention(x, table, param),
            x,
            normal(rng, [76, 21], tf.float32),
        ),
    )


def digest(result):
    tensors = tf.nest.flatten(result, expand_composites=True)
    return hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in tensors)).hexdigest()


@pytest.mark.op
@pytest.mark.native("the portable forms promise no more than TensorFlow does")
@pytest.mark.slow
def test_one_two_and_five_threads_give_the_same_bits(device):
    one, two, five = (
        json.loads(run_python(__file__, threads, device).stdout) for threads in (1, 2, 5)
    )
    assert len(one) == 27
    assert one == two == five


if __name__ == "__main__":
    tf.config.threading.set_intra_op_parallelism_threads(int(sys.argv[1]))
    with tf.device(sys.argv[2]):
        print(json.dumps({name: digest(result) for name, result in results()}))
