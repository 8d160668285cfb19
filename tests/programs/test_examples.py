import numpy as np
import pytest

from python.examples import labelled_graph
from tests.support.processes import run_example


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


@pytest.mark.slow
def test_the_next_item_transformer_learns_generated_data():
    _, (validated, tested, _) = run_example("next_item", "--epochs=20")
    assert min(validated, tested) > 0.15  # Chance is 10 in 300.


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


@pytest.mark.slow
def test_papers_are_classified_by_their_authors():
    _, scores = run_example("typed_nodes", "--seeds=1")
    assert min(scores) > 0.8


@pytest.mark.slow
def test_the_next_message_is_found_by_the_last_ones():
    _, scores = run_example("next_message", "--epochs=4")
    assert min(scores) > 0.8  # Chance is 0.5.


@pytest.mark.slow
def test_links_to_films_are_found_with_and_without_a_graph_layer():
    _, scores = run_example("film_links", "--epochs=10", "--seeds=1")
    assert len(scores) == 2
    assert min(scores) > 0.15  # Chance is 20 in 300.
