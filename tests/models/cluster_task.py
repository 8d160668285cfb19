"""One task of the clusters in test_clusters.py. The chief writes what it saw to a folder."""

import json
import os
import sys
import threading
from multiprocessing.connection import Client, Listener
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tf_sparse_ops as tso
from python.benchmarks.measure import bytes_through_sockets
from tests.support import custom_loops, invalid
from tf_sparse_ops import layers

DIM, IDS_PER_BAG, STEPS, BATCH_SIZE = 16, 4, 3, 16
SMALL, LARGE = 2**15, 2**19


def table_model(rows, seed=1):
    initializer = keras.initializers.RandomUniform(seed=seed)
    ids = keras.Input([IDS_PER_BAG], dtype="int64")
    vectors = [
        layers.EmbeddingBag(rows, DIM, "mean", num_shards=2, name="plain")(ids),
        layers.HashedEmbeddingBag(rows * DIM, DIM, "max", padding_id=0, name="whole")(ids),
        keras.ops.sum(layers.HashedFields(rows * DIM, DIM, num_shards=2)(ids), axis=1),
    ]
    tables = {
        "index": tso.Table(rows, DIM, num_shards=2),
        "dynamic": tso.Table(rows, DIM, ids="dynamic", admit_after=2, initializer=initializer),
        "hash": tso.Table(rows, DIM, ids="hash"),
    }
    vectors.append(layers.EmbeddingCollection(tables, concat=True)(dict.fromkeys(tables, ids)))
    model = keras.Model(ids, keras.layers.Dense(1)(keras.ops.concatenate(vectors, axis=1)))
    optimizers = keras.optimizers.OptimizerMap(
        tso.optimizers.Ftrl(0.3), {"plain/.*": tso.optimizers.RowwiseAdagrad(0.1, 0.1)}
    )
    model.compile(keras.optimizers.MultiOptimizer(optimizers), "mse")
    return model


def with_fixed_weights(model):
    rng = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(rng.normal(scale=0.1, size=weight.shape))
    return model


def examples(count, high):
    rng = np.random.default_rng(1)
    return rng.integers(high, size=(count, IDS_PER_BAG)), rng.normal(size=count).astype("float32")


def trainer(machines, model, data, batch_size):
    def batches(size):
        return tf.data.Dataset.from_tensor_slices(data).repeat().batch(size, drop_remainder=True)

    step, stream = machines.step_of(model), machines.stream(batches, batch_size)
    return lambda count: machines.run(step, stream, count)


def meter_of(server):
    return f"\0tso-meter-{server}"


def report_bytes(server):
    with Listener(meter_of(server)) as listener:
        while True:
            with listener.accept() as connection:
                connection.send(bytes_through_sockets())


def bytes_moved(servers):
    """To and from the parameter servers, or else this worker."""
    total = 0 if servers else bytes_through_sockets()
    for server in servers:
        with Client(meter_of(server)) as connection:
            total += connection.recv()
    return total


def bytes_per_step(machines, servers, rows, batch_size):
    with machines.strategy.scope():
        model = table_model(rows)
    # In the large plain table, these ids leave the second shard without a gradient row.
    train = trainer(machines, model, examples(batch_size, SMALL), batch_size)
    train(2)  # The first step sends the graph.
    before = bytes_moved(servers)
    train(10)
    return (bytes_moved(servers) - before) // 10


def check_a_table_that_cannot_grow(strategy, folder):
    def small():
        with strategy.scope():
            tables = {"id": tso.Table(4, 2, ids="dynamic", admit_after=2)}
            (layer := layers.EmbeddingCollection(tables))({"id": tf.range(1)})
            return layer

    layer, restored = small(), small()
    layer({"id": tf.concat([tf.range(100), [7]], 0)}, training=True)  # So many need more counters.
    tso.checkpoint(restored).read(tso.checkpoint(layer).write(str(folder / "small")))
    np.testing.assert_equal(restored.get_weights(), layer.get_weights())
    with invalid("nor can parameter servers"):
        restored({"id": tf.range(100)}, training=True)


def main(folder):
    config = json.loads(os.environ["TF_CONFIG"])
    servers = config["cluster"].get("ps", [])
    if config["task"]["type"] == "ps":
        own = servers[config["task"]["index"]]
        threading.Thread(target=report_bytes, args=[own], daemon=True).start()
    machines = custom_loops.join()

    with machines.strategy.scope():
        model = with_fixed_weights(table_model(50))
    trainer(machines, model, examples(STEPS * BATCH_SIZE, 30), BATCH_SIZE)(STEPS)
    np.savez(folder / "weights_{type}_{index}".format(**config["task"]), *model.get_weights())
    with machines.strategy.scope():
        unseeded = table_model(50, seed=None)
    trainer(machines, unseeded, examples(BATCH_SIZE, 30), BATCH_SIZE)(1)
    np.savez(folder / "unseeded_{type}_{index}".format(**config["task"]), *unseeded.get_weights())
    if servers:
        check_a_table_that_cannot_grow(machines.strategy, folder)
    cases = {"base": (SMALL, 256), "large_table": (LARGE, 256), "large_batch": (SMALL, 1024)}
    seen = {name: bytes_per_step(machines, servers, *case) for name, case in cases.items()}
    seen["devices"] = {weight.path: weight.value.device for weight in model.weights}
    if machines.is_chief:
        (folder / "seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
