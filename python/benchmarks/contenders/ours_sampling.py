"""This package's samplers, and the models that train on their blocks."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tf_sparse_ops as tso
from python.benchmarks import workloads
from python.benchmarks.contenders import graph_mode
from python.benchmarks.contenders.ours_models import compiled
from python.benchmarks.inputs import Array
from python.benchmarks.measure import Step, Ways, in_turn
from python.benchmarks.workloads import FANOUTS, LINKS, SEEDS, WIDTH

to_numpy, peak_bytes = graph_mode.to_numpy, graph_mode.peak_bytes


def _traced(function: Callable[[Any], Any], batches: list[Any]) -> Step:
    step = tf.function(function, autograph=False)

    def run(batch: Any) -> None:
        step(batch)

    return in_turn(run, batches)


def _sampling(draw: Callable[[tf.Tensor], tso.Sample], nodes: int) -> Step:
    all_seeds = list(map(tf.constant, workloads.seed_batches(nodes)))
    return _traced(lambda seeds: draw(seeds)[:2], all_seeds)


def sample(x: Array, src: Array, dst: Array, labels: Array) -> Ways:
    graph = tso.Graph(src, dst, len(x))
    yield "ours", _sampling(lambda s: tso.sample_neighbors(graph, s, FANOUTS, s[:2]), len(x))


def sample_typed(x: Array, src: Array, dst: Array, labels: Array) -> Ways:
    relations = workloads.relations(src, dst, size := len(x) // 2)
    graphs = {key: tso.Graph(*ends, size) for key, ends in relations.items()}

    def draw(seeds: tf.Tensor) -> tso.Sample:
        return tso.sample_neighbors(graphs, {"item": seeds}, FANOUTS, seeds[:2])

    yield "ours", _sampling(draw, size)


def sample_in_time(x: Array, src: Array, dst: Array, labels: Array) -> Ways:
    graph = tso.Graph(src, dst, len(x))

    def draw(seeds: tf.Tensor) -> tso.Sample:
        before = workloads.late_time(seeds, len(src))
        return tso.sample_neighbors(graph, seeds, FANOUTS, seeds[:2], before=before)

    yield "ours", _sampling(draw, len(x))


def _graphsage() -> tuple[tuple[Any, ...], keras.KerasTensor]:
    blocks = tuple(tso.Graph.keras_input(f"block_{hop}") for hop in range(len(FANOUTS)))
    hidden = features = keras.Input([WIDTH])
    for block in blocks:
        hidden = tso.layers.SAGEConv(WIDTH, activation="relu")(hidden, block)
    return (features, blocks), hidden


def _training_on(model: keras.Model, batches: tf.data.Dataset) -> Step:
    endless = iter(batches.repeat())
    return _traced(lambda batches: model.train_step(next(batches)), [endless] * 4)


def sampled(x: Array, src: Array, dst: Array, labels: Array) -> Ways:
    graph, seeds = tso.Graph(src, dst, len(x)), np.concatenate(workloads.seed_batches(len(x)))
    batches = tso.data.sample_batches(graph, x, np.float32(labels), seeds, FANOUTS, SEEDS)
    yield "ours", _training_on(compiled(*_graphsage()), batches)


def links(x: Array, src: Array, dst: Array, labels: Array) -> Ways:
    pairs, (inputs, hidden) = keras.Input([2], dtype="int64"), _graphsage()
    first, second = (keras.ops.take(hidden, pairs[:, side], axis=0) for side in range(2))
    model = compiled((pairs, *inputs), first * second)
    batches = tso.data.sample_links(tso.Graph(src, dst, len(x)), x, (src, dst), FANOUTS, LINKS)
    yield "ours", _training_on(model, batches)


OPS = [sample, sample_typed, sample_in_time, sampled, links]
