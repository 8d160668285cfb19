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


def pages(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The items' features, `[pages, MAX_RANK, FEATURES]`, and their clicks."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, MAX_RANK, FEATURES)).astype(np.float32)
    # A page shows two or three items. `Masking` takes a row of zeros for an absent one.
    x[rng.random(count) < 0.25, -1] = 0
    quality = x @ np.linspace(-1, 1, FEATURES)
    rivalry = np.array([[1.0, -0.3, -0.1], [-0.9, 1.0, -0.3], [-0.6, -0.9, 1.0]])
    clicks = rng.logistic(size=quality.shape) < quality @ rivalry.T
    return x, clicks[..., None].astype(np.float32)


class WithPosition(keras.layers.Layer):
    """Appends each item's position, so that the model without attention knows it too."""

    def __init__(self) -> None:
        super().__init__()
        self.supports_masking = True

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.concat([x, tf.eye(MAX_RANK, batch_shape=tf.shape(x)[:1])], axis=2)


def click_model(*, with_attention: bool) -> keras.Model:
    page = keras.Input([MAX_RANK, FEATURES])
    items = keras.layers.Masking()(page)
    x = WithPosition()(items)
    if with_attention:
        x = keras.layers.Concatenate()([x, tso.layers.RankAttention(8, MAX_RANK)(items)])
    model = keras.Model(page, keras.layers.Dense(1, "sigmoid")(keras.layers.Dense(32, "relu")(x)))
    model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy", weighted_metrics=["auc"])
    return model


def main(_: list[str]) -> None:
    report = []
    for name, with_attention in (("without", False), ("with", True)):
        keras.utils.set_random_seed(0)
        model = click_model(with_attention=with_attention)
        # A row is a page, so `fit` may shuffle and batch the rows as it likes.
        model.fit(*pages(4000, seed=0), PAGES_PER_BATCH, epochs=3, verbose=2)
        _loss, auc = model.evaluate(*pages(2000, seed=1), verbose=0)
        report.append(f"{name:<7} rank attention: AUC {auc:.4f}")
    print("\n".join(report))


if __name__ == "__main__":
    app.run(main)
