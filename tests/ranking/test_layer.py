import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_config_round_trips, assert_equal, int_input, raises
from tf_sparse_ops.layers import RankAttention


def test_rank_attention_builds_the_table_that_it_could_be_given(rng):
    layer, x = RankAttention(5, kernel_regularizer="l2"), rng.normal(size=(4, 3)).astype(np.float32)
    pages, ranks = np.array([8, 9, 8, 8]), np.array([3, 1, 1, 2])
    table = tso.make_rank_offset(pages, ranks, 3)
    assert_equal(layer(x, page_ids=pages, ranks=ranks), tso.rank_attention(x, table, layer.kernel))
    assert_equal(layer(x, table), tso.rank_attention(x, table, layer.kernel))
    assert layer.kernel.shape == (27, 5)
    assert len(layer.losses) == 1


def test_the_config_round_trips_and_the_shape_can_be_asked_for():
    assert_config_round_trips(RankAttention, 4, 2, "he_normal", "l1", "unit_norm", trainable=False)
    assert RankAttention(7).compute_output_shape((4, 5)) == (4, 7)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: RankAttention(2)(keras.Input([3]), keras.Input([7])), TypeError, 'dtype="int64"'),
        (lambda: RankAttention(2)(keras.Input([3]), int_input(5)), ValueError, "`max_rank` = 3"),
        (lambda: RankAttention(2)(tf.ones([1, 3])), ValueError, "either `rank_offset`, or both"),
        (lambda: RankAttention(2)(tf.ones([1, 3]), ranks=tf.constant([1])), ValueError, "or both"),
    ],
)
def test_bad_arguments_are_named(make, error, message):
    with raises(error, message):
        make()
