import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support import assert_config_round_trips, assert_equal, raises
from tf_sparse_ops.layers import StochasticCast


def test_mixed_precision_leaves_the_input_of_the_cast_alone(half):
    out = StochasticCast("int8", seed=0)(tf.fill([10**6], 100.3), training=True)
    assert out.numpy().mean() == pytest.approx(100.3, abs=0.003)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])
def test_the_cast_is_fresh_and_seeded_in_training_and_nearest_otherwise(wrap):
    x = tf.fill([200], 0.4)
    layer, twin = (wrap(StochasticCast("int8", seed=5)) for _ in range(2))
    first, second = layer(x, training=True), layer(x, training=True)
    assert np.any(first != second)
    assert_equal([twin(x, training=True), twin(x, training=True)], [first, second])
    assert_equal(layer(x), np.zeros(200))
    assert StochasticCast("int8")(keras.Input([3])).dtype == "int8"


def test_the_cast_takes_ragged_input_and_training_as_a_tensor():
    layer, x = tf.function(StochasticCast("int8", seed=1)), tf.ragged.constant([[0.4] * 99, []])
    assert layer(x, training=tf.constant(False)).to_list() == [[0] * 99, []]
    assert set(layer(x, training=tf.constant(True)).values.numpy()) == {0, 1}


def test_the_config_round_trips_and_the_shape_can_be_asked_for():
    assert_config_round_trips(StochasticCast, tf.int16, seed=4)
    assert StochasticCast("int8").compute_output_shape((4, 5)) == (4, 5)


def test_a_bad_type_is_named():
    with raises(ValueError, "`target_dtype` = 'float32' is not one of 'int8'"):
        StochasticCast("float32")
