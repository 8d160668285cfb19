"""Writes this version's folder in tests/saved, from its builder: `python -m tests.releases.files`.

A builder, such as v0_1_0.py, has `INPUTS`, `LABELS`, `model()` and `checkpoint_of(model)`.
"""

import importlib
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support.local_cluster import local_cluster

FOLDER = Path(__file__).parent.with_name("saved")
NEXT_RELEASE = tso.__version__.partition(".dev")[0]


def builder_of(version):
    return importlib.import_module(f"tests.releases.v{version.replace('.', '_')}")


def saved_model_of(builder, model):
    def train(inputs, labels):
        with tf.GradientTape() as tape:
            loss = model.optimizer.scale_loss(
                model.compute_loss(y=labels, y_pred=call(inputs, True))
            )
        model.optimizer.apply(tape.gradient(loss, model.trainable_weights))

    def call(inputs, training=False):
        return model(inputs, training=training)

    specs = [tf.TensorSpec.from_tensor(tf.constant(array)) for array in builder.INPUTS]
    module = tf.Module()
    state = model.variables + model.metrics_variables + model.optimizer.variables
    module.state = [variable.value for variable in state]
    module.predict_on_batch = tf.function(lambda inputs: call(inputs), [specs], autograph=False)
    module.train_on_batch = tf.function(
        train, [specs, tf.TensorSpec(builder.LABELS.shape)], autograph=False
    )
    return module


def outputs_around_a_step(builder, model):
    """The second depends on the state of every optimizer and random stream."""
    before = model.predict_on_batch(builder.INPUTS)
    model.train_on_batch(builder.INPUTS, builder.LABELS)
    return np.array([before, model.predict_on_batch(builder.INPUTS)])


def write(builder, folder):
    folder.mkdir(parents=True)
    keras.utils.set_random_seed(0)
    model = builder.model()
    model.train_on_batch(builder.INPUTS, builder.LABELS)
    model.save(folder / "model.keras")
    builder.checkpoint_of(model).write(str(folder / "checkpoint"))
    tf.saved_model.save(saved_model_of(builder, model), folder / "saved_model")
    np.savetxt(folder / "outputs.txt", outputs_around_a_step(builder, model)[..., 0], "%.9g")


def write_by_a_cluster(folder):
    folder.mkdir()
    with local_cluster({"worker": 2}, "-m", "tests.releases.cluster_files", folder) as tasks:
        for task in tasks["worker"]:
            task.finish()


if __name__ == "__main__":
    write(builder_of(NEXT_RELEASE), FOLDER / NEXT_RELEASE)
    write_by_a_cluster(FOLDER / NEXT_RELEASE / "cluster")
