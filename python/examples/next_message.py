"""Predicts whom a person writes to next, from the latest messages of both.

python -m python.examples.next_message [FLAGS] [MESSAGES.npz]
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from absl import flags, logging
from numpy.typing import NDArray

import tf_sparse_ops as tso
from python.examples import archive, deployment, program

EPOCHS = flags.DEFINE_integer("epochs", 12, "The most passes over the training messages.", 1)
FANOUT = flags.DEFINE_integer("fanout", 20, "How many of a person's last messages to read.", 1)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the initial weights, the order and the negatives.")
WIDTH, BATCH_SIZE = 32, 200
Array = NDArray[Any]


def read(path: Path) -> tuple[Array, Array, Array]:
    """The senders, receivers and times, in time order."""
    src, dst, time = map(archive.flat, archive.read(path, "src", "dst", "time").values())
    if time.ndim != 1 or time.dtype.kind not in "iufM" or not np.isfinite(time).all():
        raise program.DataError("`time` must be a list of finite numbers or dates")
    src, dst = (archive.integers(n, a, time.shape, 10**8) for n, a in (("src", src), ("dst", dst)))
    if len(time) < 20 or not (src | dst).any():
        raise program.DataError("needs 20 messages and two people at least")
    order = np.argsort(time, kind="stable")
    return src[order], dst[order], time[order]


@keras.saving.register_keras_serializable("examples")
class LastContact(tso.layers.GraphLayer):
    """For each pair, the largest features of the source's messages with the destination."""

    def call(self, pairs: tf.Tensor, people: tf.Tensor, block: Any, messages: tf.Tensor) -> Any:
        src, _ = block.edges()
        # A sample lists the edges of each destination together.
        ends = tf.cumsum(block.in_degrees())
        firsts = ends - block.in_degrees()
        own = tf.ragged.range(*(tf.gather(each, pairs[:, 0]) for each in (firsts, ends)))
        partners = tf.gather(people, tf.gather(pairs[:, 1], own.value_rowids()))
        match = tf.gather(people, tf.gather(src, own.values)) == partners
        edges, rows = own.values[match], own.value_rowids()[match]
        return tso.send_u_recv(messages, edges, rows, "max", tf.shape(pairs, tf.int64)[0])

    def compute_output_spec(self, pairs: Any, people: Any, block: Any, messages: Any) -> Any:
        return keras.KerasTensor(messages.shape, messages.dtype)


def network() -> keras.Model:
    """It knows people by their messages alone, so it also serves those who came after training."""
    pairs, people = keras.Input([2], dtype="int64"), keras.Input([], dtype="int64")
    block, age, was_sent = tso.Graph.keras_input(), keras.Input([]), keras.Input([])
    log_age = keras.ops.log1p(age) / 4 - 2
    messages = keras.layers.Dense(WIDTH, "relu")(keras.ops.stack([log_age, was_sent], axis=1))
    messages = keras.layers.Dense(WIDTH, "relu")(messages)
    nothing = keras.ops.zeros_like(people, "float32")[:, None]
    activity = keras.layers.Concatenate()(
        [tso.layers.SendUERecv("add", op)(nothing, messages, block) for op in ("mean", "max")]
    )
    sides = [keras.ops.take(activity, pairs[:, side], axis=0) for side in range(2)]
    hidden = tso.layers.ConcatDense(2 * WIDTH, "relu")(
        [*sides, LastContact()(pairs, people, block, messages)]
    )
    chance = keras.layers.Dense(1, "sigmoid")(hidden)
    return tso.GraphModel((pairs, people, (block,), (age,), (was_sent,)), chance)


def average_precision(answer: Callable[[Any], Any], batches: tf.data.Dataset) -> float:
    """Over all pairs. Equal scores count as one threshold."""
    scores, labels = map(np.concatenate, zip(*((answer(x), y) for x, y in batches), strict=True))
    _, rank = np.unique(-scores.ravel(), return_inverse=True)
    hits = np.bincount(rank, labels)
    return float(np.sum(hits * hits.cumsum() / np.bincount(rank).cumsum()) / labels.sum())


def main(path: Path) -> None:
    logging.set_verbosity(logging.WARNING)  # An export is talkative.
    keras.utils.set_random_seed(SEED.value)
    src, dst, time = read(path)
    graph = tso.Graph(np.r_[src, dst], np.r_[dst, src], max(src.max(), dst.max()) + 1)

    def batches(part: Array, *, trains: bool) -> tf.data.Dataset:
        links = tso.data.sample_links(
            graph,
            None,
            (src[part], dst[part]),
            [FANOUT.value],
            BATCH_SIZE,
            edge_time=np.r_[time, time],
            link_time=time[part],
            latest=True,
            shuffle=trains,
            edge_data=np.repeat([0.0, 1.0], len(time)).astype(np.float32),
        )
        return links if trains else links.cache()

    train, val, test = np.split(np.arange(len(time)), [int(f * len(time)) for f in (0.7, 0.85)])
    model, validation = network(), batches(val, trains=False)
    model.compile(tso.optimizers.Adam(0.003), "binary_crossentropy")
    model.fit(
        batches(train, trains=True),
        validation_data=validation,
        epochs=EPOCHS.value,
        callbacks=[keras.callbacks.EarlyStopping(patience=3, restore_best_weights=True)],
        shuffle=False,
        verbose=0,
    )
    answer = deployment.served(model)
    for name, part in ("validation", validation), ("test", batches(test, trains=False)):
        print(f"{name:<12} average precision {average_precision(answer, part):.4f}")


def generate(folder: Path, people: int = 200, count: int = 4000) -> Path:
    """Most messages answer one of the last few."""
    rng = np.random.default_rng(0)
    src, dst = rng.integers(people, size=[2, count])
    for place in np.flatnonzero(rng.random(count) < 0.8)[20:]:
        answered = place - rng.integers(1, 20)
        src[place], dst[place] = dst[answered], src[answered]
    np.savez(path := folder / "messages.npz", src=src, dst=dst, time=60 * np.arange(count))
    return path


if __name__ == "__main__":
    program.run(main, generate)
