"""The best compositions of stock TensorFlow ops that we know, as graphs and under XLA."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from python.benchmarks.contenders import graph_mode
from python.benchmarks.contenders.graph_mode import as_step
from python.benchmarks.inputs import Array
from python.benchmarks.measure import FTRL_SETTINGS, Ways

to_numpy, peak_bytes = graph_mode.to_numpy, graph_mode.peak_bytes


def _dense(gradient: Any) -> tf.Tensor:
    # Summed in bfloat16, the gradient of a frequent id would be far off.
    wide = tf.float32 if gradient.dtype == tf.bfloat16 else gradient.dtype
    return tf.convert_to_tensor(tf.cast(gradient, wide))


def _graph_and_xla(function: Callable[..., tf.Tensor], *arrays: Any, **options: Any) -> Ways:
    name = function.__name__.replace("_", " ")
    options = {"finish_gradient": _dense} | options
    yield f"TensorFlow, {name}", as_step(function, *arrays, **options)
    yield f"XLA, {name}", as_step(function, *arrays, **options, xla=True)


def _segment_sum(values: tf.Tensor, segments: tf.Tensor, count: int) -> tf.Tensor:
    return tf.math.unsorted_segment_sum(values, segments, count)


def send(
    x: Array, src: Array, dst: Array, upstream: Array, reduce: str, gradient: bool, **types: Any
) -> Ways:
    nodes = len(x)

    def gather(x: tf.Tensor, src: tf.Tensor, dst: tf.Tensor) -> tf.Tensor:
        if reduce == "sum":
            return _segment_sum(tf.gather(x, src), dst, nodes)
        largest = tf.math.unsorted_segment_max(tf.gather(x, src), dst, nodes)
        return tf.where(largest > x.dtype.min, largest, 0)

    def sort(x: tf.Tensor, src: tf.Tensor, dst: tf.Tensor) -> tf.Tensor:
        order = tf.argsort(dst)
        return tf.sparse.segment_sum(
            x, tf.gather(src, order), tf.gather(dst, order), num_segments=nodes
        )

    arrays = [x], [src, dst], upstream if gradient else None
    yield from _graph_and_xla(gather, *arrays, **types)
    if reduce == "sum":
        yield "TensorFlow, sort", as_step(sort, *arrays, **types)


def bag(
    table: Array,
    ids: Array,
    offsets: Array,
    bag_of: Array,
    upstream: Array,
    gradient: bool,
    **types: Any,
) -> Ways:
    def sparse_segment_sum(table: tf.Tensor, ids: tf.Tensor, bag_of: tf.Tensor) -> tf.Tensor:
        return tf.sparse.segment_sum(table, ids, bag_of, sparse_gradient=True)

    def gather(table: tf.Tensor, ids: tf.Tensor, bag_of: tf.Tensor) -> tf.Tensor:
        return _segment_sum(tf.gather(table, ids), bag_of, len(offsets))

    arrays = [table], [ids, bag_of], upstream if gradient else None
    yield "TensorFlow, sparse segment sum", as_step(sparse_segment_sum, *arrays, **types)
    if not gradient:  # XLA has no way to return unique rows.
        yield "XLA, gather", as_step(gather, *arrays, **types, xla=True)


def _mix_slots(ids: tf.Tensor, blocks: int, rows: int) -> tf.Tensor:
    """The "mix" hash with seed 0, as `[ids, blocks]`."""

    def fold(z: tf.Tensor, bits: int) -> tf.Tensor:
        return tf.bitwise.bitwise_xor(z, tf.bitwise.right_shift(z, bits))

    def high(z: tf.Tensor) -> tf.Tensor:
        return tf.bitwise.right_shift(z, 32)

    z = tf.bitcast(ids, tf.uint64)[:, None] * 0x9E3779B97F4A7C15 + 0xE220A8397B1DCDAF
    z = fold(fold(fold(z, 30) * 0xBF58476D1CE4E5B9, 27) * 0x94D049BB133111EB, 31)
    stride = tf.bitwise.bitwise_or(tf.cast(high(z), tf.uint32), 1)
    x = tf.cast(z, tf.uint32) + np.arange(blocks, dtype=np.uint32) * stride
    x = fold(fold(x, 16) * 0x85EBCA6B, 13) * 0xC2B2AE35
    return tf.cast(high(tf.cast(x, tf.uint64) * rows + high(high(z) * rows)), tf.int32)


def hashed_bag(
    table: Array,
    ids: Array,
    offsets: Array,
    bag_of: Array,
    upstream: Array,
    gradient: bool,
    **types: Any,
) -> Ways:
    dim, block = upstream.shape[1], table[0].size
    blocks = -(-dim // block)

    def gather(pool: tf.Tensor, ids: tf.Tensor, bag_of: tf.Tensor) -> tf.Tensor:
        slots = _mix_slots(ids, blocks, len(table))
        vectors = tf.reshape(tf.gather(pool, slots), [-1, blocks * block])
        return _segment_sum(vectors, bag_of, len(offsets))[:, :dim]

    return _graph_and_xla(gather, [table], [ids, bag_of], upstream if gradient else None, **types)


def eager(table: Array, ids: Array, offsets: Array, hashed: bool, **_: Array) -> Ways:
    weights, bags = tf.Variable(table), tf.RaggedTensor.from_row_starts(ids, offsets)
    lookup = partial(tf.nn.embedding_lookup_sparse, weights, bags, None, "sum")
    yield "TensorFlow, embedding_lookup_sparse", lambda: [lookup()][: not hashed]


def ftrl(rows: Array, grad: Array, indices: Array, dtype: str = "float32") -> Ways:
    lr, l1, l2 = (tf.constant(value, dtype) for value in FTRL_SETTINGS.values())

    def summed(grad: tf.Tensor, indices: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        unique, place = tf.unique(indices)
        return _segment_sum(grad, place, tf.size(unique)), unique

    def fused(*arguments: Any) -> None:
        var, accum, linear = (variable.handle for variable in arguments[:3])
        grad, indices = summed(*arguments[3:])
        tf.raw_ops.ResourceSparseApplyFtrl(
            var=var,
            accum=accum,
            linear=linear,
            grad=grad,
            indices=indices,
            lr=lr,
            l1=l1,
            l2=l2,
            lr_power=tf.constant(-0.5, dtype),
        )

    def gather_and_scatter(*arguments: Any) -> None:
        state, (grad, indices) = arguments[:3], summed(*arguments[3:])
        var, old_accum, linear = (tf.gather(variable, indices) for variable in state)
        accum = old_accum + grad * grad
        root = tf.sqrt(accum)
        linear += grad - (root - tf.sqrt(old_accum)) / lr * var
        var = (tf.clip_by_value(linear, -l1, l1) - linear) / (root / lr + 2 * l2)
        for variable, value in zip(state, (var, accum, linear), strict=True):
            variable.scatter_update(tf.IndexedSlices(value, indices))

    for name, update in {"fused op": fused, "gather and scatter": gather_and_scatter}.items():
        yield f"TensorFlow, {name}", graph_mode.update_step(update, rows, grad, indices, dtype)


def cast(x: Array, to: str, **types: Any) -> Ways:
    def add_noise(x: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        if to == "int8":
            noisy = tf.cast(x, tf.float32) + tf.random.stateless_uniform(x.shape, seed)
            return tf.saturate_cast(tf.floor(noisy), tf.int8)
        noise = tf.random.stateless_uniform(x.shape, seed, None, None, tf.uint32)
        bits = tf.bitcast(x, tf.uint32) + tf.bitwise.right_shift(noise, 16)
        return tf.bitcast(tf.cast(tf.bitwise.right_shift(bits, 16), tf.uint16), tf.bfloat16)

    return _graph_and_xla(add_noise, [x], [np.array([1, 2])], **types)


def rank(
    x: Array, table: Array, blocks: Array, upstream: Array, gradient: bool, **types: Any
) -> Ways:
    (items, features), ranks = x.shape, table.shape[1] // 2

    def pairs(table: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each pair's block, which is the one past the last if it is absent, and its row."""
        own, other = table[:, :1], table[:, 1::2]
        block = tf.where((own > 0) & (other > 0), (own - 1) * ranks + other - 1, ranks**2)
        return block, tf.maximum(table[:, 2::2], 0)

    def every_product(x: tf.Tensor, blocks: tf.Tensor, table: tf.Tensor) -> tf.Tensor:
        block, row = pairs(table)
        padded = tf.pad(tf.reshape(blocks, [ranks**2, features, -1]), [[0, 1], [0, 0], [0, 0]])
        products = tf.reshape(tf.einsum("nf,bfc->nbc", x, padded), [-1, blocks.shape[1]])
        return tf.reduce_sum(tf.gather(products, row * (ranks**2 + 1) + block), axis=1)

    def product_by_block(x: tf.Tensor, blocks: tf.Tensor, table: tf.Tensor) -> tf.Tensor:
        block, row = pairs(table)
        item = tf.broadcast_to(tf.range(items)[:, None], row.shape)
        rows, owners = (tf.dynamic_partition(a, block, ranks**2 + 1)[:-1] for a in (row, item))
        parts = zip(rows, tf.split(blocks, ranks**2), strict=True)
        products = [tf.gather(x, chosen) @ weights for chosen, weights in parts]
        return _segment_sum(tf.concat(products, 0), tf.concat(owners, 0), items)

    arrays = [x, blocks], [table], upstream if gradient else None
    yield from _graph_and_xla(every_product, *arrays, **types)
    dense = as_step(product_by_block, *arrays, **types, finish_gradient=tf.convert_to_tensor)
    yield "TensorFlow, product by block", dense


def click_step(rows: Array, ids: Array, labels: Array) -> Ways:
    for name, xla in (("Keras", False), ("Keras with XLA", True)):
        table, optimizer = keras.layers.Embedding(int(rows), 16), keras.optimizers.Ftrl(0.05)
        yield name, graph_mode.click_model_step(table, optimizer, ids, labels, xla)


OPS = [send, bag, hashed_bag, eager, ftrl, cast, rank, click_step]
