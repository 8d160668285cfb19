"""Predicts clicks on generated result pages, with and without rank attention.

An item is clicked for being better than those shown beside it, above all those shown before it.

python -m python.examples.result_pages
"""

import keras
import numpy as np
import tensorflow as tf
from absl import app

import tf_sparse_ops as tso

FEATURES, MAX_RANK, PAGES_PER_BATCH = 8, 3, 64


def pages(count: int, seed: int) -> tf.data.Dataset:
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, MAX_RANK, FEATURES)).astype(np.float32)
    quality = x @ np.linspace(-1, 1, FEATURES)
    rivalry = np.array([[1.0, -0.3, -0.1], [-0.9, 1.0, -0.3], [-0.6, -0.9, 1.0]])
    clicks = rng.logistic(size=quality.shape) < quality @ rivalry.T
    page_ids, places = np.indices(quality.shape)
    items = [array.reshape(-1, *array.shape[2:]) for array in (x, page_ids, places + 1, clicks)]
    # A batch holds whole pages: `fit` on arrays would shuffle them apart.
    return tf.data.Dataset.from_tensor_slices((tuple(items[:3]), items[3])).batch(
        PAGES_PER_BATCH * MAX_RANK
    )


def click_model(*, with_attention: bool) -> keras.Model:
    x = keras.Input([FEATURES])
    page_ids, ranks = keras.Input([], dtype="int64"), keras.Input([], dtype="int64")
    parts = [x, keras.ops.one_hot(ranks - 1, MAX_RANK)]
    if with_attention:
        parts.append(tso.layers.RankAttention(8, MAX_RANK)(x, page_ids=page_ids, ranks=ranks))
    hidden = keras.layers.Dense(32, "relu")(keras.ops.concatenate(parts, axis=1))
    model = keras.Model([x, page_ids, ranks], keras.layers.Dense(1, "sigmoid")(hidden))
    model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy", metrics=["auc"])
    return model


def main(_: list[str]) -> None:
    report = []
    for name, with_attention in (("without", False), ("with", True)):
        keras.utils.set_random_seed(0)
        model = click_model(with_attention=with_attention)
        model.fit(pages(4000, seed=0), epochs=3, shuffle=False, verbose=2)
        _loss, auc = model.evaluate(pages(2000, seed=1), verbose=0)
        report.append(f"{name:<7} rank attention: AUC {auc:.4f}")
    print("\n".join(report))


if __name__ == "__main__":
    app.run(main)
