"""`tso.callbacks.Checkpoint` with no strategy. See also tests/distribute."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_equal, int_input


class Stop(keras.callbacks.Callback):
    def __init__(self, epoch, batch):
        super().__init__()
        self.place, self.epoch = (epoch, batch), 0

    def on_epoch_begin(self, epoch, logs=None):
        self.epoch = epoch

    def on_train_batch_begin(self, batch, logs=None):
        if (self.epoch, batch) >= self.place:
            raise KeyboardInterrupt


def run(folder, *callbacks, steps_per_execution=1, is_counted=True):
    keras.utils.set_random_seed(0)
    ids, tables = int_input(1), {"t": tso.Table(2, 2, ids="dynamic")}
    vectors = tso.layers.EmbeddingCollection(tables, concat=True)(ids)
    model = keras.Model(ids, keras.layers.Dense(1, "sigmoid")(keras.layers.Dropout(0.2)(vectors)))
    model.compile(
        tso.optimizers.Adam(0.1), "mse", metrics=["auc"], steps_per_execution=steps_per_execution
    )
    data = tf.data.Dataset.from_tensor_slices(
        (np.arange(24)[:, None] % 11, np.arange(24) % 2)
    ).batch(4)
    data = data if is_counted else data.filter(lambda *_: True)
    saving = tso.callbacks.Checkpoint(folder, every=2)
    history = model.fit(data, epochs=3, shuffle=False, callbacks=[saving, *callbacks], verbose=0)
    return model, history.history


@pytest.mark.parametrize(
    ("stop", "options"),
    [((1, 3), {}), ((1, 0), {"is_counted": False}), ((1, 4), {"steps_per_execution": 2})],
)
def test_a_run_that_was_stopped_goes_on_to_the_bits_of_one_that_was_not(tmp_path, stop, options):
    expected, whole = run(tmp_path / "whole", **options)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "cut", Stop(*stop), **options)
    model, rest = run(tmp_path / "cut", **options)
    assert len(rest["loss"]) >= 2
    assert all(values == whole[name][-len(values) :] for name, values in rest.items())
    for actual, wanted in zip(model.get_weights(), expected.get_weights(), strict=True):
        assert_equal(actual, wanted)
    assert len(list((tmp_path / "cut").glob("*.index"))) == 2
