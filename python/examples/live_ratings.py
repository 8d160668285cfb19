"""Trains on ratings in time order, and publishes the model to a server as it goes.

python -m python.examples.live_ratings [FLAGS] [RATINGS.npz]
"""

import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
from absl import flags

import tf_sparse_ops as tso
from python.examples import program, ratings

EVERY = flags.DEFINE_integer("every", 200, "Steps between two deltas.", 1)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the split and the initial weights.")


def factorization(mean: float) -> keras.Model:
    """A row is a vector, and then a bias. The tables start small, and grow."""
    ids = {name: keras.Input([], dtype="int64", name=name) for name in ("user", "item")}
    rows = tso.layers.EmbeddingCollection(dict.fromkeys(ids, tso.Table(16, 9, ids="dynamic")))(ids)
    user, item = rows["user"], rows["item"]
    match = keras.ops.sum(user[:, :-1] * item[:, :-1], axis=1)
    model = keras.Model(ids, mean + match + user[:, -1] + item[:, -1])
    model.compile(tso.optimizers.Adagrad(0.1, 1e-3), "mse")
    return model


def main(path: Path) -> None:
    data, folder = ratings.read(path), program.scratch()
    keras.utils.set_random_seed(SEED.value)
    order = np.argsort(data.time, kind="stable")
    early, late = np.split(order, [len(order) // 2])
    is_held_out = np.random.default_rng(SEED.value).random(len(late)) < 0.1
    model = factorization(float(data.rating[early].mean()))

    def ids_of(part: np.ndarray) -> dict[str, np.ndarray]:
        return {"user": data.user[part], "item": data.item[part]}

    model.fit(ids_of(early), data.rating[early], 64, shuffle=False, verbose=0)
    publish = tso.callbacks.Publish(folder, EVERY.value, kernels=False)
    stream = late[~is_held_out]
    model.fit(
        ids_of(stream), data.rating[stream], 64, shuffle=False, callbacks=[publish], verbose=0
    )

    test = late[is_held_out & ~np.isin(data.user[late], data.user[early])]
    if not len(test):
        raise program.DataError("has no held-out rating by a user who is new in its later half")
    np.savez(folder / "request.npz", user=data.user[test], item=data.item[test])
    subprocess.run([sys.executable, "-m", "python.examples.live_server", folder], check=True)
    answers = np.load(folder / "answers.npy")
    print(f"{len(test)} held-out ratings by people who are not in the first export")
    for name, answer in ("the first export", answers[0]), ("all deltas", answers[-1]):
        print(f"{name:<18} RMSE {np.sqrt(np.mean((answer - data.rating[test]) ** 2)):.4f}")


def generate(folder: Path) -> Path:
    """Users come one after another."""
    data = ratings.read(path := ratings.generate(folder))
    np.savez(path, **data._replace(time=np.arange(len(data.user)))._asdict())
    return path


if __name__ == "__main__":
    program.run(main, generate)
