"""A checkpoint of two workers, and an export with its deltas. Each worker runs this with a folder.

A checkpoint holds no model, so this one stays the same.
"""

import sys
from pathlib import Path

import keras
import numpy as np

import tf_sparse_ops as tso

REQUEST = np.column_stack([np.arange(24), np.arange(24) % 7, np.arange(24) % 5])


def model():
    tables = {
        "user": tso.Table(4, 2, ids="dynamic", shared_rows=1),
        "item": tso.Table(7, 3),
        "tag": tso.Table(3, 2, ids="hash"),
    }
    ids = keras.Input([3], dtype="int64")
    vectors = tso.layers.EmbeddingCollection(tables, concat=True, name="embed")(ids)
    built = keras.Model(ids, keras.layers.Dense(1)(vectors))
    built.compile(tso.optimizers.Adam(0.1), "mse")
    return built


def train(trained, first):
    ids = REQUEST[first : first + 8]
    trained.fit(ids, ids[:, 1] / 7, batch_size=8, shuffle=False, verbose=0)


def outputs_around_a_step(trained):
    before = trained.predict(REQUEST, verbose=0)[:, 0]
    train(trained, 14)
    return np.array([before, trained.predict(REQUEST, verbose=0)[:, 0]])


if __name__ == "__main__":
    strategy, folder = tso.distribute.ShardedStrategy(), Path(sys.argv[1])
    keras.utils.set_random_seed(0)
    with strategy.scope():
        spread = model()
    train(spread, 0)
    for kind in "kernels", "stock":
        tso.export(spread, folder / kind, kernels=kind == "kernels", updatable=True)
        for number in 1, 2:
            train(spread, 6 * number)
            spread.get_layer("embed").remove("user", [number])
            tso.export_delta(spread, folder / f"{kind}_{number}.delta")
        answers = spread.predict(REQUEST, verbose=0)[:, 0]
        if strategy.worker_index == 0:
            np.savetxt(folder / f"{kind}.txt", answers, "%.9g")
    tso.checkpoint(spread).write(str(folder / "checkpoint"))
    outputs = outputs_around_a_step(spread)
    if strategy.worker_index == 0:
        np.savetxt(folder / "outputs.txt", outputs, "%.9g")
