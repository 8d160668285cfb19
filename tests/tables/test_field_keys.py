"""Which feature of a dict is which field of a `HashedFields`."""

import re

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import (
    assert_close,
    assert_equal,
    int_input,
    raises,
    reloaded,
    to_numpy,
)
from tests.support.files import KERAS_RETRIES, every_file
from tf_sparse_ops.layers import HashedFields

pytestmark = pytest.mark.filterwarnings("error::UserWarning", KERAS_RETRIES)
COLUMNS = list(np.arange(36).reshape(12, 3))


def functional(keys, **options):
    inputs = [int_input() for _ in keys]
    return keras.Model(
        inputs, HashedFields(999, 4, **options)(dict(zip(keys, inputs, strict=True)))
    )


@keras.saving.register_keras_serializable("tests")
class WithNumberedFields(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.fields = HashedFields(999, 4)

    def call(self, features):
        return self.fields(features)


@pytest.mark.parametrize("key", [int, str])
def test_the_order_of_keys_that_are_numbers_survives_a_file_and_a_config(tmp_path, key):
    keys = [key(number) for number in range(12)]
    model, features = functional(keys), dict(zip(keys, COLUMNS, strict=True))
    expected = to_numpy(model(COLUMNS))
    assert_equal(model.layers[-1]([features[each] for each in sorted(keys)]), expected)
    assert_equal(reloaded(model, tmp_path)(COLUMNS), expected)
    (copy := keras.models.model_from_json(model.to_json())).set_weights(model.get_weights())
    assert_equal(copy(COLUMNS), expected)

    expected = to_numpy((model := WithNumberedFields())(features))
    loaded = reloaded(model, tmp_path)
    assert_equal(loaded({str(name): ids for name, ids in features.items()}), expected)
    assert_equal(loaded(features), expected)


def test_a_file_that_does_not_say_whether_its_keys_were_integers_needs_the_code(tmp_path):
    (saved := functional(range(12))).save_weights(path := tmp_path / "model.weights.h5")
    with h5py.File(path, "r+") as file:
        del file["layers/hashed_fields/vars/notes"]  # As 0.1.0 wrote it.
    (integers := functional(range(12))).load_weights(path)
    assert_equal(integers(COLUMNS), saved(COLUMNS))
    config = re.sub(r'"format_version": 3, |, "key_order": \[.*?\]', "", saved.to_json())
    with raises(ValueError, "Make the model with its own code, and call `load_weights`"):
        keras.models.model_from_json(config).load_weights(path)


def test_other_keys_are_refused_in_a_call():
    (layer := HashedFields(999, 4))({"age": COLUMNS[0], "city": COLUMNS[1]})
    for keys in ["years", "city"], ["city"], ["age", "city", "job"]:
        with raises(ValueError, "was built with the keys ['age', 'city']"):
            layer(dict.fromkeys(keys, COLUMNS[0]))


@every_file
def test_other_keys_are_refused_in_a_file(tmp_path, carry):
    saved = functional(["age", "city"])
    with raises(ValueError, "was trained with the keys ['age', 'city']"):
        carry(saved, functional(["years", "city"]), tmp_path)
    with raises(ValueError, "trained without `fields`"):
        carry(saved, functional(["age", "city"], fields=["age", "city"]), tmp_path)


def test_a_named_field_has_the_seed_of_its_name_in_any_place_and_layout():
    seeds = {
        "user": 0x638DD47B9A5CDFAF,
        "7": 0x828F78CECA1750E7,
    }  # The 8-byte BLAKE2b of each, little-endian.
    layer, (user, seven) = HashedFields(999, 4, seed=5, fields=["user", 7]), COLUMNS[:2]
    layer.build()
    vectors = [
        tso.hashed_embedding_bag(layer.embeddings, ids[:, None], dim=4, seed=(seed + 5) % 2**64)
        for ids, seed in zip((user, seven), seeds.values(), strict=True)
    ]
    for ids in {"7": seven, "other": user, "user": user}, [user, seven], tf.stack([user, seven], 1):
        assert_close(layer(ids), np.stack(vectors, axis=1))


def test_named_fields_keep_their_vectors_when_one_is_added(tmp_path):
    saved = functional(["b", "c"], fields=["c", "b"])
    saved.save(path := tmp_path / "model.keras")
    assert keras.saving.load_model(path).layers[-1].fields == ["c", "b"]
    (grown := functional(["b", "c", "a"], fields=["a", "c", "b"])).load_weights(path)
    assert_equal(grown(COLUMNS[:3])[:, 1:], saved(COLUMNS[:2]))


def test_names_that_do_not_fit_are_refused():
    with raises(ValueError, "`ids` lacks the fields ['b']"):
        HashedFields(999, 4, fields=["a", "b"])({"a": COLUMNS[0]})
    with raises(ValueError, "`fields` has 2 names, but `ids` has 3 features"):
        HashedFields(999, 4, fields=["a", "b"])(COLUMNS[:3])
    with raises(ValueError, "`fields` must name each field once"):
        HashedFields(999, 4, fields=[1, "1"])
    with raises(TypeError, "`fields` must be a list"):
        HashedFields(999, 4, fields="ab")
