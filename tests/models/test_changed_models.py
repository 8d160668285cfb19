"""Loading into a model that has other shards or tables, or whose optimizer is not built."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_close, assert_equal, int_input, raises, to_numpy
from tests.support.files import (
    KERAS_RETRIES,
    by_checkpoint,
    by_weights_file,
    every_file,
    keras_files,
)
from tests.support.processes import run_python
from tf_sparse_ops import Table, layers, optimizers

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "ignore:.*touches the whole table", KERAS_RETRIES
)
IDS, LABELS = np.arange(12).reshape(6, 2) % 7, np.arange(6.0)
OPTIMIZERS = {
    "adam": lambda: optimizers.Adam(0.1, amsgrad=True, use_ema=True),
    "ftrl": lambda: optimizers.Ftrl(0.1, gradient_accumulation_steps=2),
    "split": lambda: optimizers.LossScaleOptimizer(
        optimizers.Split(optimizers.RowwiseAdagrad(0.1, seed=1), optimizers.Adam(0.1))
    ),
}
each_optimizer = pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)


def compiled(ids, output, optimizer, built=True):
    model = keras.Model(ids, output)
    model.compile(optimizer, "mse", run_eagerly=True)
    if built:
        model.optimizer.build(model.trainable_weights)
    return model


def sharded(num_shards, optimizer, built=True):
    ids, options = int_input(2), {"num_shards": num_shards}
    tables = {
        "a": Table(7, 2, **options),
        "b": Table(8, 2, ids="dynamic", shared_rows=2, **options),
    }
    vectors = [
        layers.EmbeddingBag(7, 2, **options)(ids),
        layers.HashedEmbeddingBag(20, 2, **options)(ids),
        layers.EmbeddingCollection(tables, concat=True)({"a": ids, "b": ids}),
    ]
    return compiled(ids, keras.layers.Dense(1)(keras.ops.concatenate(vectors, 1)), optimizer, built)


def after_steps(model, steps=3):
    for _ in range(steps):
        model.train_on_batch(IDS, LABELS)
    return model


def assert_train_alike(saved, loaded):
    assert_close(loaded(IDS), to_numpy(saved(IDS)))
    for model in saved, loaded:
        after_steps(model).optimizer.finalize_variable_values(model.trainable_weights)
    assert_close(loaded(IDS), to_numpy(saved(IDS)))


@every_file
@each_optimizer
@pytest.mark.parametrize(("before", "after"), [(1, 3), (3, 1), (2, 3)])
def test_another_number_of_shards_loads_whole(tmp_path, carry, make, before, after):
    saved, loaded = after_steps(sharded(before, make())), sharded(after, make())
    carry(saved, loaded, tmp_path)
    assert_train_alike(saved, loaded)


def test_a_checkpoint_reshards_the_state_of_keras_optimizers_too(tmp_path):
    def manager(num_shards):
        model = sharded(num_shards, keras.optimizers.RMSprop(0.1, momentum=0.5, centered=True))
        state = tso.checkpoint(model, epoch=tf.Variable(num_shards))
        return model, tf.train.CheckpointManager(state, tmp_path, 2)

    saved, first = manager(2)
    after_steps(saved), first.save()
    loaded, second = manager(1)
    second.restore_or_initialize()
    assert int(second.checkpoint.epoch) == 2
    assert second.save().endswith("-2")
    assert_train_alike(saved, loaded)


def test_where_the_state_cannot_be_resharded_it_is_an_error(tmp_path):
    def split():
        return optimizers.Split(keras.optimizers.Adam(), optimizers.Adam())

    with (
        pytest.warns(UserWarning, match="Skipping variable loading"),
        raises(ValueError, "Use `tso.checkpoint`"),
    ):
        by_weights_file(sharded(2, split()), sharded(1, split()), tmp_path)


@pytest.mark.parametrize(("before", "after"), [(1, 2), (2, 1), (2, 3)])
@pytest.mark.parametrize("kind", ["bag", "collection"])
def test_a_plain_checkpoint_with_other_shards_is_refused(tmp_path, kind, before, after):
    def checkpoint(num_shards):
        layer = layers.EmbeddingBag(7, 2, num_shards=num_shards)
        if kind == "collection":
            layer = layers.EmbeddingCollection({"t": Table(7, 2, num_shards=num_shards)})
        layer.build()
        return tf.train.Checkpoint(layer=layer)

    path = checkpoint(before).save(tmp_path / "checkpoint")
    with pytest.raises(ValueError, match=r"num_shards|shape"):
        checkpoint(after).restore(path)


def with_tables(names, optimizer, as_layers=False, built=True):
    ids, zeros = int_input(2), keras.initializers.Zeros()
    if as_layers:
        vectors = [layers.EmbeddingBag(7, 2, embeddings_initializer=zeros)(ids) for _ in names]
    else:
        tables = {name: Table(7, 2, initializer=zeros) for name in names}
        vectors = layers.EmbeddingCollection(tables)(dict.fromkeys(tables, ids)).values()
    # A table has a scale of its own, so that no two have the same state. A new one's is 0.
    total = sum(
        each * {"b": 1, "d": 3}.get(name, 0) for name, each in zip(names, vectors, strict=True)
    )
    return compiled(ids, keras.layers.Dense(1)(total), optimizer, built)


@keras_files
@each_optimizer
@pytest.mark.parametrize(
    ("before", "after", "as_layers"),
    [("bd", "abcd", False), ("abd", "bd", False), ("abd", "bcd", False), ("bd", "bde", True)],
)
def test_state_follows_its_table(tmp_path, carry, make, before, after, as_layers):
    saved, loaded = (with_tables(names, make(), as_layers) for names in (before, after))
    after_steps(saved)
    with pytest.warns(UserWarning, match="could not be loaded"):
        carry(saved, loaded, tmp_path, skip_mismatch=True)
    assert_train_alike(saved, loaded)


class Subclassed(keras.Model):
    def __init__(self, names):
        super().__init__()
        tables = {name: Table(7, 1, initializer="zeros") for name in names}
        self.zoo = layers.EmbeddingCollection(tables)  # Keras meets it after the optimizer too.
        self(IDS)
        self.compile(optimizers.Adagrad(0.1), "mse", run_eagerly=True)
        self.optimizer.build(self.trainable_weights)

    def call(self, ids):
        return self.zoo(dict.fromkeys(self.zoo.tables, ids))["b"]


@pytest.mark.filterwarnings("ignore:Gradients do not exist")
def test_state_follows_its_table_in_a_subclassed_model(tmp_path):
    saved, loaded = after_steps(Subclassed("b")), Subclassed("ab")
    with pytest.warns(UserWarning, match=r"The file lacks the table 'a'\. `skip"):
        by_weights_file(saved, loaded, tmp_path, skip_mismatch=True)
    assert_train_alike(saved, loaded)


def test_a_new_table_has_its_own_rows_as_its_average(tmp_path):
    saved, loaded = (with_tables(names, OPTIMIZERS["adam"]()) for names in ("b", "ab"))
    (layer := loaded.layers[1]).set_table("a", np.ones((7, 2)))
    loaded.optimizer.variables[2].assign(np.zeros((7, 2)))
    with pytest.warns(UserWarning, match="lacks the table 'a'"):
        by_weights_file(after_steps(saved), loaded, tmp_path, skip_mismatch=True)
    loaded.fit(IDS, LABELS, verbose=0)
    assert_equal(layer.get_table("a"), np.ones((7, 2)))


@each_optimizer
@pytest.mark.parametrize("is_saved_again", [False, True])
def test_an_optimizer_that_is_not_built_yet_takes_its_state_when_it_is(
    tmp_path, make, is_saved_again
):
    if is_saved_again and make is OPTIMIZERS["split"]:
        make = lambda: optimizers.Split(optimizers.Adagrad(0.1), optimizers.Adam(0.1))  # noqa: E731
    saved = source = after_steps(sharded(2, make()))
    saved.optimizer.learning_rate = 0.05
    for _ in range(1 + 2 * is_saved_again):
        by_weights_file(source, source := sharded(1, make(), built=False), tmp_path)
    assert_train_alike(saved, source)


def test_a_new_optimizer_keeps_the_rate_that_it_was_given(tmp_path):
    saved = after_steps(sharded(1, optimizers.Adam(0.5)))
    for optimizer, steps in (optimizers.Adam(0.25), 3), (optimizers.Adagrad(0.25), 0):
        by_weights_file(saved, sharded(1, optimizer, built=False), tmp_path)
        assert (float(optimizer.learning_rate), int(optimizer.iterations)) == (0.25, steps)


@pytest.mark.parametrize("is_saved_again", [False, True])
def test_state_that_waits_follows_what_is_done_to_its_table(tmp_path, is_saved_again):
    def pruned(built):
        by_weights_file(saved, model := sharded(2, OPTIMIZERS["adam"](), built), tmp_path)
        (layer,) = (each for each in model.layers if isinstance(each, layers.EmbeddingCollection))
        assert layer.evict(1) == 5
        layer.set_table("a", layer.get_table("a") + 1)
        return model

    saved = sharded(1, optimizers.Adam(0.1, amsgrad=True, use_ema=True))
    after_steps(saved).train_on_batch(IDS[:1], LABELS[:1])
    expected, waiting = pruned(built=True), pruned(built=False)
    if is_saved_again:
        by_weights_file(waiting, waiting := sharded(3, OPTIMIZERS["adam"](), False), tmp_path)
    assert_train_alike(expected, waiting)


def test_state_moves_from_the_optimizer_of_keras_to_ours(tmp_path):
    saved, loaded = sharded(2, keras.optimizers.Adagrad(0.1)), sharded(1, optimizers.Adagrad(0.1))
    by_weights_file(after_steps(saved), loaded, tmp_path)
    assert_train_alike(saved, loaded)


@pytest.mark.parametrize(
    "make",
    [
        lambda: optimizers.Adam(0.1),
        lambda: optimizers.Split(optimizers.RowwiseAdagrad(0.1), keras.optimizers.Adam(0.1)),
    ],
    ids=["adam", "split"],
)
def test_loss_scaling_that_compile_added_is_resumed_without_the_policy(tmp_path, make):
    def state_of(model):
        return [each.numpy().tolist() for each in model.variables + model.optimizer.variables]

    keras.config.set_dtype_policy("mixed_float16")
    saved = after_steps(sharded(2, make()), steps=8)
    assert 0 < int(saved.optimizer.iterations) < 8  # The first steps overflow, and lower the scale.
    keras.config.set_dtype_policy("float32")
    loaded = saved
    for name in "first.keras", "second.keras":
        loaded.save(tmp_path / name)
        loaded = keras.saving.load_model(tmp_path / name)
        assert state_of(after_steps(loaded)) == state_of(after_steps(saved))
    by_checkpoint(loaded, keras.saving.load_model(tmp_path / "first.keras"), tmp_path)


@pytest.mark.slow
def test_a_new_process_resumes_a_model_of_mixed_precision(tmp_path):
    keras.config.set_dtype_policy("mixed_float16")
    after_steps(saved := sharded(1, optimizers.Adam(0.1)), 8).save(path := tmp_path / "m.keras")
    program = f"""
import keras, warnings
from tests.models.test_changed_models import IDS, after_steps
warnings.simplefilter("error", UserWarning)
print(after_steps(keras.saving.load_model("{path}"))(IDS).numpy().tolist())"""
    assert run_python("-c", program).stdout.strip() == str(after_steps(saved)(IDS).numpy().tolist())


def of_size(rows, **options):
    table = tso.Table(rows, 4, **options)
    layer = tso.layers.EmbeddingCollection({"t": table}, concat=True)
    return keras.Model(ids := keras.Input([1], dtype="int64"), layer(ids))


@pytest.mark.filterwarnings("ignore:Skipping nested")
@pytest.mark.parametrize("options", [{}, {"ids": "dynamic", "admit_after": 2}])
def test_a_table_of_another_size_is_told_both_sizes(tmp_path, options):
    saved, other = (of_size(rows, **options) for rows in (3000, 300))
    saved.save_weights(tmp_path / "a.weights.h5")
    with pytest.raises(ValueError, match=r"'t' (has|was made with rows) 300\b[^[]* 3,000[^[]*\n"):
        other.load_weights(tmp_path / "a.weights.h5")
    path = tso.checkpoint(saved).write(str(tmp_path / "a"))
    with raises(ValueError, "the table 't' has 300 rows, and 3,000 in the file."):
        tso.checkpoint(other).read(path)


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        *((name, ["t"]) for name in ("get_table", "vocabulary", "stats")),
        ("set_table", ["t", np.ones([1, 4]), [1]]),
        ("remove", ["t", [1]]),
        ("evict", [1]),
    ],
)
def test_work_on_the_host_is_refused_in_a_trace(method, arguments):
    layer = of_size(9, ids="dynamic").layers[1]
    with raises(TypeError, f"`{method}` works on the host"):
        tf.function(lambda: getattr(layer, method)(*arguments), autograph=False)()
