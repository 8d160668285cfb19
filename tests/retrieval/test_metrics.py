import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import invalid

KINDS = [getattr(tso.metrics, name) for name in ("HitRate", "Recall", "MRR", "NDCG")]


def by_hand(true, ranked, k):
    true, ranked = set(true) - {-1}, list(ranked[:k])
    ranks = np.array([ranked.index(each) + 1 for each in true if each in ranked])
    best = sum(1 / np.log2(np.arange(min(len(true), k)) + 2))
    gain = sum(1 / np.log2(ranks + 1))
    return [len(ranks) > 0, len(ranks) / len(true), max(1 / ranks, default=0), gain / best]


@pytest.mark.parametrize("k", [1, 3, 6])
def test_each_is_a_weighted_mean_over_the_queries_that_have_a_true_id(rng, k):
    # These ids would all be equal as floats. Both sides have repeats and padding.
    true, ranked = (rng.integers(-3, 6, (90, width)) for width in (4, 6))
    true, ranked = (np.where(ids < 0, -1, ids + 2**60) for ids in (true, ranked))
    true[:9], weights = -1, rng.random(90)
    counted = (true != -1).any(axis=1)
    each = [by_hand(*pair, k) for pair in zip(true[counted], ranked[counted], strict=True)]
    for kind, expected in zip(KINDS, np.average(each, 0, weights[counted]), strict=True):
        metric = keras.metrics.deserialize(keras.metrics.serialize(kind(k)))
        for part in np.split(np.arange(90), [31]):
            tf.function(metric.update_state)(true[part], ranked[part], weights[part])
        assert float(metric.result()) == pytest.approx(expected, rel=1e-5)


def test_true_ids_may_be_a_list_ragged_or_strings():
    assert float(tso.metrics.MRR(2)([5, -1], [[7, 5], [-1, 2]])) == 0.5
    true = tf.ragged.constant([["a", "b"], [], [""]])
    assert float(tso.metrics.Recall(2)(true, tf.constant([["b", ""]] * 3))) == 0.5


def test_ids_that_could_not_be_compared_are_refused():
    with pytest.raises(TypeError, match="`y_true` must be integers"):
        tso.metrics.HitRate(1).update_state(np.ones(2), [[1], [2]])
    with pytest.raises(TypeError, match="`y_true` is string"):
        tso.metrics.HitRate(1).update_state(["1"], [[1]])
    with pytest.raises(ValueError, match="'hit_rate_at_3' needs 3 ranked ids, but got 2"):
        tso.metrics.HitRate(3).update_state([1], [[1, 2]])
    with invalid("`y_pred` must have shape [2, 1 or more]"):
        tso.metrics.HitRate(1).update_state([1, 2], [[1, 2]])
