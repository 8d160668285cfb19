"""This package, through its public API."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

import tf_sparse_ops as tso
from python.benchmarks.contenders import graph_mode
from python.benchmarks.contenders.graph_mode import as_step
from python.benchmarks.inputs import Array
from python.benchmarks.measure import FTRL_SETTINGS, Ways

to_numpy, peak_bytes = graph_mode.to_numpy, graph_mode.peak_bytes


def send(
    x: Array, src: Array, dst: Array, upstream: Array, reduce: str, gradient: bool, **types: Any
) -> Ways:
    call = partial(tso.send_u_recv, reduce_op=reduce)
    yield "ours", as_step(call, [x], [src, dst], upstream if gradient else None, **types)


def grouped(x: Array, src: Array, dst: Array, upstream: Array, reduce: str, gradient: bool) -> Ways:
    def call(x: tf.Tensor, graph: tso.Graph) -> tf.Tensor:
        return graph.send_u_recv(x, reduce)

    yield "ours", as_step(call, [x], [tso.Graph(src, dst, len(x))], upstream if gradient else None)


def bag(
    table: Array,
    ids: Array,
    offsets: Array,
    bag_of: Array,
    upstream: Array,
    gradient: bool,
    call: Any = tso.embedding_bag,
    **types: Any,
) -> Ways:
    given = upstream if gradient else None
    yield "ours", as_step(call, [table], [ids, offsets], given, variables=True, **types)


def hashed_bag(**arguments: Any) -> Ways:
    dim = arguments["upstream"].shape[1]
    return bag(**arguments, call=partial(tso.hashed_embedding_bag, dim=dim))


def eager(table: Array, ids: Array, offsets: Array, hashed: bool, **_: Array) -> Ways:
    weights, bags = tf.Variable(table), tf.RaggedTensor.from_row_starts(ids, offsets)
    call = partial(tso.hashed_embedding_bag, dim=table.shape[1]) if hashed else tso.embedding_bag
    # Stock TensorFlow is timed on a plain table either way, so only that can be compared.
    yield "ours", lambda: [call(weights, bags)][: not hashed]


def ftrl(rows: Array, grad: Array, indices: Array, dtype: str = "float32") -> Ways:
    update = partial(tso.sparse_apply_ftrl, **FTRL_SETTINGS)
    yield "ours", graph_mode.update_step(update, rows, grad, indices, dtype)


def optimizer_step(rows: Array, grad: Array, indices: Array, name: str) -> Ways:
    table = tf.Variable(tf.zeros([rows, grad.shape[1]]))
    (optimizer := getattr(tso.optimizers, name)(0.1)).build([table])
    traced = tf.function(lambda slices: optimizer.apply([slices], [table]), autograph=False)
    slices = tf.IndexedSlices(tf.constant(grad), tf.constant(indices))

    def step() -> list[tf.Variable]:
        traced(slices)
        return [table]

    yield "ours", step


def adam(**arrays: Array) -> Ways:
    return optimizer_step(**arrays, name="Adam")


def cast(x: Array, to: str, **types: Any) -> Ways:
    def call(x: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return tso.stochastic_cast(x, to, seed)

    yield "ours", as_step(call, [x], [np.array([1, 2])], **types)


def rank(
    x: Array, table: Array, blocks: Array, upstream: Array, gradient: bool, **types: Any
) -> Ways:
    def call(x: tf.Tensor, blocks: tf.Tensor, table: tf.Tensor) -> tf.Tensor:
        return tso.rank_attention(x, table, blocks)

    yield "ours", as_step(call, [x, blocks], [table], upstream if gradient else None, **types)


def click_step(rows: Array, ids: Array, labels: Array) -> Ways:
    table = tso.layers.EmbeddingBag(int(rows), 16, "single")
    yield (
        "ours",
        graph_mode.click_model_step(
            table, tso.optimizers.Ftrl(0.05, warm_start=False), ids, labels
        ),
    )


OPS = [send, grouped, bag, hashed_bag, eager, ftrl, optimizer_step, adam, cast, rank]
OPS += [click_step]
