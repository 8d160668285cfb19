"""This package in Keras models, written as the manual has them."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tf_sparse_ops as tso
from python.benchmarks import workloads
from python.benchmarks.contenders import graph_mode
from python.benchmarks.inputs import Array
from python.benchmarks.measure import SelfTimed, Step, Ways, in_turn
from python.benchmarks.workloads import DENSE_RATE, EPSILON, HEADS, TABLE_RATE, WIDTH

to_numpy, peak_bytes = graph_mode.to_numpy, graph_mode.peak_bytes


def _any_length(batch: Any) -> Any:
    def spec(value: Any) -> tf.TypeSpec:
        if isinstance(value, tf.RaggedTensor):
            return tf.RaggedTensorSpec([None, None], value.dtype)
        return tf.TensorSpec([None, *value.shape[1:]], value.dtype)

    return tf.nest.map_structure(spec, batch)


def compiled(
    inputs: Any, hidden: keras.KerasTensor, tables: Any = None, kind: type[keras.Model] = tso.Model
) -> keras.Model:
    model = kind(inputs, keras.layers.Dense(1)(hidden))
    for weight in model.trainable_weights:
        if weight.name != "embeddings":
            weight.assign(workloads.initial(*weight.shape))
    adam = tso.optimizers.Adam(DENSE_RATE, epsilon=EPSILON)
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    model.compile(tso.optimizers.Split(tables, adam) if tables else adam, loss)
    model.optimizer.build(model.trainable_weights)
    return model


def _compiled_step(function: Callable[[Any], tf.Tensor], batches: Sequence[Any]) -> Step:
    """The batches go in as flat lists of tensors, as they do from `tf.data` and to a server."""
    structure = _any_length(batches[0])

    @tf.function(input_signature=tf.nest.flatten(structure, True), autograph=False)
    def step(*parts: tf.Tensor) -> tf.Tensor:
        return function(tf.nest.pack_sequence_as(structure, parts, True))

    traced = step.get_concrete_function()
    return in_turn(lambda parts: traced(*parts), [tf.nest.flatten(each, True) for each in batches])


def _training(model: keras.Model, batches: Sequence[Any]) -> Step:
    """Its result is the mean loss of the first pass."""
    return _compiled_step(lambda batch: model.train_step(batch)["loss"], batches)


def _features(values: Array, lengths: Array) -> list[dict[str, Any]]:
    batches = []
    for ids, of_features in zip(workloads.ids_of_batches(values, lengths), lengths, strict=True):
        parts = zip(np.split(ids, of_features.sum(axis=1).cumsum()[:-1]), of_features, strict=True)
        as_feature = tf.RaggedTensor.from_row_lengths if lengths.max() > 1 else None
        batches.append(
            {
                f"f{number:02}": as_feature(*part) if as_feature else tf.constant(part[0])
                for number, part in enumerate(parts)
            }
        )
    return batches


def _input_like(batch: Any) -> keras.KerasTensor:
    is_ragged = isinstance(batch, tf.RaggedTensor)
    return keras.Input(batch.shape[1:], dtype=batch.dtype.name, ragged=is_ragged)


class StepClock(keras.callbacks.Callback):
    """Leaves out how `fit` starts and ends, where the autotuner of `tf.data` may wait seconds."""

    def on_train_begin(self, logs: Any = None) -> None:
        self.starts: list[float] = []

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.starts.append(time.perf_counter())


def as_dataset(batches: Sequence[Any]) -> tf.data.Dataset:
    parts = [tf.data.Dataset.from_tensors(batch) for batch in batches]
    return functools.reduce(tf.data.Dataset.concatenate, parts).cache()


def _fitting(model: keras.Model, batches: Sequence[Any], feed: str, steps: int) -> Step:
    """`fit` with no option set. Its result is the mean loss of a first pass, in order."""
    data = as_dataset(batches)
    loss = model.fit(data, shuffle=False, verbose=0).history["loss"][0]
    repeats, size = steps // len(batches), len(batches[0][1])
    if feed == "arrays":
        arrays = tf.nest.map_structure(lambda *each: np.concatenate(each * repeats), *batches)
        run = functools.partial(model.fit, *arrays, batch_size=size)
    else:
        run = functools.partial(model.fit, data.repeat(repeats).prefetch(2), shuffle=False)

    def fit() -> SelfTimed:
        run(verbose=0, callbacks=[clock := StepClock()])
        return SelfTimed([loss], steps * float(np.mean(np.diff(clock.starts[1:]))))

    return fit


def recommender_and_batches(
    rows: Array,
    values: Array,
    lengths: Array,
    numbers: Array,
    labels: Array,
    dim: int,
    ids: str = "index",
    named_inputs: bool = False,
    stock_model: bool = False,
    stock_layers: bool = False,
) -> tuple[keras.Model, list[Any]]:
    """The last three take an input for each feature, `keras.Model`, and Keras's dense layers."""
    given: list[Any] = _features(values, lengths)
    tables = {
        name: tso.Table(size, dim, ids=ids, initializer="zeros")
        for name, size in zip(given[0], rows.tolist(), strict=True)
    }
    if lengths.max() == 1 and not named_inputs:
        given = [tf.stack(list(each.values()), axis=1) for each in given]
    features = zip(given, map(tf.constant, numbers), strict=True)
    batches = list(zip(features, map(tf.constant, labels), strict=True))
    inputs = tf.nest.map_structure(_input_like, batches[0][0])
    parts = [tso.layers.EmbeddingCollection(tables, concat=True)(inputs[0]), inputs[1]]
    if stock_layers:
        hidden = keras.layers.Dense(WIDTH, "relu")(keras.layers.Concatenate()(parts))
    else:
        hidden = tso.layers.ConcatDense(WIDTH, "relu")(parts)
    optimizer = tso.optimizers.RowwiseAdagrad(TABLE_RATE, 0.0, EPSILON)
    return compiled(inputs, hidden, optimizer, keras.Model if stock_model else tso.Model), batches


def recommender(feed: str | None = None, steps: int = 1, **arguments: Any) -> Ways:
    model, batches = recommender_and_batches(**arguments)
    yield "ours", _fitting(model, batches, feed, steps) if feed else _training(model, batches)


def nodes(x: Array, src: Array, dst: Array, labels: Array, layer: str) -> Ways:
    convolution = {
        "GCN": functools.partial(tso.layers.GCNConv, WIDTH),
        "GraphSAGE": functools.partial(tso.layers.SAGEConv, WIDTH),
        "GAT": functools.partial(tso.layers.GATConv, WIDTH // HEADS, HEADS),
        "GATv2": functools.partial(tso.layers.GATv2Conv, WIDTH // HEADS, HEADS),
    }[layer]
    hidden, graph = inputs = keras.Input(x.shape[1:]), tso.Graph.keras_input()
    for _ in range(2):
        hidden = convolution(activation="relu")(hidden, graph)
    batch = (tf.constant(x), tso.Graph(src, dst, len(x))), tf.constant(labels, tf.float32)
    yield "ours", _training(compiled(inputs, hidden), [batch] * 2)


def molecules(**arrays: Array) -> Ways:
    batches = [
        (
            (tf.constant(x), tso.Graph(src, dst, len(x)), tf.constant(np.bincount(graph_of))),
            tf.constant(labels),
        )
        for x, src, dst, graph_of, labels in workloads.molecule_batches(arrays)
    ]
    inputs = keras.Input([9]), tso.Graph.keras_input(), keras.Input([], dtype="int64")
    hidden, graph, sizes = inputs
    for _ in range(workloads.GIN_LAYERS):
        network = keras.Sequential([keras.layers.Dense(WIDTH, "relu") for _ in range(2)])
        hidden = tso.layers.GINConv(network)(hidden, graph)
    model = compiled(inputs, tso.layers.GraphPool("sum")(hidden, sizes))
    yield "ours", _training(model, batches)


def serve(rows: Array, values: Array, lengths: Array, bits: int, **_: Array) -> Ways:
    batches = _features(values, lengths)
    layer = tso.layers.EmbeddingCollection(
        {"all": tso.Table(int(rows[0]), WIDTH, initializer="zeros")},
        dict.fromkeys(batches[0], "all"),
        concat=True,
    )
    layer.set_table("all", workloads.table_for_serving(rows[0]))
    layer.quantize(f"int{bits}")
    yield "ours", _compiled_step(layer, batches)


OPS = [recommender, nodes, molecules, serve]
