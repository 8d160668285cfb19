"""What changes a table outside a step leaves its rows, its map and its optimizer in agreement."""

import contextlib
import itertools
import sys

import h5py
import keras
import numpy as np
import pytest

from tests.optim.ours import every_optimizer
from tests.support import assert_equal, int_input, raises
from tf_sparse_ops import Table, optimizers
from tf_sparse_ops.layers import EmbeddingCollection

pytestmark = pytest.mark.filterwarnings("ignore:.*touches the whole table")
IDS = 2**60 + np.arange(6)


def model_of(optimizer=None, names="t", **options):
    tables = {name: Table(8, 2, ids="dynamic", **options) for name in names}
    inputs = {name: int_input(name=name) for name in names}
    model = keras.Model(inputs, (layer := EmbeddingCollection(tables, concat=True))(inputs))
    model.compile(optimizer or optimizers.Adam(0.1), "mse", run_eagerly=True)
    return model, layer


def train(model, ids):
    model.train_on_batch(dict.fromkeys(model.input, ids), np.ones((len(ids), 1)))


def state_of(model):
    return [each.numpy().tolist() for each in model.variables + model.optimizer.variables]


@every_optimizer
@pytest.mark.parametrize(
    "wrap",
    [lambda each: each, lambda each: optimizers.Split(each, keras.optimizers.SGD())],
    ids=["bare", "split"],
)
def test_evict_finds_our_optimizers_by_itself(make, wrap):
    def evicted(told):
        keras.utils.set_random_seed(1)
        model, layer = model_of(wrap(make(0.1)), num_shards=2)
        train(model, IDS), train(model, IDS[:2])
        before = state_of(model)[len(model.variables) :]
        assert layer.evict(1, model.optimizer if told else None) == 4
        assert state_of(model)[len(model.variables) :] != before
        return state_of(model)

    assert evicted(told=False) == evicted(told=True)


class WithNoConfig(keras.optimizers.schedules.LearningRateSchedule):
    def __call__(self, step):
        return 0.1


@pytest.mark.parametrize("rate", [WithNoConfig(), lambda: 0.1], ids=["schedule", "function"])
@pytest.mark.parametrize("make", [optimizers.Adagrad, keras.optimizers.Adagrad])
def test_a_rate_that_cannot_be_saved_is_no_obstacle(make, rate):
    model, layer = model_of(make(rate))
    train(model, IDS), train(model, IDS[:2])
    layer.evict(1, model.optimizer)
    sums = model.optimizer.variables[-1].numpy()
    assert np.flatnonzero((sums != np.float32(0.1)).any(axis=1)).tolist() == [0, 1]
    layer.quantize("int8")
    assert float(model.optimizer.learning_rate) == pytest.approx(0.1)


def test_evict_finds_one_of_keras_optimizers_inside_a_split():
    model, layer = model_of(optimizers.Split(adam := keras.optimizers.Adam(), optimizers.Adam()))
    train(model, IDS), train(model, IDS[:2])
    layer.evict(1)
    assert np.flatnonzero(adam.variables[2].numpy().any(axis=1)).tolist() == [0, 1]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("ids", [None, [5, 6]], ids=["first_rows", "new_ids"])
def test_rows_that_were_set_outlast_their_moving_average(ids, dtype):
    model, layer = model_of(optimizers.Adam(0.1, use_ema=True), dtype=dtype)
    train(model, IDS[:3])
    layer.set_table("t", rows := [[1, 2], [3, 4]], ids)
    model.fit({"t": IDS[2:3]}, np.ones(1), verbose=0)
    assert_equal(layer({"t": np.array(ids or IDS[:2])}), rows)


@contextlib.contextmanager
def interrupted_at_line(number):
    """As Ctrl-C would, before that many lines of the package have run."""
    lines = itertools.count()

    def trace(frame, event, _):
        if event == "line" and next(lines) == number:
            raise KeyboardInterrupt
        return trace if "tf_sparse_ops/_src/" in frame.f_code.co_filename else None

    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(None)


@pytest.mark.parametrize(
    "change",
    [lambda layer: layer.evict(1), lambda layer: layer.set_table("t", np.ones((3, 2)), [1, 2, 3])],
    ids=["evict", "set_table"],
)
def test_an_interrupt_at_any_line_leaves_all_of_a_change_or_none(change):
    model, layer = model_of(optimizers.Adam(0.1, use_ema=True), "tu", num_shards=2)
    train(model, IDS[:5]), train(model, IDS[:2])
    before = state_of(model)
    change(layer)
    after, seen = state_of(model), []
    for line in itertools.count(step=3):
        for variable, value in zip(
            model.variables + model.optimizer.variables, before, strict=True
        ):
            variable.value.assign(value)
        with contextlib.suppress(KeyboardInterrupt):
            with interrupted_at_line(line):
                change(layer)
            break
        seen.append([before, after].index(state_of(model)))
    assert seen == sorted(seen)
    assert set(seen) == {0, 1}


def test_the_mean_of_weights_is_the_same_model_or_an_error():
    for ids, is_exact in (np.arange(5) - 2, True), (IDS, False):
        model, _ = model_of(admit_after=2)
        train(model, np.repeat(ids, 2))
        before = state_of(model)
        with contextlib.nullcontext() if is_exact else raises(ValueError, "cannot be averaged"):
            model.set_weights([np.mean([each, each], axis=0) for each in model.get_weights()])
        assert state_of(model) == before


DAMAGE = {
    "swapped_owners": ("owners", lambda owners: owners[[1, 0, *range(2, 8)]]),
    "repeated_owner": ("owners", lambda owners: owners[[0, 0, *range(2, 8)]]),
    "lost_owner": ("owners", lambda owners: owners * (np.arange(8) != 5)[:, None]),
    "empty_index": ("slots", lambda slots: slots * 0),
    "full_index": ("slots", lambda slots: np.maximum(slots, 1)),
    "index_past_the_rows": ("slots", lambda slots: slots * 1000),
    "free_rows_counted_as_taken": ("clock", lambda clock: np.r_[1, 8, clock[2:]]),
}


@pytest.mark.parametrize(("part", "damage"), DAMAGE.values(), ids=DAMAGE)
def test_a_map_that_disagrees_with_itself_is_refused_and_not_kept(tmp_path, part, damage):
    (saved, _), (model, layer) = model_of(), model_of()
    train(saved, IDS), train(model, IDS[:2] + 9)
    weights = [damage(w.numpy()) if w.name == part else w.numpy() for w in saved.weights]
    saved.save_weights(path := tmp_path / "model.weights.h5")
    with h5py.File(path, "r+") as file:
        entry = file[f"layers/embedding_collection/vars/t.{part}"]
        entry[...] = damage(entry[...])

    before = [each.tolist() for each in model.get_weights()]
    with raises(ValueError, "given to table 't' do not agree"):
        model.load_weights(path)
    assert [each.tolist() for each in model.get_weights()] == before
    with raises(ValueError, "given to table 't' do not agree"):
        model.set_weights(weights)
    assert layer.vocabulary("t").tolist() == (IDS[:2] + 9).tolist()
