"""The id 7 and the id "7" have different rows, so a feature keeps to one of the two kinds."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support import assert_equal, raises, reloaded
from tests.support.files import every_file
from tf_sparse_ops import Feature, Table, layers

IDS = {"integers": tf.constant([[7, 8]], tf.int64), "strings": tf.constant([["7", "8"]])}
KINDS = "bag", "fields", "named_fields", "hash", "dynamic"
every_layer = pytest.mark.parametrize("kind", KINDS)
both_ways = pytest.mark.parametrize(("first", "second"), [tuple(IDS), tuple(IDS)[::-1]])


@keras.saving.register_keras_serializable("tests")
class Embeds(keras.Model):
    def __init__(self, kind, padding_id=None, **kwargs):
        super().__init__(**kwargs)
        self.kind, options = kind, {"padding_id": padding_id}
        if kind == "bag":
            self.embed = layers.HashedEmbeddingBag(99, 2, **options)
        elif "fields" in kind:
            self.embed = layers.HashedFields(
                99, 2, fields=["f"] * ("named" in kind) or None, **options
            )
        else:
            features = {"f": Feature("t", **options)}
            self.embed = layers.EmbeddingCollection({"t": Table(9, 2, ids=kind)}, features, True)

    def call(self, ids, training=False):
        return self.embed(ids if self.kind == "bag" else {"f": ids})

    def get_config(self):
        return {"kind": self.kind}


def refused(first, second):
    return raises(TypeError, f"is given {second}, but its table has only met {first}")


@every_layer
@both_ways
def test_a_feature_cannot_change_its_kind(kind, first, second):
    (model := Embeds(kind))(IDS[first], training=True)
    for call in model, model.predict_on_batch:
        with refused(first, second):
            call(IDS[second])
    assert_equal(model(tf.RaggedTensor.from_tensor(IDS[first])), model(IDS[first]))


@every_layer
@every_file
def test_files_remember_the_kind_whatever_the_model_was_built_on(tmp_path, kind, carry):
    (saved := Embeds(kind))(IDS["strings"], training=True)
    (built := Embeds(kind))(IDS["integers"])
    carry(saved, built, tmp_path)
    for loaded in built, reloaded(saved, tmp_path):
        with refused("strings", "integers"):
            loaded(IDS["integers"])
        assert_equal(loaded(IDS["strings"]), saved(IDS["strings"]))

    (traced := Embeds(kind)).predict_on_batch(IDS["integers"])
    with pytest.raises((TypeError, ValueError), match="has only met strings"):
        carry(saved, traced, tmp_path)


def test_two_features_of_one_table_may_differ():
    collection = layers.EmbeddingCollection({"t": Table(9, 2, ids="hash")}, dict.fromkeys(IDS, "t"))
    inputs = {name: keras.Input([2], dtype=ids.dtype.name, name=name) for name, ids in IDS.items()}
    bag = layers.HashedEmbeddingBag(99, 2)
    outputs = [collection(inputs), layers.HashedFields(99, 2)(inputs), *map(bag, inputs.values())]
    model = keras.Model(inputs, outputs)
    np.testing.assert_allclose(model(IDS)[-1], model.predict_on_batch(IDS)[-1])


def test_set_table_counts_for_strings_but_integers_may_be_their_hashes():
    (first := Embeds("dynamic")).embed.set_table("t", [[1, 2]], ids=["7"])
    with refused("strings", "integers"):
        first(IDS["integers"])
    (second := Embeds("dynamic")).embed.set_table("t", [[1, 2]], first.embed.vocabulary("t"))
    assert_equal(second(IDS["strings"]), [[1, 2]])


@every_layer
def test_an_integer_padding_id_for_strings_is_refused(kind):
    with raises(ValueError, "`padding_id` = 0 matches no string"):
        Embeds(kind, padding_id=0)(IDS["strings"])
