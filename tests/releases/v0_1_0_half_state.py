"""The files in tests/saved/0.1.0_half_state, whose optimizers kept their state in half types.

Release 0.1.0 wrote them by running this file, in which its defaults are now spelt out.
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from tf_sparse_ops import layers, optimizers

IDS, LABELS = np.array([[1, 0], [2, 2], [4, 1]]), np.array([1, -1, 0.5], np.float32)
OPTIMIZERS = {
    "ftrl": lambda: optimizers.Ftrl(0.3, warm_start=False),
    "ftrl_options": lambda: optimizers.Ftrl(
        0.3, warm_start=False, use_ema=True, gradient_accumulation_steps=2
    ),
    "rowwise_options": lambda: optimizers.RowwiseAdagrad(
        use_ema=True, gradient_accumulation_steps=2
    ),
}


def model(optimizer):
    ids = keras.Input([2], dtype="int64")
    bags = [layers.EmbeddingBag(5, 2, dtype=dtype)(ids) for dtype in ("float16", "bfloat16")]
    total = sum(keras.ops.cast(bag, "float32") for bag in bags)
    built = keras.Model(ids, keras.layers.Dense(1)(total))
    built.compile(OPTIMIZERS[optimizer](), "mse")
    built.optimizer.build(built.trainable_weights)
    return built


def state_of(model):
    variables = model.variables + model.optimizer.variables
    return np.concatenate([each.numpy().astype(np.float64).ravel() for each in variables])


if __name__ == "__main__":
    for name in OPTIMIZERS:
        (folder := Path(sys.argv[1]) / name).mkdir(parents=True)
        trained = model(name)
        for _ in range(3):
            trained.train_on_batch(IDS, LABELS)
        trained.save(folder / "model.keras")
        trained.save_weights(folder / "model.weights.h5")
        tf.train.Checkpoint(model=trained).write(str(folder / "checkpoint"))
        np.savetxt(folder / "state.txt", state_of(trained), "%.17g")
