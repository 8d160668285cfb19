"""Predicts a rating from a user's and an item's vector, with plain ids and with dynamic ones.

python -m python.examples.predict_ratings [FLAGS] [RATINGS.npz]
"""

from pathlib import Path

import keras
import numpy as np
from absl import flags

import tf_sparse_ops as tso
from python.examples import program, ratings

DIM = flags.DEFINE_integer("dim", 16, "The width of a vector.", 1)
EPOCHS = flags.DEFINE_integer("epochs", 8, "Passes over the ratings.", 1)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the split, the initial weights and the order.")


def factorization(tables: dict[str, tso.Table], mean: float) -> keras.Model:
    """A row is a vector, and then a bias."""
    ids = {name: keras.Input([], dtype="int64", name=name) for name in tables}
    penalty = keras.regularizers.L2(0.04)
    rows = tso.layers.EmbeddingCollection(tables, activity_regularizer=penalty)(ids)
    user, item = rows["user"], rows["item"]
    match = keras.ops.sum(user[:, :-1] * item[:, :-1], axis=1)
    model = keras.Model(ids, mean + match + user[:, -1] + item[:, -1])
    model.compile(tso.optimizers.Adam(0.005), "mse")
    return model


def main(path: Path) -> None:
    data = ratings.read(path)
    order = np.random.default_rng(SEED.value).permutation(len(data.user))
    test, train = np.split(order, [len(order) // 10])
    mean = float(data.rating[train].mean())
    print(f"{'the mean rating':<16} RMSE {np.sqrt(np.mean((data.rating[test] - mean) ** 2)):.4f}")

    given = {"user": data.user, "item": data.item}
    numbered = {name: np.unique(ids, return_inverse=True)[1] for name, ids in given.items()}
    for kind, columns in ("index", numbered), ("dynamic", given):
        keras.utils.set_random_seed(SEED.value)
        tables = {
            name: tso.Table(ids.max() + 1, DIM.value + 1, ids=kind)
            for name, ids in numbered.items()
        }
        model = factorization(tables, mean)
        x, held_out = ({name: ids[part] for name, ids in columns.items()} for part in (train, test))
        model.fit(x, data.rating[train], 256, EPOCHS.value, verbose=0)
        errors = model.predict(held_out, 4096, verbose=0) - data.rating[test]
        print(f"{kind + ' ids':<16} RMSE {np.sqrt(np.mean(errors**2)):.4f}")


if __name__ == "__main__":
    program.run(main, ratings.generate)
