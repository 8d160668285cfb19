import gzip

import numpy as np
import pytest

from python.examples import criteo, labelled_graph, ratings, small_graphs, triples
from python.examples.program import DataError
from tests.support import raises, run_example, run_python

LINE = "\t".join(["1", "3", "", "-1", *["0"] * 10, "68fd1e64", "", *["0a"] * 24])


@pytest.mark.slow
def test_click_prediction_learns_generated_data_and_says_so():
    out, (stock, hashed, reloaded, int8, int4, dynamic, *packed) = run_example("click_prediction")
    assert "generated" in out
    assert min(stock, hashed, dynamic) > 0.75
    assert reloaded == hashed
    assert [int8, int4, *packed] == pytest.approx([hashed] * 2 + [dynamic] * 2, abs=0.005)


def test_node_classification_learns_generated_data_and_says_so():
    out, (accuracy,) = run_example("node_classification", "--seeds=1")
    assert "generated" in out
    assert accuracy > 90


@pytest.mark.slow
def test_a_gat_learns_too():
    _, (accuracy,) = run_example("node_classification", "--seeds=1", "--steps=100", "--model=gat")
    assert accuracy > 85


@pytest.mark.slow
def test_residual_graphsage_learns_from_the_many_labels_that_it_is_meant_for(tmp_path):
    graph = labelled_graph.read(path := labelled_graph.generate(tmp_path, nodes=1200))
    np.savez(path, **graph._replace(train=graph.test, test=graph.train)._asdict())
    flags = "--seeds=1", "--steps=100", "--model=sage"
    _, (accuracy,) = run_example("node_classification", *flags, path)
    assert accuracy > 85


@pytest.mark.slow
def test_table_sizes_plots_each_method(tmp_path):
    plot = tmp_path / "plot.svg"
    _, scores = run_example("table_sizes", "--seeds=1", "--divisors=2", f"--plot={plot}")
    assert len(scores) == 5
    assert min(scores) > 0.7
    assert "Hashing and Embedding" in plot.read_text()


@pytest.mark.slow
def test_rank_attention_beats_the_same_model_without_it():
    _, (without, with_attention) = run_example("result_pages")
    assert with_attention > without + 0.05


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["mean", "gru"])
def test_two_towers_beat_popularity_on_generated_data_and_survive_their_files(encoder):
    out, (popularity, trained, served, *packed) = run_example("recommend", f"--encoder={encoder}")
    assert "generated" in out
    assert served == trained > 2 * popularity
    assert packed == pytest.approx([trained] * 2, abs=0.03)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"time": None}, "lacks the arrays time"),
        ({"item": np.ones(3, int)}, "`item` must be a list as long as `user`"),
        ({"user": np.ones(20)}, "`user` must hold integers"),
        ({"rating": np.full(20, np.nan)}, "`rating` must hold finite numbers"),
        ({"user": np.array(["a", None] * 10)}, "must hold plain arrays"),
        ({"user": np.arange(20)}, "a user with two"),
    ],
)
def test_a_fault_in_the_ratings_is_named(tmp_path, change, message):
    arrays = dict.fromkeys(ratings.Ratings._fields, np.ones(20, int)) | change
    np.savez(tmp_path / "r.npz", **{k: v for k, v in arrays.items() if v is not None})
    with raises(DataError, message):
        ratings.read(tmp_path / "r.npz")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("example", "flag"),
    [
        ("molecules", "--epochs=30"),
        ("link_prediction", "--steps=150"),
        ("sampled_nodes", "--seeds=1"),
    ],
)
def test_a_graph_model_beats_its_baseline_on_generated_data(example, flag):
    out, (baseline, score) = run_example(example, flag)
    assert "generated" in out
    assert score > 1.1 * baseline


@pytest.mark.parametrize(
    ("example", "change", "message"),
    [
        ("molecules", lambda a: {"src": a["src"] + 1}, "`src["),
        (
            "molecules",
            lambda a: {"num_nodes": a["num_nodes"] + 1},
            "`node_tags` must be integers of",
        ),
        ("molecules", lambda a: {"fold": a["fold"] * 0}, "two folds"),
        ("link_prediction", lambda a: {"train": a["train"].T}, "`train` must be integers of shape"),
        ("link_prediction", lambda a: {"test": a["test"][:, [0, 2, 1]]}, "is not in [0, 4)"),
    ],
)
def test_a_fault_in_a_file_of_graphs_is_named(tmp_path, example, change, message):
    module = {"molecules": small_graphs, "link_prediction": triples}[example]
    arrays = dict(np.load(path := module.generate(tmp_path)))
    module.read(path)
    np.savez(path, **arrays | change(arrays))
    with raises(DataError, message):
        module.read(path)


def read_log(path):
    rows = criteo.check(path)
    parts = [next(iter(criteo.batches(path, rows, held_out=part))) for part in (False, True)]
    return [[array.numpy().tolist() for array in (*x.values(), y)] for x, y in parts]


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("windows.tsv", lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")),
        ("blank_lines.tsv", lambda text: ("\n" + text.replace("\n", "\n\t \n")).encode()),
        ("unterminated.tsv", lambda text: text.rstrip("\n").encode()),
        ("upper_case.tsv", lambda text: text.upper().encode()),
        ("float_counts.tsv", lambda text: text.replace("\t3\t", "\t3.0\t").encode()),
        ("log.tsv.gz", lambda text: gzip.compress(text.encode())),
    ],
)
def test_a_log_reads_the_same_however_it_was_saved(tmp_path, name, save):
    text = "".join(f"{LINE}{row}\n" for row in range(10))
    (tmp_path / "clean.tsv").write_text(text)
    (tmp_path / name).write_bytes(save(text))
    (counts, ids, clicks), held_out = clean = read_log(tmp_path / "clean.tsv")
    assert (len(clicks), len(held_out[2]), len(set(ids[0]))) == (8, 2, 26)
    assert counts[0][:3] == pytest.approx([np.log(4), 0, 0])
    assert read_log(tmp_path / name) == clean


def test_every_fifth_row_is_held_out_across_chunks(tmp_path):
    path = tmp_path / "log.tsv"
    path.write_text("".join(f"{int(row % 5 == 4)}{LINE[1:]}\n" for row in range(16_385)))
    for held_out, rows in ((True, 3277), (False, 13_108)):
        clicks = np.concatenate([y for _, y in criteo.batches(path, 1000, held_out=held_out)])
        assert clicks.tolist() == [held_out] * rows


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (LINE.replace("\t", ","), "line 3: expected 40 tab-separated fields, but found 1"),
        (LINE[2:], "line 3: expected 40 tab-separated fields, but found 39"),
        ("label" + LINE[1:], "line 3: field 1 must be 0 or 1, but is 'label'"),
        (
            LINE.replace("\t3\t", "\t3,5\t"),
            "line 3: field 2 must be an integer or empty, but is '3,5'",
        ),
        (LINE.replace("68fd1e64", "6.8E+64"), "line 3: field 15 must be hexadecimal or empty"),
        ("\0".join(LINE), "line 3: has NUL bytes, as UTF-16"),
    ],
)
def test_a_malformed_line_is_named(tmp_path, line, message):
    (tmp_path / "log.tsv").write_text(f"{LINE}\n\n{line}\n{LINE}\n")
    with raises(DataError, message):
        criteo.check(tmp_path / "log.tsv")


@pytest.mark.slow
def test_a_fault_in_the_data_ends_the_program_without_a_traceback(tmp_path):
    (tmp_path / "log.tsv").write_text("oops\n")
    result = run_python("-m", "python.examples.click_prediction", tmp_path / "log.tsv", check=False)
    assert result.returncode == 1
    assert "log.tsv: line 1: expected 40" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"val": None}, "lacks the arrays val"),
        ({"edges": [[0, 1], [2, 600]]}, "`edges[1, 1]` = 600 is not in [0, 600)"),
        ({"edges": [[0, 1, 2], [1, 2, 0]]}, "`edges` must be integers of shape (2, 2)"),
        ({"train": np.ones(600, bool)}, "`train` must be integers"),
        ({"labels": np.zeros(600, object)}, "must hold plain arrays of numbers"),
        ({"features": [["1"]]}, "`features` must be a matrix of finite numbers"),
        ({"features": [[np.nan]]}, "`features` must be a matrix of finite numbers"),
    ],
)
def test_a_malformed_graph_is_named(tmp_path, change, message):
    arrays = labelled_graph.read(labelled_graph.generate(tmp_path))._asdict() | change
    np.savez(tmp_path / "bad.npz", **{name: a for name, a in arrays.items() if a is not None})
    with raises(DataError, message):
        labelled_graph.read(tmp_path / "bad.npz")


def test_a_graph_with_masks_for_several_splits_reads_as_its_first(tmp_path):
    graph = labelled_graph.read(labelled_graph.generate(tmp_path))
    masks = {
        f"{name}_masks": [mask := np.isin(np.arange(600), getattr(graph, name)), ~mask]
        for name in ("train", "val", "test")
    }
    path = tmp_path / "masks.npz"
    np.savez(
        path, node_features=graph.features, node_labels=graph.labels, edges=graph.edges, **masks
    )
    np.testing.assert_equal(labelled_graph.read(path), graph)
