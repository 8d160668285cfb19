"""`RankAttention` on `[B, L, F]`."""

import contextlib

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.ranking import reference
from tests.support import (
    assert_close,
    int_input,
    invalid,
    raises,
    reloaded,
    to_numpy,
    traced,
)
from tf_sparse_ops.layers import RankAttention


def random_pages(rng, pages=7, length=4):
    ranks = np.array([rng.permutation(length + 2)[:length] for _ in range(pages)])
    return rng.normal(size=(pages, length, 3)), ranks, rng.random((pages, length)) < 0.7


def in_order(x):
    return np.broadcast_to(np.arange(x.shape[1]) + 1, x.shape[:2])


@pytest.mark.parametrize("form", ["eager", "unknown_sizes", "portable", "xla"])
@pytest.mark.parametrize("given", [(), ("ranks",), ("mask",), ("ranks", "mask")], ids="+".join)
def test_values_and_gradients_match_a_loop_over_each_page(rng, form, given):
    def run(x, *options):
        with tf.GradientTape() as tape:
            tape.watch(x)
            out = layer(x, **dict(zip(given, options, strict=True)))
        return out, *tape.gradient(out, [x, layer.kernel.value], tf.constant(upstream))

    (x, ranks, mask), upstream = random_pages(rng), rng.normal(size=(7, 4, 5))
    options = {
        "ranks": ranks if "ranks" in given else in_order(x),
        "mask": mask if "mask" in given else np.ones_like(mask),
    }
    x[~options["mask"]] = np.nan  # What an absent item holds must reach nothing.
    (layer := RankAttention(5, 4, dtype="float64")).build(x.shape)
    inputs = [tf.constant(each) for each in (x, *(options[name] for name in given))]
    with tso.portable() if form == "portable" else contextlib.nullcontext():
        if form == "unknown_sizes":
            results = traced(run, *inputs)
        else:
            results = (tf.function(run, jit_compile=True) if form == "xla" else run)(*inputs)
    expected = reference.whole_pages(x, *options.values(), to_numpy(layer.kernel), upstream)
    for actual, wanted in zip(results, expected, strict=True):
        assert_close(tf.convert_to_tensor(actual), wanted)


def masked_model(how):
    x, ranks, mask = keras.Input([None, 3]), int_input(None), keras.Input([None], dtype="bool")
    layer = RankAttention(2, 4, name="attention")
    if how == "argument":
        return keras.Model([x, ranks, mask], layer(x, ranks=ranks, mask=mask))
    if how == "keras_mask_and_ranks":
        return keras.Model([x, ranks], layer(keras.layers.Masking(9.0)(x), ranks=ranks))
    return keras.Sequential([x, keras.layers.Masking(9.0), layer])


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("how", ["argument", "keras_mask", "keras_mask_and_ranks"])
def test_no_batch_size_file_or_export_changes_a_score(rng, tmp_path, how):
    model, (x, ranks, mask) = masked_model(how), random_pages(rng)
    x = np.where(mask[..., None], x, 9).astype(np.float32)
    inputs = x if how == "keras_mask" else [x, ranks, mask][: len(model.inputs)]
    ranks = in_order(x) if how == "keras_mask" else ranks
    kernel = to_numpy(model.get_layer("attention").kernel)
    expected, *_ = reference.whole_pages(x, ranks, mask, kernel, np.zeros((7, 4, 2)))

    loaded = reloaded(model, tmp_path)
    for each, batch_size in (model, 1), (model, 3), (model, 7), (loaded, 2):
        assert_close(tf.constant(each.predict(inputs, batch_size, verbose=0)), expected)
    for kernels in True, False:
        tso.export(loaded, tmp_path / str(kernels), kernels=kernels)
        served = tf.saved_model.load(tmp_path / str(kernels))
        assert_close(served.serve(inputs), expected)

    # The mask goes on, so the loss ignores the labels of absent items.
    loaded.compile(loss="mse")
    labels = np.where(mask[..., None], expected + 1, 100)
    assert loaded.evaluate(inputs, labels, verbose=0) == pytest.approx(1, 1e-5)


def test_a_keras_mask_survives_mixed_precision(half):
    x, ranks = tf.constant([[[1.0], [9.0]]]), tf.constant([[1, 2]])
    layer = RankAttention(1, 2, kernel_initializer="ones")
    out = layer(keras.layers.Masking(9.0, dtype="float32")(x), ranks=ranks)
    assert out.dtype == half
    assert_close(out, [[[1], [0]]])


@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 0, 4)])
def test_there_may_be_no_pages_or_no_items(shape):
    out = RankAttention(5)(tf.ones(shape), ranks=tf.ones(shape[:2], tf.int32))
    assert out.shape == (*shape[:2], 5)
    assert RankAttention(5).compute_output_shape(shape) == out.shape


def test_only_items_that_are_present_must_have_distinct_ranks():
    layer, x = RankAttention(1, kernel_initializer="ones"), tf.ones([2, 2, 1])
    ranks = tf.constant([[1, 2], [2, 2]])
    with invalid("`ranks[1, 1]` = 2 repeats a rank on the same page"):
        layer(x, ranks=ranks)
    assert_close(layer(x, ranks=ranks, mask=tf.sequence_mask([2, 1])), [[[2], [2]], [[1], [0]]])


def test_items_past_max_rank_and_a_mask_on_a_flat_list_are_not_ignored():
    x = tf.ones([1, 5, 4])
    RankAttention(2)(x, mask=tf.sequence_mask([3], 5))
    with invalid("A page has an item at position 5, but `max_rank` is 3"):
        RankAttention(2)(x)
    assert_close(RankAttention(2, allow_gaps=True)(x)[0, 3:], np.zeros((2, 2)))
    with raises(ValueError, "`x` carries a Keras mask"):
        RankAttention(2, 1)(keras.layers.Masking()(tf.ones([1, 4])), tf.constant([[1, 1, 0]]))


@pytest.mark.parametrize("dtype", ["int64", "string"])
def test_a_page_that_a_batch_cuts_is_refused(dtype):
    def model_of(**options):
        inputs = x, pages, ranks = keras.Input([3]), keras.Input([], dtype=dtype), int_input()
        model = keras.Model(inputs, RankAttention(1, **options)(x, page_ids=pages, ranks=ranks))
        model.compile("sgd", "mse")
        return model

    pages = tf.repeat([7, 5], 4) if dtype == "int64" else tf.repeat(["a", "b"], 4)
    data = tf.ones([8, 3]), pages, tf.constant([1, 2, 3, 4, 2, 0, 1, -1])
    model = model_of()
    assert_close(tf.constant(model.predict(data, 4, verbose=0)), model.predict(data, 8, verbose=0))
    with invalid("`ranks[0]` = 3 is more than its page has items in this batch"):
        model.predict(data, 2, verbose=0)
    with invalid("allow_gaps=True"):
        model.fit(data, tf.ones(8), 3, shuffle=False, verbose=0)
    assert model_of(allow_gaps=True).predict(data, 2, verbose=0).shape == (8, 1)


@pytest.mark.parametrize(
    ("x", "options", "error", "message"),
    [
        ((2, 3, 4), {"ranks": np.ones(3, int)}, ValueError, "`ranks` must have shape"),
        ((2, 3, 4), {"mask": np.ones((2, 1), bool)}, ValueError, "`mask` must have shape"),
        ((2, 3, 4), {"ranks": np.ones((2, 3))}, TypeError, "`ranks`"),
        ((2, 3, 4), {"page_ids": np.ones(2, int)}, ValueError, "has a page in each row"),
        ((2, 3, 4), {"rank_offset": np.ones((2, 3), int)}, ValueError, "by keyword"),
        ((2, 4), {"mask": np.ones(2, bool)}, ValueError, "`mask` needs `x` of shape [B, L, F]"),
        ((1, 2, 3, 4), {}, ValueError, "[B, L, F] or [N, F]"),
    ],
)
def test_bad_arguments_are_named(x, options, error, message):
    with raises(error, message):
        RankAttention(2)(tf.ones(x), **options)


def test_a_mask_is_not_broadcast_and_ragged_pages_are_refused():
    (layer := RankAttention(2)).build((None, None, 1))
    with invalid("`mask` must have shape [2 3], but has shape [1 3]"):
        traced(lambda x, mask: layer(x, mask=mask), tf.ones([2, 3, 1]), [[True] * 3])
    with raises(TypeError, "`x` is ragged"):
        layer(tf.ragged.constant([[[1.0]], []], ragged_rank=1))
