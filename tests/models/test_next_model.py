"""`tso.warm_start` into a model that has changed."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_close, assert_equal, int_input, raises, reloaded, to_numpy
from tf_sparse_ops import Feature, Table, layers

TABLES = {
    "user": Table(4, 3, ids="dynamic", shared_rows=2, admit_after=2),
    "item": Table(20, 2),
    "tag": Table(16, 1, ids="hash"),
}


def make_model(tables, join="concatenate", dense=tso.optimizers.Adam):
    inputs = {name: int_input(2, name=name) for name in tables} | {
        "price": keras.Input([2], name="price")
    }
    features = {name: Feature(name, "single" if name == "item" else "mean") for name in tables}
    vectors = layers.EmbeddingCollection(tables, features, True, name="embed")(inputs)
    if join == "concatenate":
        hidden = keras.layers.Dense(5, "tanh")(
            keras.layers.Concatenate()([inputs["price"], vectors])
        )
    else:
        hidden = layers.ConcatDense(5, "tanh")([vectors, inputs["price"]])
    model = keras.Model(inputs, keras.layers.Dense(1)(hidden))
    model.compile(tso.optimizers.Split(tso.optimizers.Adagrad(0.1), dense(0.1)), "mse")
    return model


def draw(rng, model):
    ids = {name: rng.integers(20, size=[24, 2]) for name in ("user", "item", "tag", "city")}
    x = ids | {"user": rng.integers(40, size=[24, 2]), "price": rng.normal(size=[24, 2])}
    return {name: x[name] for name in model.input}, rng.normal(size=24)


def trained_old(rng, **options):
    old = make_model(TABLES, **options)
    old.train_on_batch(*draw(rng, old))
    return old


@pytest.mark.parametrize("join", ["concatenate", "concat_dense"])
def test_a_model_with_more_and_reordered_features_starts_with_the_old_answers(rng, tmp_path, join):
    old = reloaded(trained_old(rng), tmp_path)
    model = make_model({"city": Table(20, 4)} | dict(reversed(TABLES.items())), join)
    assert tso.warm_start(model, old) == ["city"]
    x, _ = draw(rng, model)
    assert_close(model(x), to_numpy(old({name: x[name] for name in old.input})))


@pytest.mark.parametrize("dense", [tso.optimizers.Adam, keras.optimizers.Adam])
def test_larger_tables_train_on_as_the_old_ones_would(rng, dense):
    old = trained_old(rng, dense=dense)
    larger = {
        "user": Table(500, 3, ids="dynamic", shared_rows=2, admit_after=2, num_shards=2),
        "item": Table(30, 2),
    }
    model = make_model(dict(reversed((TABLES | larger).items())), dense=dense)
    assert tso.warm_start(model, old) == []
    for _ in range(2):
        x, y = draw(rng, model)
        for each in model, old:
            each.train_on_batch(x, y)
    embed, old_embed = model.get_layer("embed"), old.get_layer("embed")
    assert_equal(embed.vocabulary("user"), old_embed.vocabulary("user"))
    assert embed.evict(1) == old_embed.evict(1) > 0
    assert_close(model(x), to_numpy(old(x)))


def test_it_names_what_did_not_come_over(rng):
    old = trained_old(rng)
    fewer = Table(2, 3, ids="dynamic", shared_rows=2, max_rows=3)
    model = make_model({"user": fewer, "tag": Table(17, 1, ids="hash")})
    assert tso.warm_start(model, old) == ["user", "tag", "item"]
    kept = tf.constant(model.get_layer("embed").vocabulary("user"))
    assert len(kept) == 3
    rows = (each.get_layer("embed") for each in (model, old))
    vectors = [
        dict(zip(e.vocabulary("user"), e.get_table("user").tolist(), strict=True)) for e in rows
    ]
    assert vectors[0].items() <= vectors[1].items()
    with raises(ValueError, "has been built"):
        tso.warm_start(keras.Sequential([keras.layers.Dense(1)]), old)


def test_a_bag_layer_comes_over_unless_it_hashes_otherwise():
    def bags(seed, shards):
        bag = layers.HashedEmbeddingBag(64, 4, seed=seed, num_shards=shards, name="bag")
        return keras.Sequential([int_input(2), bag])

    old, same, other = bags(0, 1), bags(0, 2), bags(1, 1)
    assert tso.warm_start(same, old) == []
    assert_equal(same(np.array([[5, 6]])), to_numpy(old(np.array([[5, 6]]))))
    assert tso.warm_start(other, old)[0].endswith("bag/embeddings")
