"""The examples' scores on public data."""

import re

import pytest

from tests.support.processes import run_example

pytestmark = pytest.mark.slow


@pytest.mark.claim
def test_hashed_tables_match_a_full_vocabulary_on_criteo(shared):
    _, (stock, hashed, reloaded, int8, int4, dynamic, *packed) = run_example(
        "click_prediction", shared / "data/criteo_10k.tsv"
    )
    assert min(stock, dynamic) > 0.72
    assert hashed == pytest.approx(stock, abs=0.01)
    assert reloaded == hashed
    assert [int8, int4, *packed] == pytest.approx([hashed] * 2 + [dynamic] * 2, abs=0.002)


def test_two_towers_double_the_recall_of_popularity_on_movielens(shared):
    _, (popularity, trained, served, *packed) = run_example(
        "recommend", shared / "data/movielens_100k.npz"
    )
    assert served == trained > 0.18 > 2 * popularity
    assert packed == pytest.approx([trained] * 2, abs=0.02)


def test_the_next_item_transformer_beats_the_published_ones_on_beauty(shared):
    _, (_, hit_rate, _) = run_example("next_item", shared / "data/beauty.npz")
    assert hit_rate > 0.08


def test_ratings_are_predicted_as_well_with_dynamic_ids_as_with_plain_ones(shared):
    _, (mean, plain, dynamic) = run_example("predict_ratings", shared / "data/movielens_100k.npz")
    assert max(plain, dynamic) < 0.96 < mean
    assert dynamic == pytest.approx(plain, abs=0.01)


def test_deltas_teach_a_server_the_people_who_came_after_its_export(shared):
    _, (first, last) = run_example("live_ratings", shared / "data/movielens_100k.npz")
    assert last < 1.0 < first


def test_bfloat16_tables_match_float32_on_criteo(shared, tmp_path):
    out, _ = run_example(
        "table_sizes", "--divisors=1", f"--plot={tmp_path}/plot.svg", shared / "data/criteo_10k.tsv"
    )
    half, full = (
        float(re.search(rf"{name}.*AUC ([\d.]+)", out)[1]) for name in ("same weights", "float32")
    )
    assert full > 0.72
    assert half == pytest.approx(full, abs=0.005)


@pytest.mark.parametrize(("model", "least"), [("gcn", 80.5), ("gat", 82)])
def test_a_convolution_nears_its_published_accuracy_on_cora(shared, model, least):
    _, (accuracy,) = run_example(
        "node_classification", f"--model={model}", shared / "data/cora.npz"
    )
    assert accuracy >= least


def test_residual_graphsage_nears_its_published_score_on_tolokers(shared):
    _, (auc,) = run_example(
        "node_classification", "--model=sage", "--seeds=2", shared / "data/tolokers.npz"
    )
    assert auc >= 0.815


@pytest.mark.parametrize(
    ("example", "data", "least"),
    [("molecules", "mutag", 84), ("sampled_nodes", "cora", 85), ("link_prediction", "umls", 0.85)],
)
def test_a_graph_model_nears_the_score_of_a_hand_written_one(shared, example, data, least):
    _, (baseline, score) = run_example(example, shared / f"data/{data}.npz")
    assert score > least > baseline


@pytest.mark.parametrize(
    ("example", "data", "least"),
    [("typed_nodes", "acm", 0.88), ("next_message", "college_msg", 0.9)],
)
def test_a_typed_or_timed_graph_model_reaches_its_goal(shared, example, data, least):
    _, (_, tested) = run_example(example, shared / f"data/{data}.npz")
    assert tested > least


def test_a_graph_layer_beats_the_same_embeddings_alone_on_movielens(shared):
    _, (alone, with_a_layer) = run_example("film_links", shared / "data/movielens_100k.npz")
    assert with_a_layer > alone
