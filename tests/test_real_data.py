"""The examples' scores on public data."""

import pytest
from support import run_example


def test_hashed_tables_match_a_full_vocabulary_on_criteo(shared):
    _, (stock, hashed, reloaded, int8) = run_example(
        "click_prediction", shared / "data/criteo_10k.tsv"
    )
    assert stock > 0.72
    assert hashed == pytest.approx(stock, abs=0.01)
    assert reloaded == hashed
    assert int8 == pytest.approx(hashed, abs=0.002)


def test_the_gcn_nears_its_published_accuracy_on_cora(shared):
    _, (accuracy,) = run_example("node_classification", shared / "data/cora.npz")
    assert accuracy >= 80.5
