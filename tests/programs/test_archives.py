"""An .npz file reads like the clean one, or gets a message that names the cause."""

import numpy as np
import pytest

from python.examples import labelled_graph, ratings, small_graphs, triples
from python.examples.program import DataError
from tests.support import raises

NODES, SPLITS = 600, ("train", "val", "test")
every_reader = pytest.mark.parametrize("reader", [labelled_graph, ratings, small_graphs, triples])


class Sample:
    """A reader's generated file, which can be saved again with changes."""

    def __init__(self, reader, folder):
        self.reader, self.path = reader, reader.generate(folder)
        with np.load(self.path) as file:
            self.arrays = dict(file)
        self.clean = reader.read(self.path)

    def read(self, changes):
        """None drops an array."""
        np.savez(self.path, **{k: a for k, a in (self.arrays | changes).items() if a is not None})
        return self.reader.read(self.path)

    def assert_same(self, changes):
        np.testing.assert_equal(self.read(changes), self.clean)


@pytest.fixture
def sample(reader, tmp_path):
    return Sample(reader, tmp_path)


@pytest.fixture
def graph(tmp_path):
    return Sample(labelled_graph, tmp_path)


@every_reader
@pytest.mark.parametrize("dtype", ["float32", "float64", "uint64", ">i4", "int16"])
def test_integers_read_the_same_in_any_type(sample, dtype):
    sample.assert_same({k: a.astype(dtype) for k, a in sample.arrays.items()})


@every_reader
@pytest.mark.parametrize("shape", [(-1, 1), (1, -1)])
def test_a_list_may_be_a_column_or_a_row(sample, shape):
    sample.assert_same({k: a.reshape(shape) for k, a in sample.arrays.items() if a.ndim == 1})


@every_reader
def test_other_arrays_are_not_read(sample):
    sample.assert_same({"notes": np.array([{"made": "today"}])})


@every_reader
def test_a_compressed_file_reads_the_same_under_any_name(sample):
    np.savez_compressed(sample.path, **sample.arrays)
    path = sample.path.rename(sample.path.with_suffix(".NPZ"))
    np.testing.assert_equal(sample.reader.read(path), sample.clean)


@every_reader
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_file_that_is_cut_or_damaged_is_refused(sample, save):
    save(sample.path, **sample.arrays)
    data = sample.path.read_bytes()
    for content, message in (
        (data[: len(data) // 2], "is cut short"),
        (data[:-1], "is cut short"),
        (data[:200] + b"\xff" * 8 + data[208:], "is damaged"),
        (b"user,item\n1,2\n", "is not an .npz archive"),
    ):
        sample.path.write_bytes(content)
        with raises(DataError, message):
            sample.reader.read(sample.path)


@every_reader
def test_any_array_that_is_missing_pickled_or_misshapen_is_named(sample):
    for name, array in sample.arrays.items():
        with raises(DataError, f"lacks the arrays {name}. It has "):
            sample.read({name: None})
        with raises(DataError, f"`{name}` must be a plain array"):
            sample.read({name: array.astype(object)})
        for wrong in array.flat[0], array.ravel()[:0], np.stack([[array] * 2] * 2):
            with pytest.raises(DataError):
                sample.read({name: wrong})


@pytest.mark.parametrize(
    ("reader", "name"),
    [(labelled_graph, "edges"), (ratings, "item"), (small_graphs, "labels"), (triples, "valid")],
)
@pytest.mark.parametrize(
    ("value", "message"),
    [
        (0.5, "= 0.5 is not an integer"),
        (np.nan, "= nan is not an integer"),
        (2**24, "may have been rounded by float32"),
    ],
)
def test_a_float_that_is_no_sure_integer_is_named(sample, name, value, message):
    array = sample.arrays[name].astype(np.float32)
    array.flat[1] = value
    with raises(DataError, message):
        sample.read({name: array})


@pytest.mark.parametrize("reader", [labelled_graph, small_graphs])
def test_two_classes_may_be_booleans(sample):
    labels = sample.arrays["labels"] % 2
    np.testing.assert_array_equal(sample.read({"labels": labels == 1}).labels, labels, strict=True)


@pytest.mark.parametrize(
    ("reader", "names"), [(labelled_graph, ["edges"]), (triples, ["train", "valid", "test"])]
)
def test_edges_and_triples_may_be_transposed(sample, names):
    sample.assert_same({name: sample.arrays[name].T for name in names})


@pytest.mark.parametrize("reader", [triples])
def test_three_triples_lie_as_the_other_splits_do(sample):
    rows = {name: sample.arrays[name] for name in ("train", "valid")}
    rows["test"] = sample.arrays["test"][:3]
    for arrays in rows, {name: array.T for name, array in rows.items()}:
        np.testing.assert_array_equal(sample.read(arrays).test[:3], rows["test"])


LAYOUTS = {
    "one": lambda mask: mask,
    "column": lambda mask: mask[:, None],
    "splits_by_nodes": lambda mask: np.stack([mask, ~mask, ~mask]),
    "nodes_by_splits": lambda mask: np.stack([mask, ~mask, ~mask], axis=1),
}


@pytest.mark.parametrize("suffix", ["", "_mask", "_masks"])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float32"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_masks_read_as_the_nodes_of_their_first_split(graph, suffix, dtype, layout):
    masks = {
        name + suffix: LAYOUTS[layout](np.isin(range(NODES), graph.arrays[name])).astype(dtype)
        for name in SPLITS
    }
    graph.assert_same(dict.fromkeys(SPLITS) | masks)


def test_a_short_list_of_the_first_nodes_is_no_mask(graph):
    assert graph.read({"train": [0, 1]}).train.tolist() == [0, 1]
    assert len(graph.read({"train": np.arange(NODES)}).train) == NODES


@pytest.mark.parametrize(
    "names", [("node_features", "node_labels", "edges"), ("x", "y", "edge_index")]
)
def test_a_graph_may_have_the_names_of_tolokers_or_pyg(graph, names):
    own = "features", "labels", "edges"
    graph.assert_same(
        dict.fromkeys(own) | dict(zip(names, map(graph.arrays.get, own), strict=True))
    )


@pytest.mark.parametrize("reader", [ratings])
def test_users_stay_in_order_past_the_range_of_int64(sample):
    user = sample.read({"user": sample.arrays["user"].astype(np.uint64) << np.uint64(55)}).user
    assert (user[1:] >= user[:-1]).all()


def changing(name, change):
    return lambda arrays: {name: change(arrays[name])}


FAULTS = {
    labelled_graph: [
        ({"edges": [[0, 1], [2, 600]]}, "`edges[1, 1]` = 600 is not in [0, 600)"),
        ({"edges": [[0, 1, 600], [1, 2, 0]]}, "`edges[0, 2]` = 600 is not in [0, 600)"),
        ({"edges": np.ones((5, 3))}, "`edges` must have shape (n, 2), but has (5, 3)"),
        ({"features": [["1"]]}, "`features` must be a matrix of finite numbers"),
        ({"features": [[np.nan]]}, "`features` must be a matrix of finite numbers"),
        (changing("features", np.transpose), "`features` must have a row for each label"),
        ({"labels": np.eye(NODES, 4)}, "`labels` must have shape (600,), but has (600, 4)"),
        ({"labels": np.full(NODES, -1)}, "`labels[0]` = -1 is not in"),
        ({"train": np.arange(599) % 2}, "If it is a mask, it needs a 0 or 1 for each of the 600"),
        ({"train": np.arange(NODES) % 3}, "`train` lists node 0 more than once"),
        ({"train": np.ones(599, bool)}, "`train` has shape (599,), but a mask needs"),
        ({"train": np.eye(NODES, dtype=bool)}, "just one axis of 600 nodes"),
        ({"train": np.zeros(NODES, int)}, "`train` holds no node"),
        ({"val": None, "val_mask": [0, 1]}, "`val_mask` has shape (2,)"),
        ({"val": None, "val_masks": np.arange(NODES)}, "`val_masks[2]` = 2 is not in [0, 2)"),
    ],
    ratings: [
        ({"item": np.ones(3, int)}, "`item` must be a list as long as `user`"),
        (changing("user", lambda a: a.astype(str)), "`user` must hold integers"),
        (changing("rating", lambda a: a * np.nan), "`rating` must hold finite numbers"),
        (changing("time", lambda a: a.astype(str)), "`time` must hold finite numbers or dates"),
        (changing("user", lambda a: np.arange(len(a))), "a user with two"),
    ],
    small_graphs: [
        (changing("src", lambda a: a + 1), "`src[7]` = 8 is not in [0, 8)"),
        (changing("num_nodes", lambda a: a + 1), "`node_tags` must have shape"),
        (changing("labels", lambda a: 2 * a - 1), "= -1 is not in"),
        (changing("fold", lambda a: a * 0), "two folds"),
        (changing("fold", lambda a: a == 1), "`fold` must hold integers, but holds bool"),
    ],
    triples: [
        (changing("train", np.transpose), "all of shape (n, 3) or all of (3, n), but `train` has"),
        (changing("test", lambda a: a[:, [0, 2, 1]]), "is not in [0, 4)"),
        (changing("test", lambda a: a.astype(str)), "`test` must hold integers"),
        ({"entities": 60}, "`entities` must list a name for each"),
    ],
}


@pytest.mark.parametrize(
    ("reader", "changes", "message"),
    [(reader, *fault) for reader, faults in FAULTS.items() for fault in faults],
)
def test_a_fault_is_named(sample, changes, message):
    with raises(DataError, message):
        sample.read(changes(sample.arrays) if callable(changes) else changes)
