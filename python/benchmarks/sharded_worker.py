"""One of our workers in sharded.py: `step|plain_step KIND SCALE`, or `memory FOLDER GIGABYTES`."""

import json
import sys
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tf_sparse_ops as tso
from python.benchmarks import workloads
from python.benchmarks.contenders import ours_models
from python.benchmarks.measure import bytes_through_sockets, watch_memory

_PASSES, _WIDTH = 3, 64


def _needed_bytes(data: dict[str, Any], model: keras.Model, workers: int) -> float:
    """A worker sends gradients for the others' rows, and as many rows of its own."""
    features = np.split(data["values"], data["lengths"].sum(axis=2).cumsum()[:-1])
    distinct = sum(len(np.unique(ids)) for ids in features) / len(data["lengths"])
    dense = sum(np.prod(w.shape) for w in model.trainable_weights if w.name != "embeddings")
    return float(4 * (workers - 1) / workers * 2 * (distinct * data["dim"] + dense))


def step(strategy: tf.distribute.Strategy, kind: str, scale: float) -> dict[str, float]:
    data = workloads.recommender(kind, getattr(strategy, "worker_index", 0), scale)
    with strategy.scope():
        model, batches = ours_models.recommender_and_batches(**data)
    own = ours_models.as_dataset(batches).repeat(_PASSES)
    if tso.distribute.ShardedStrategy is type(strategy):
        own = strategy.distribute_datasets_from_function(lambda _: own)
    model.fit(own, shuffle=False, verbose=0)
    before = bytes_through_sockets()
    model.fit(own, shuffle=False, verbose=0, callbacks=[clock := ours_models.StepClock()])
    return {
        "ms": 1000 * float(np.median(np.diff(clock.starts))),
        "sent": (bytes_through_sockets() - before) / 2 / len(clock.starts),
        "needed": _needed_bytes(data, model, strategy.num_replicas_in_sync),
    }


def memory(strategy: tf.distribute.Strategy, folder: str, gigabytes: float) -> dict[str, float]:
    def trained(rows: int) -> keras.Model:
        with strategy.scope():
            ids = keras.Input([1], dtype="int64")
            embed = tso.layers.EmbeddingCollection({"t": tso.Table(rows, _WIDTH)}, concat=True)
            model = keras.Model(ids, keras.layers.Dense(1)(embed(ids)))
            model.compile(tso.optimizers.RowwiseAdagrad(), "mse")
        batches = np.random.default_rng(0).integers(rows, size=[16384, 1])
        model.fit(batches, np.ones(len(batches)), 4096, shuffle=False, verbose=0)
        return model

    tso.checkpoint(trained(64)).write(f"{folder}/first")  # TensorFlow's own is no part of the cost.
    rows, peak = int(gigabytes * 1e9 / 4 / _WIDTH), watch_memory()
    share = 4 * rows * _WIDTH / strategy.num_replicas_in_sync
    state = tso.checkpoint(trained(rows))
    peaks = {"making and training": peak() / share}
    state.write(f"{folder}/table")
    peaks["and saving"] = peak() / share
    state.read(f"{folder}/table").assert_consumed()
    return peaks | {"and restoring": peak() / share}


if __name__ == "__main__":
    task, argument, size = sys.argv[1:]
    is_plain = task == "plain_step"
    chosen = tf.distribute.get_strategy() if is_plain else tso.distribute.ShardedStrategy()
    print(json.dumps((memory if task == "memory" else step)(chosen, argument, float(size))))
