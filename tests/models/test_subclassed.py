"""Keras traces a subclassed model on floats to load or save it, whatever it was built with."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_equal, invalid, raises, reloaded

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
IDS = np.array([[1, 2], [3, 3], [0, 1], [2, 0]])
USES = {
    "layer": lambda model, ids: model.bag(ids),
    "bag": lambda model, ids: tso.embedding_bag(model.rows, ids),
    "offsets": lambda model, ids: tso.embedding_bag(model.rows, ids[:, 0], tf.sort(ids[:, 1])),
    "hashed": lambda model, ids: tso.hashed_embedding_bag(
        model.rows, ids, dim=3, padding_id=ids[0, 0]
    ),
    "send": lambda model, ids: tso.send_u_recv(model.rows, ids[:, 0], ids[:, 1]),
    "softmax": lambda model, ids: tso.edge_softmax(model.rows, ids[:, 0]),
    "graph": lambda model, ids: model.gcn(model.rows, tso.Graph(ids[:, 0], ids[:, 1], 4)),
    "ranks": lambda model, ids: tso.rank_attention(
        model.rows, tso.make_rank_offset(ids[:, 0] // 2, ids[:, 1], 1), model.rows[:3]
    ),
}


@keras.saving.register_keras_serializable("tests")
class User(keras.Model):
    def __init__(self, use, **kwargs):
        super().__init__(**kwargs)
        self.use, self.rows, self.out = use, self.add_weight([4, 3]), keras.layers.Dense(2)
        if use == "layer":
            self.bag = tso.layers.EmbeddingBag(4, 3)
        if use == "graph":
            self.gcn = tso.layers.GCNConv(3)

    def call(self, ids):
        return self.out(USES[self.use](self, ids))

    def get_config(self):
        return {"use": self.use}


@pytest.mark.parametrize("use", USES)
def test_its_weights_are_loaded(tmp_path, use):
    expected = (model := User(use))(IDS)
    assert_equal(reloaded(model, tmp_path)(IDS), expected)


def test_it_is_saved_as_a_saved_model_which_refuses_floats_that_lose_ids(tmp_path):
    expected = (model := User("layer"))(IDS)
    tf.saved_model.save(model, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    serve = loaded.signatures["serving_default"]
    assert_equal(*serve(tf.constant(IDS, tf.float32)).values(), expected)
    for bad in 0.5, 2.0**24:
        with invalid("`ids` came as floats"):
            serve(tf.fill([4, 2], bad))


@pytest.mark.parametrize("use", ["layer", "bag"])
def test_floats_that_are_really_given_are_still_refused(use):
    for call in User(use), tf.function(User(use)):
        with raises(TypeError, "`ids` must be integers"):
            call(IDS.astype(np.float32))
