"""What we and stock TensorFlow share: the same harness around each side's composition."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from python.benchmarks.inputs import Array
from python.benchmarks.measure import SparseRows, Step, peak_resident_bytes


def to_numpy(result: Any) -> Array | SparseRows:
    if isinstance(result, tf.IndexedSlices):
        values = tf.cast(result.values, tf.float32).numpy()
        return SparseRows(result.indices.numpy(), values, int(result.dense_shape[0]))
    return np.asarray(tf.cast(result, tf.float32))


def peak_bytes(step: Step) -> int:
    """With oneDNN, TensorFlow never gives memory back, so only its allocator sees a call's use."""
    try:
        tf.config.experimental.reset_memory_stats("CPU:0")
    except ValueError:  # Without oneDNN there are no such figures, and no need of them.
        return peak_resident_bytes(step)
    before = tf.config.experimental.get_memory_info("CPU:0")["current"]
    resident = peak_resident_bytes(step)
    return max(resident, int(tf.config.experimental.get_memory_info("CPU:0")["peak"] - before))


def as_step(
    function: Callable[..., tf.Tensor],
    floats: Sequence[Array],
    indices: Sequence[Any] = (),
    upstream: Array | None = None,
    *,
    dtype: str = "float32",
    variables: bool = False,
    xla: bool = False,
    finish_gradient: Callable[[Any], Any] = lambda gradient: gradient,
) -> Step:
    """`function(*floats, *indices)` and, given `upstream`, the gradients of the floats."""
    leaves = [tf.cast(array, dtype) for array in floats]
    weights = [tf.Variable(leaf) for leaf in leaves] if variables else []

    # Tensors are arguments, so that nothing is folded into a constant.
    @tf.function(jit_compile=xla, autograph=False)
    def step(leaves: list[tf.Tensor], indices: list[Any], upstream: tf.Tensor | None) -> list[Any]:
        leaves = weights or leaves
        with tf.GradientTape() as tape:
            tape.watch(leaves)
            output = function(*leaves, *indices)
        if upstream is None:
            return [output]
        return [output, *map(finish_gradient, tape.gradient(output, leaves, upstream))]

    return partial(
        step,
        [] if variables else leaves,
        tf.nest.map_structure(tf.constant, list(indices)),
        None if upstream is None else tf.cast(upstream, dtype),
    )


def update_step(
    update: Callable[..., Any], rows: Array, grad: Array, indices: Array, dtype: str
) -> Step:
    """`update(var, accum, linear, grad, indices)`, on state that starts as ones."""
    state = [tf.Variable(tf.ones([rows, grad.shape[1]], dtype)) for _ in range(3)]
    traced = tf.function(lambda *inputs: update(*state, *inputs), autograph=False)
    inputs = tf.cast(grad, dtype), tf.constant(indices)

    def step() -> list[tf.Variable]:
        traced(*inputs)
        return state

    return step


def _training_step(model: keras.Model, x: Any, labels: Array) -> Step:
    """Its result is the loss, which starts equal as both sides get the same weights."""
    rng = np.random.default_rng(0)
    model.set_weights([0.3 * rng.standard_normal(w.shape, np.float32) for w in model.weights])
    batch = tf.nest.map_structure(tf.constant, (x, labels.astype(np.float32)))
    return lambda: [model.train_on_batch(*batch)]


def click_model_step(
    table: keras.layers.Layer, ftrl: keras.Optimizer, ids: Array, labels: Array, xla: bool = False
) -> Step:
    layers = [keras.Input(ids.shape[1:], dtype="int64"), table, keras.layers.Flatten()]
    model = keras.Sequential([*layers, keras.layers.Dense(64, "relu"), keras.layers.Dense(1)])
    optimizers = keras.optimizers.OptimizerMap(keras.optimizers.Adam(), {".*/embeddings": ftrl})
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    model.compile(keras.optimizers.MultiOptimizer(optimizers), loss, jit_compile=xla)
    return _training_step(model, ids, labels)
