"""Programs that every worker runs alike: `python scenes.py FOLDER NAME...`.

Each takes a strategy and a folder, and returns what one process with no strategy must return too.
"""

import os
import pickle
import re
import signal
import sys
import traceback
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tf_sparse_ops as tso
from tf_sparse_ops import Feature, Table, layers, optimizers

TABLES = {
    "item": Table(50, 4),
    "tag": Table(7, 3, ids="hash", num_shards=2),
    "user": Table(4, 2, ids="dynamic"),
    "rare": Table(300, 3, ids="dynamic", admit_after=3, shared_rows=3),
    "frozen": Table(50, 1, unknown="skip", trainable=False),
}
FEATURES = {
    "item": "item",
    "seen": Feature("item", "mean", padding_id=0),
    "last": Feature("rare", "single", input="seen", padding_id=0, max_length=2),
    "most": Feature("item", "max", input="seen"),
    "tags": Feature("tag", "sqrtn"),
    "user": "user",
    "rare": Feature("rare", "mean", input="seen"),
    "still": Feature("frozen", input="user"),
}


def make_model(optimizer=None, tables=TABLES):
    keras.utils.set_random_seed(0)
    inputs = {
        "item": keras.Input([], dtype="int64", name="item"),
        "seen": keras.Input([3], dtype="int64", name="seen"),
        "tags": keras.Input([None], dtype="string", ragged=True, name="tags"),
        "user": keras.Input([], dtype="int64", name="user"),
    }
    vectors = layers.EmbeddingCollection(tables, FEATURES, True, name="embed")(inputs)
    hidden = layers.ConcatDense(4, "tanh")([vectors, layers.EmbeddingBag(50, 2)(inputs["seen"])])
    hidden = keras.layers.BatchNormalization(synchronized=True, epsilon=0.1)(hidden)
    model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid", kernel_regularizer="l2")(hidden))
    optimizer = optimizer or optimizers.Adagrad(0.1, global_clipnorm=0.3)
    model.compile(optimizer, "binary_crossentropy", metrics=["auc"])
    return model


def examples(count, seed=0):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(4, size=count)
    x = {
        "item": rng.integers(50, size=count),
        "seen": rng.integers(50, size=[count, 3]),
        "tags": tf.RaggedTensor.from_row_lengths(
            rng.integers(20, size=lengths.sum()).astype(str), lengths
        ),
        "user": rng.integers(30, size=count) * 2**40,
    }
    return tf.data.Dataset.from_tensor_slices((x, rng.integers(2, size=count).astype(np.float32)))


def state_of(model):
    """Dynamic tables go in the order of their ids."""
    embed, state = model.get_layer("embed"), {}
    for name, table in embed.tables.items():
        state[name] = embed.get_table(name)
        if table.ids == "dynamic":
            ids = embed.vocabulary(name)
            state |= {name: state[name][np.argsort(ids)], f"{name} ids": np.sort(ids)}
            state[f"{name} totals"] = [
                embed.stats(name)[key] for key in ("size", "admitted", "evicted")
            ]
    others = (weight for layer in model.layers if layer is not embed for weight in layer.weights)
    return state | {f"weight {place}": weight.numpy() for place, weight in enumerate(others)}


def index_of(strategy):
    return getattr(strategy, "worker_index", 0)


def fit_evaluate_and_predict(strategy, folder):
    """The last batch has one example."""
    with strategy.scope():
        model = make_model()
    losses, data = [], examples(41).ragged_batch(10)
    note = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda _, logs: losses.append(logs["loss"])
    )
    history = model.fit(data, epochs=2, shuffle=False, callbacks=[note], verbose=0).history
    held_out = examples(23, seed=1).ragged_batch(7)
    scores, predicted = model.evaluate(held_out, verbose=0), model.predict(held_out, verbose=0)
    return state_of(model) | history | {"logs": losses, "scores": scores, "predicted": predicted}


def own_files(strategy, folder):
    """The first worker has three batches, the second one, and the third none."""
    with strategy.scope():
        split = optimizers.Split(
            optimizers.RowwiseAdagrad(0.1, 0.1), keras.optimizers.Adagrad(0.1, global_clipnorm=0.2)
        )
        model = make_model(optimizers.LossScaleOptimizer(split, 2.0**126, 2))

    def batches(context):
        workers, worker = context.num_input_pipelines, context.input_pipeline_id
        if workers == 1:
            return (
                examples(17)
                .take(9)
                .ragged_batch(9)
                .concatenate(examples(17).skip(9).ragged_batch(4))
            )
        first = examples(17).take(4).concatenate(examples(17).skip(9)).ragged_batch(4)
        return [first, examples(17).skip(4).take(5).ragged_batch(5), first.take(0)][worker]

    data = strategy.distribute_datasets_from_function(batches)
    history = model.fit(data, epochs=3, shuffle=False, verbose=0).history
    return state_of(model) | history | {"scale": model.optimizer.dynamic_scale.numpy() / 2.0**120}


def small_model(**options):
    keras.utils.set_random_seed(0)
    tables = {"a": Table(9, 1), "b": Table(4, 1, ids="dynamic", **options)}
    ids = keras.Input([2], dtype="int64")
    model = keras.Model(ids, layers.EmbeddingCollection(tables, concat=True, name="embed")(ids))
    model.compile(optimizers.Adagrad(0.1), "mse")
    return model


def shuffled_arrays(strategy, folder):
    """Each worker shuffles with a seed of its own, and still each example comes once."""
    with strategy.scope():
        model = small_model()
    keras.utils.set_random_seed(index_of(strategy))
    ids = np.column_stack([np.arange(40) % 9, np.arange(40)])
    model.fit(ids, np.ones([40, 2]), batch_size=8, verbose=0)
    return {"ids": np.sort(model.get_layer("embed").vocabulary("b"))}


def custom_loop(strategy, folder):
    with strategy.scope():
        model, mean = small_model(), keras.metrics.Mean()

    def on_worker(ids, y):
        with tf.GradientTape() as tape:
            losses = tf.reduce_sum((model(ids, training=True) - y) ** 2, axis=1)
            loss = tf.reduce_sum(losses) / 5
        model.optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        mean.update_state(losses)
        return loss

    def step(batches):
        return strategy.reduce("SUM", strategy.run(on_worker, next(batches)), axis=None)

    rng = np.random.default_rng(0)
    data = tf.data.Dataset.from_tensor_slices(
        (rng.integers(9, size=[20, 2]), rng.normal(size=[20, 2]).astype("f"))
    )
    batches, traced = (
        iter(strategy.experimental_distribute_dataset(data.batch(5))),
        tf.function(step),
    )
    losses = [float(each(batches)) for each in (traced, traced, step, traced)]
    return state_of(model) | {"losses": losses, "mean": float(mean.result())}


def bad_id(strategy, folder):
    with strategy.scope():
        model = small_model()
    ids, y = np.column_stack([np.arange(6), np.arange(6)]), np.ones([6, 2])
    model.fit(ids, y, verbose=0)
    before = state_of(model)
    try:
        model.fit(
            ids + [[0, 10]] * np.ones([6, 1], int) + 4 * np.eye(6, 2, -5, int),
            y,
            shuffle=False,
            verbose=0,
        )
    except tf.errors.InvalidArgumentError as error:
        was_named = bool(re.search(r"= 9 is not in \[0, 9\), in feature \W+a", error.message))
    np.testing.assert_equal(state_of(model), before)
    model.fit(ids, y, verbose=0)
    return state_of(model) | {"named": was_named}


def edits(strategy, folder):
    with strategy.scope():
        model = small_model(max_rows=20, shared_rows=2)
    embed = model.get_layer("embed")
    embed.set_table("a", np.arange(7)[:, None])
    embed.set_table("b", np.arange(12)[:, None], ids=np.arange(12) * 5)
    early = model.get_weights()
    ids = np.column_stack([np.arange(10) % 9, np.arange(10)])
    model.fit(ids, np.ones([10, 2]), verbose=0)
    full = state_of(model)
    freed = [embed.remove("b", [0, 1, 55, 77]), embed.evict(1)]
    for first in range(100, 160, 10):
        model.fit(ids + np.array([0, first]), np.ones([10, 2]), verbose=0)
    size = embed.stats("b")["size"]
    model.set_weights(early)
    return {f"full {k}": v for k, v in full.items()} | state_of(model) | {"counts": [*freed, size]}


def refusals(strategy, folder):
    def is_refused(change):
        try:
            with strategy.scope():
                change(model := small_model())
            model.fit(np.zeros([4, 2], int), np.ones([4, 2]), verbose=0)
        except ValueError:
            return True
        return getattr(strategy, "num_workers", 1) == 1

    changes = [
        lambda model: model.compile("adam", "mse"),
        lambda model: model.compile(
            optimizers.Split(keras.optimizers.SGD(), optimizers.Adam()), "mse"
        ),
        lambda model: model.compile(keras.optimizers.LossScaleOptimizer(optimizers.Adam()), "mse"),
        lambda model: model.compile(optimizers.Adam(), keras.losses.MeanSquaredError("sum")),
    ]
    return {"refused": list(map(is_refused, changes))}


def write_files(strategy, folder):
    with strategy.scope():
        model = make_model()
    publish = tso.callbacks.Publish(folder / "live", every=2)
    model.fit(examples(40).ragged_batch(10), shuffle=False, callbacks=[publish], verbose=0)
    model.save(folder / "model.keras")
    tso.checkpoint(model).write(str(folder / "checkpoint"))
    tso.export(model, folder / "export", kernels=False, quantize="int8")
    return trained_on(model)


def trained_on(model):
    model.fit(examples(20, seed=2).ragged_batch(10), shuffle=False, verbose=0)
    return state_of(model)


def read_checkpoint(strategy, folder):
    """That of another cluster, which the test has put in the folder."""
    with strategy.scope():
        model = make_model()
    tso.checkpoint(model).read(str(folder / "given/checkpoint")).assert_consumed()
    return trained_on(model)


def read_keras_file(strategy, folder):
    with strategy.scope():
        model = keras.saving.load_model(folder / "given/model.keras")
    return trained_on(model)


def resumable(strategy, folder):
    """The last worker is killed where the file `kill` says: in a step, or in a save."""
    with strategy.scope():
        model = small_model(admit_after=2)
    where = (folder / "kill").read_text() if (folder / "kill").exists() else None
    steps = []

    def die(place):
        if place == where and len(steps) > 5 and index_of(strategy) == strategy.num_workers - 1:
            os.kill(os.getpid(), signal.SIGKILL)

    class DyingWriter:
        def __getattr__(self, name):
            if name == "SaveV2":
                die("save")
            return getattr(raw_ops, name)

    raw_ops = tf.raw_ops
    tf.raw_ops = DyingWriter() if where else raw_ops
    count = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda *_, **__: (steps.append(1), die("step"))
    )
    ids = np.column_stack([np.arange(40) % 9, np.arange(40) % 13])
    saving = tso.callbacks.Checkpoint(folder / "run", every=2)
    history = model.fit(
        ids, np.ones([40, 2]), 10, 3, shuffle=False, callbacks=[count, saving], verbose=0
    )
    return state_of(model) | {"loss": history.history["loss"][-1]}


if __name__ == "__main__":
    sharded, folder = tso.distribute.ShardedStrategy(), Path(sys.argv[1])
    for name in sys.argv[2:]:
        try:
            result = globals()[name](sharded, folder)
        except Exception:
            traceback.print_exc()
            sys.exit(f"{name} failed")
        (folder / f"{name}_{sharded.worker_index}").write_bytes(pickle.dumps(result))
