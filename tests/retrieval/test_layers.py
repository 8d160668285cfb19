import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.retrieval import reference
from tests.support import assert_config_round_trips, int_input, invalid, raises, reloaded
from tf_sparse_ops import layers


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("causal", [True, False])
def test_attention_has_the_weights_and_results_of_keras(rng, causal):
    x, mask = rng.normal(size=[4, 6, 5]).astype(np.float32), rng.random([4, 6]) < 0.6
    theirs = keras.layers.MultiHeadAttention(2, 3, 4, bias_initializer="random_normal")
    expected = theirs(x, x, attention_mask=mask[:, None], use_causal_mask=causal).numpy()
    ours = layers.SequenceAttention(2, 3, causal, value_dim=4)
    ours.build(x.shape)
    ours.set_weights(theirs.get_weights())
    close(ours(x, mask=mask), expected * mask[..., None])
    close(ours(tf.ragged.boolean_mask(x, mask)).values, expected[mask])
    close(ours(x), theirs(x, x, use_causal_mask=causal))


def test_a_seeded_initializer_gives_each_projection_its_own_values():
    layer = layers.SequenceAttention(1, 2, kernel_initializer=keras.initializers.GlorotUniform(1))
    layer.build((None, None, 2))
    assert len({kernel.tobytes() for kernel in layer.get_weights()[::2]}) == 4


def test_a_block_of_stock_layers_ignores_the_padding_of_a_collection(rng, tmp_path):
    attend, norm = layers.SequenceAttention(2, 2, causal=False), keras.layers.LayerNormalization()
    dense, last = keras.layers.Dense(4), layers.PerPlace(keras.layers.Dense(3))

    def blocks(x):
        for _ in range(2):
            x = dense(norm(keras.layers.Add()([x, attend(x)])))
        return keras.layers.GlobalAveragePooling1D()(last(x))

    ids, feature = int_input(None), tso.Feature("t", "single", padding_id=0, max_length=6)
    embed = layers.EmbeddingCollection({"t": tso.Table(9, 4)}, {"f": feature})
    model, short = keras.Model(ids, blocks(embed({"f": ids})["f"])), rng.integers(1, 9, (5, 3))
    padded = reloaded(model, tmp_path).predict(np.pad(short, [(0, 0), (2, 1)]), verbose=0)
    close(padded, blocks(tf.gather(embed.get_table("t"), short)))


def test_retrieval_adds_the_mean_loss_of_the_places_that_have_a_target(rng):
    queries, items, log_q = (rng.normal(size=s).astype("f") for s in ([5, 3], [4, 3], [4]))
    ids, rows = np.array(["w", "x", "y", "z"]), np.array([2, -1, 0, 3, 3])
    targets = tf.RaggedTensor.from_row_lengths(np.where(rows < 0, "", ids[rows]), [2, 0, 3])
    layer, seen = layers.Retrieval(4, temperature=0.5), tf.constant([["x"], ["?"], [""]])
    best = layer(targets.with_values(queries), items, targets, tf.constant(ids), log_q, seen)
    losses = reference.softmax_loss(queries, items, rows, np.zeros(5), log_q, temperature=0.5)[0]
    close(layer.losses, [losses.sum() / 4])
    _, found = reference.top_k([queries[1], np.zeros(3), queries[4]], items, 4, [[1], [], []])
    assert best.numpy().astype(str).tolist() == np.where(found < 0, "", ids[found]).tolist()


def test_a_target_that_no_item_has_is_named():
    rows = tf.ones([2, 1])
    with invalid("`targets[1]` = 7 is not among the items' ids"):
        layers.Retrieval(1)(rows, rows, tf.constant([5, 7]), tf.constant([5, 6]))
    with invalid("`targets[0]` = 7 is not among the items' ids"):
        layers.Catalogue([5, 6], negatives=1)(tf.constant([7]), training=True)
    with pytest.raises(TypeError, match="`exclude` is string"):
        layers.Retrieval(1)(rows, rows, ids=tf.constant([5, 6]), exclude=tf.constant([["5"]] * 2))


@pytest.mark.parametrize("negatives", [0, 3])
def test_log_q_is_how_often_an_item_is_a_candidate(rng, negatives):
    catalogue, shares = layers.Catalogue(np.arange(6) * 10, negatives), 2.0 ** -np.r_[1:6, 5]
    step, seen, claimed = tf.function(lambda x: catalogue(x, training=True)), np.zeros(6), {}
    for batch in rng.choice(6, (2000, 4), p=shares) * 10:
        ids, log_q = (each.numpy() for each in step(batch))
        assert set(batch) <= set(ids)
        seen[ids // 10] += 1 / 2000
        claimed |= dict(zip(ids // 10, np.exp(log_q), strict=True))
    np.testing.assert_allclose([claimed[row] for row in range(6)], seen, atol=0.03)


def two_towers(ids, negatives):
    kind = "string" if ids.dtype.kind == "U" else "int64"
    user, target = int_input(name="user"), keras.Input([], dtype=kind, name="target", optional=True)
    candidates, log_q = layers.Catalogue(ids, negatives)(target)
    tables = dict.fromkeys(["user", "item"], tso.Table(4, 16, ids="dynamic"))
    vectors = layers.EmbeddingCollection(tables, name="embed")({"user": user, "item": candidates})
    best = layers.Retrieval(3)(vectors["user"], vectors["item"], target, candidates, log_q)
    model = keras.Model({"user": user, "target": target}, best)
    model.compile(tso.optimizers.Adam(0.1), metrics=[tso.metrics.HitRate(1)])
    return model


@pytest.mark.parametrize(
    ("ids", "negatives", "kernels"),
    [(np.arange(40) * 2**55 - 2**58, None, True), (np.arange(40).astype(str), 2, False)],
)
def test_two_towers_train_evaluate_reload_and_answer_with_ids(ids, negatives, kernels, tmp_path):
    model, users = two_towers(ids, negatives), np.arange(200) % 20
    targets = tf.constant(ids[2 * users])
    data = tf.data.Dataset.from_tensor_slices(({"user": users, "target": targets}, targets))
    model.fit(data.batch(10), epochs=2, shuffle=False, verbose=0)
    copy = reloaded(model, tmp_path)
    for each in model, copy:
        each.fit(data.shuffle(200, 0).batch(10), shuffle=False, verbose=0)
    scores = [each.evaluate(data.batch(7), verbose=0, return_dict=True) for each in (model, copy)]
    assert scores[0] == scores[1]
    assert scores[0]["hit_rate_at_1"] == 1

    tso.export(copy, tmp_path / "served", kernels=kernels)
    served = tf.saved_model.load(tmp_path / "served")
    expected = model.predict({"user": users, "target": None}, verbose=0)
    np.testing.assert_array_equal(expected[:, 0], targets)
    np.testing.assert_array_equal(served.serve({"user": users}), expected)
    (answer,) = served.signatures["serving_default"](user=tf.constant(users)).values()
    np.testing.assert_array_equal(answer, expected)


def test_a_sampled_loss_reads_only_its_candidates_rows(half):
    model = two_towers(np.arange(1000), negatives=5)
    batch = {"user": np.arange(4), "target": np.array([7, 7, 8, 900])}
    model.train_on_batch(batch, batch["target"])
    assert 3 <= model.get_layer("embed").stats("item")["size"] <= 8


def test_several_replicas_are_refused(strategy):
    with strategy.scope():
        layer, rows = layers.Retrieval(1), tf.ones([2, 1])
    with pytest.raises(ValueError, match="each replica another loss"):
        strategy.run(lambda: layer(rows, rows, tf.constant([0, 1])))


def test_configs_keep_every_argument():
    assert_config_round_trips(layers.Retrieval, 3, 0.5)
    assert_config_round_trips(
        layers.SequenceAttention, 2, 3, False, value_dim=4, use_bias=False, activation="silu"
    )


def test_queries_that_have_lost_their_mask_are_refused():
    x = keras.layers.Masking()(tf.constant([[[1.0], [0.0]]]))
    search, items = tso.layers.Retrieval(1), tf.constant([[-1.0], [1.0]])
    assert search(keras.layers.Add()([x, x]), items).numpy().tolist() == [[1]]
    with raises(ValueError, "write `keras.layers.Add()([x, y])`"):
        search(x + x, items)
    with raises(TypeError, "`targets` must be dense"):
        search(x, items, tf.ragged.constant([[1]]))


def test_a_catalogue_whose_ids_are_left_out_is_refused():
    target = keras.Input([], dtype="int64")
    ids, _ = tso.layers.Catalogue([1, 2])(target)
    items = tso.layers.EmbeddingBag(3, 2, "single")(ids)
    with raises(ValueError, "Pass the `ids` that `Catalogue` gave"):
        tso.layers.Retrieval(1)(keras.Input([2]), items, target)
