"""The examples' scores on public data."""

import re

import pytest

from tests.support import run_example

pytestmark = pytest.mark.slow


def test_hashed_tables_match_a_full_vocabulary_on_criteo(shared):
    _, (stock, hashed, reloaded, int8) = run_example(
        "click_prediction", shared / "data/criteo_10k.tsv"
    )
    assert stock > 0.72
    assert hashed == pytest.approx(stock, abs=0.01)
    assert reloaded == hashed
    assert int8 == pytest.approx(hashed, abs=0.002)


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
