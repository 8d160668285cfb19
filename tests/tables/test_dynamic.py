"""Dynamic tables: admission, eviction, and the map against a dict."""

import concurrent.futures

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_equal, forms, int_input, raises, to_numpy
from tests.tables.features_reference import DictMap
from tf_sparse_ops import Feature, Table, optimizers
from tf_sparse_ops.layers import EmbeddingCollection


def fixed(rows):
    return {"max_rows": rows, "when_full": "keep"}


def dynamic(rows, dim=1, feature="t", **options):
    layer = EmbeddingCollection(
        {"t": Table(rows, dim, ids="dynamic", **options)}, {"t": feature}, True
    )
    layer.build()
    return layer


def call(layer, ids, training=True):
    return layer({"t": tf.constant(ids, dtype=None if len(ids) else tf.int64)}, training=training)


def model_of(layer, optimizer):
    inputs = {"t": int_input(name="t")}
    model = keras.Model(inputs, layer(inputs))
    model.compile(optimizer, "mse")
    return model


@pytest.mark.parametrize(("scale", "admit_after"), [(1, 1), (2**40, 1), (-(2**56), 3)])
def test_the_map_follows_a_dict_through_churn(rng, in_form, scale, admit_after):
    layer, expected = dynamic(50, admit_after=admit_after, **fixed(50)), DictMap(50, admit_after)
    train = in_form(lambda ids: layer({"t": ids}, training=True))
    look = in_form(lambda ids: layer({"t": ids}))
    evict = layer.evict if in_form.name == "native" else forms.in_form(layer.evict, "eager")
    # Fewer than would make it forget counts.
    everyone, sizes = np.arange(-20, 70 if admit_after == 1 else 32) * scale, set()
    for step in range(60 if in_form.name == "native" else 20):
        ids = rng.choice(everyone, 40)
        expected.train(ids)
        vectors = train(tf.constant(ids))
        assert layer.vocabulary("t").tolist() == expected.vocabulary()
        assert_equal(vectors != 0, [[id_ in expected.rows] for id_ in ids])
        sizes.add(len(expected.rows))
        if step % 4 == 3:
            unseen_for = rng.integers(4)
            assert evict(unseen_for) == expected.evict(unseen_for)
            held = dict(zip(expected.vocabulary(), layer.get_table("t")[:, 0], strict=True))
            assert_equal(look(tf.constant(everyone)), [[held.get(id_, 0)] for id_ in everyone])
    assert min(sizes) < max(sizes) == 50


def test_lookups_probe_no_further_as_the_map_ages(rng):
    layer = dynamic(4096, **fixed(4096))
    slots = next(weight for weight in layer.weights if weight.name == "slots")
    for age in range(30):
        call(layer, (np.arange(2048) + 2048 * age) * 2**32)
        layer.evict(2)
        taken = slots.numpy() != 0
        assert taken.sum() == len(layer.vocabulary("t"))
        # A lookup ends at the first empty slot.
        runs = np.diff(np.flatnonzero(~taken))
        assert (runs * (runs + 1) / 2).sum() / len(taken) < 3


@pytest.mark.parametrize("admit_after", [2, 255, 300])
def test_counts_never_run_low_and_seldom_high(rng, admit_after):
    layer = dynamic(2000, admit_after=admit_after)
    for ids in np.split(everyone := np.arange(2000) * 2**32, 20):
        call(layer, np.repeat(ids, admit_after - 1))
    assert len(layer.vocabulary("t")) < 20
    assert np.all(call(layer, everyone) != 0)
    assert sum(each.numpy().nbytes for each in layer.non_trainable_weights) <= 48 * 2000


def test_only_training_a_trainable_table_changes_it():
    tables = {name: Table(4, 1, ids="dynamic", trainable=name == "a") for name in "ab"}
    layer, inputs = EmbeddingCollection(tables), dict.fromkeys("ab", tf.constant([5]))
    layer.build()
    before = layer.get_weights()
    for layer.trainable, training in (True, None), (True, False), (False, True):
        assert not any(map(np.any, layer(inputs, training=training).values()))
        np.testing.assert_equal(layer.get_weights(), before)
    layer.trainable = True
    layer(inputs, training=True)
    layer.set_table("b", [[1]], ids=[6])
    assert layer.evict(0) == 1
    assert [layer.vocabulary(name).tolist() for name in "ab"] == [[], [6]]


def test_a_tape_with_no_word_on_training_is_refused():
    class WithoutTraining(keras.Model):
        def call(self, ids):
            return self.embed({"t": ids})

    (model := WithoutTraining()).embed = dynamic(4)
    model.compile(optimizers.Adam(), "mse")
    with raises(ValueError, "Give a subclassed model's `call` a `training` argument"):
        model.fit(np.arange(2), np.ones(2), verbose=0)

    with tf.GradientTape():
        with raises(ValueError, "pass `training=True`"):
            call(layer := dynamic(4), [1], training=False)
        for training in True, False:
            call(layer, [1], training)
        with raises(ValueError, "pass `training=False`"):
            call(layer, [1], training=None)


@pytest.mark.parametrize("how", ["eager", "fit"])
def test_a_full_table_that_keeps_its_ids_counts_those_that_it_turns_away(how):
    layer, ids = dynamic(2, **fixed(2)), np.array([9, 8, 7, 6, 5])
    if how == "fit":
        model_of(layer, keras.optimizers.Adam()).fit({"t": ids}, ids, 1, shuffle=False, verbose=0)
    for id_ in ids if how == "eager" else ():
        call(layer, [id_])
    assert layer.vocabulary("t").tolist() == [9, 8]
    assert layer.stats("t") == {
        "size": 2,
        "capacity": 2,
        "admitted": 2,
        "evicted": 0,
        "turned_away": 3,
    }


def test_ids_without_a_row_are_padding_or_share_rows(in_form):
    features = {name: Feature(name, "mean", input="x", padding_id=-1) for name in "ab"}
    tables = {"a": Table(4, 1, ids="dynamic"), "b": Table(4, 1, ids="dynamic", shared_rows=3)}
    layer = EmbeddingCollection(tables, features)
    for name in tables:
        layer.set_table(name, [[6]], ids=[0])
    layer.trainable_weights[1].value[4:].assign([[10], [20], [30]])
    output = in_form(lambda x: layer({"x": x}))(tf.constant([[0, i, -1] for i in range(1, 40)]))
    assert_equal(output["a"], np.full((39, 1), 6))
    assert set(output["b"].numpy().flat) == {8, 13, 18}


def test_strings_are_their_hashes_and_a_string_can_be_padding():
    layer = dynamic(4, feature=Feature("t", padding_id=""))
    call(layer, [["ann", ""], ["bo", "ann"]])
    hashes = tf.strings.to_hash_bucket_fast(["ann", "bo"], 2**63 - 1)
    assert sorted(layer.vocabulary("t")) == sorted(hashes.numpy())


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("options", [{"ids": "dynamic"}, {"unknown": "skip"}], ids=str)
def test_an_id_with_no_row_keeps_its_place_in_a_sequence(in_form, options, ragged):
    features = {"t": Feature("t", "single", padding_id=0, max_length=4)}
    layer = EmbeddingCollection({"t": Table(4, 1, **options)}, features)
    known = {"ids": [0, 1, 2, 3]} if "ids" in options else {}
    layer.set_table("t", [[9], [1], [2], [3]], **known)
    ids = tf.constant([[1, 7, 2, 3, 0], [3, 1, -1, 2, -2], [0, 7, 0, 1, 0]], tf.int64)

    def run(ids):
        out = layer({"t": tf.RaggedTensor.from_tensor(ids) if ragged else ids})["t"]
        return out[..., 0], out._keras_mask

    vectors, mask = in_form(run)(ids)
    assert_equal(vectors, [[1, 0, 2, 3], [1, 0, 2, 0], [0, 1, 0, 0]])
    assert_equal(mask, [[1, 1, 1, 1], [1, 1, 1, 1], [1, 1, 0, 0]])


def test_evict_in_a_model_with_no_dynamic_table_stops_at_the_first_step():
    model = model_of(EmbeddingCollection({"t": Table(4, 1)}, concat=True), optimizers.Adam())
    with raises(ValueError, '`Evict` found no table with `ids="dynamic"`'):
        model.fit({"t": np.arange(2)}, np.ones(2), callbacks=[tso.callbacks.Evict(1, 99)])


def test_set_table_admits_at_once_or_changes_nothing():
    layer = dynamic(3, admit_after=5, num_shards=2, max_rows=3)
    layer.set_table("t", [[1], [2]], ids=np.array([2**63 + 1, 7], np.uint64))
    for values, ids, message in [
        ([[3], [4]], [8, 9], "2 new ids, but table 't' has 1 free rows"),
        ([[3], [4]], [8, 8], "`ids[1]` = 8 repeats `ids[0]`"),
        ([[3], [4]], [8], "`ids` must have shape (2,)"),
        ([[1e60]], [8], "`values[0, 0]` = 1e+60 is too large for float32"),
        ([[3, 4]], [8], "shape [n, 1]"),
        ([[3], [4], [5]], None, "has 2 that have an id"),
    ]:
        with raises(ValueError, message):
            layer.set_table("t", values, ids)
    layer.set_table("t", [[5], [6]], ids=[8, 7])
    layer.set_table("t", [[4]])
    assert layer.vocabulary("t").tolist() == [1 - 2**63, 7, 8]
    assert_equal(layer.get_table("t"), [[4], [6], [5]])


def test_a_call_that_leaves_a_table_out_ages_it_too():
    layer = EmbeddingCollection({"a": Table(4, 1, ids="dynamic"), "b": Table(4, 1)})
    for name in "abb":
        layer({name: tf.constant([1])}, training=True)
    assert (layer.evict(3), layer.evict(2)) == (0, 1)


def test_an_evicted_id_keeps_its_count_unless_asked():
    layer = dynamic(4, admit_after=2)
    call(layer, [1, 1])
    for reset_counts in False, True:
        assert layer.evict(0, reset_counts=reset_counts) == 1
        call(layer, [1])
        assert len(layer.vocabulary("t")) == 1 - reset_counts


@pytest.mark.filterwarnings("ignore:.*touches the whole table")
@pytest.mark.parametrize(
    "make",
    [
        lambda: optimizers.Adam(amsgrad=True, use_ema=True, gradient_accumulation_steps=2),
        lambda: optimizers.LossScaleOptimizer(optimizers.Ftrl(0.1), 2.0),
        lambda: optimizers.Split(optimizers.RowwiseAdagrad(0.1, 0.5), keras.optimizers.SGD()),
        lambda: optimizers.Split(keras.optimizers.Adagrad(), keras.optimizers.SGD()),
        pytest.param(
            lambda: keras.optimizers.MultiOptimizer(
                keras.optimizers.OptimizerMap(keras.optimizers.Adam())
            ),
            marks=pytest.mark.newest_keras("it has no `MultiOptimizer`"),
        ),
        lambda: keras.optimizers.RMSprop(momentum=0.5, centered=True),
    ],
)
def test_a_freed_row_starts_afresh_in_the_table_and_the_optimizer(make):
    layer, optimizer = dynamic(6, 4, num_shards=2, **fixed(6)), make()
    optimizer.build(layer.trainable_weights)
    slots = [each for each in optimizer.variables if each.shape[:1] == (3,)]
    fresh = [slot.numpy() for slot in slots]
    for ids in range(6), range(6), [0, 3]:
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((call(layer, list(ids)) - 1) ** 2)
        optimizer.apply(tape.gradient(loss, layer.trainable_weights))
    trained, before = [slot.numpy() for slot in slots], layer.get_weights()
    assert layer.evict(1, optimizer) == 4
    for shard, old in zip(layer.trainable_weights, before, strict=False):
        assert_equal(shard[0], old[0])
        assert np.all((np.abs(shard[1:]) <= 0.05) & (shard[1:] != old[1:]))
    assert slots
    for slot, start, old in zip(slots, fresh, trained, strict=True):
        assert_equal(slot[0], old[0])
        if slot.name.endswith("average"):
            start = layer.trainable_weights["shard_1" in slot.name].numpy()
        assert_equal(slot[1:], start[1:])


@pytest.mark.parametrize("steps_per_execution", [1, 2])
def test_the_callback_evicts_on_time_across_epochs(steps_per_execution):
    layer = dynamic(64)
    model = model_of(layer, optimizers.Adam())
    model.compile(optimizers.Adam(), "mse", steps_per_execution=steps_per_execution)
    evict, ids = tso.callbacks.Evict(unseen_for=1, every=4), np.arange(6)
    for first in 0, 6:
        model.fit({"t": first + ids}, ids, 1, shuffle=False, callbacks=[evict], verbose=0)
    assert (layer.vocabulary("t").tolist(), evict.freed) == ([11], 11)


def test_threads_that_train_and_predict_corrupt_nothing():
    layer = dynamic(40_000, initializer="ones")
    spec = [tf.TensorSpec([None], tf.int64)]
    train, look = (
        tf.function(lambda ids, mode=mode: layer({"t": ids}, training=mode), spec)
        for mode in (True, False)
    )
    train(known := np.arange(-100, 0)), look(known)

    def work(thread):
        for step in range(40):
            ids = np.arange(500) + 500 * (step + 20 * (thread % 2))
            assert np.all(to_numpy(train(ids) if thread < 3 else look(known)) == 1)

    with concurrent.futures.ThreadPoolExecutor(5) as pool:
        list(pool.map(work, range(5)))
    assert sorted(layer.vocabulary("t")) == list(range(-100, 30_000))
