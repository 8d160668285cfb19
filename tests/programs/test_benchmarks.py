"""The benchmark runs, and would notice a peer that disagrees. No time is judged here."""

import re

import numpy as np
import pytest

from python.benchmarks.measure import SparseRows, measure
from tests.support.processes import run_python


def table_of(output):
    rows = [row[2:-2].split(" | ") for row in output.splitlines()[2:]]
    return {name: cells for name, *cells in rows}


@pytest.mark.slow
def test_every_op_agrees_with_tensorflow_and_is_reported(tmp_path):
    flags = "--suite=sweep", "--only=tiny|eager", "--seconds=0", f"--chart={tmp_path}/chart.svg"
    rows = table_of(run_python("-m", "python.benchmarks.run", *flags).stdout)
    assert len(rows) == 8
    for ours, _, _, _, theirs, _, ratio, _, _ in rows.values():
        # Each figure is rounded to its last digit, which may be the only one.
        low, high = ((float(theirs) + e) / max(float(ours) - e, 1e-9) for e in (-0.005, 0.005))
        assert 0.99 * low - 0.05 <= float(ratio) <= 1.01 * high + 0.05
    assert "rank attention, tiny" in (tmp_path / "chart.svg").read_text()


@pytest.mark.slow
def test_the_peaks_of_a_table_are_in_units_of_that_table():
    flags = "--rows=1000000", "--seconds=0"
    rows = table_of(run_python("-m", "python.benchmarks.large_table", *flags).stdout)
    peaks = [float(cell) for name in rows if "peak" in name for cell in rows[name]]
    assert len(peaks) == 10
    assert min(peaks) > 0.9  # Each of them holds the table.


def test_results_agree_only_if_they_hold_the_same_values(rng):
    def measured(result):
        return measure("way", lambda: [result], lambda result: result, seconds=0)

    values = rng.normal(size=(2, 8))
    dense = np.stack([values[1], np.zeros(8), values[0]])
    assert measured(dense).agrees_with(measured(SparseRows(np.array([2, 0]), values, 3)), 1e-9)
    assert not measured(dense).agrees_with(measured(dense[::-1]), 1e-3)
    assert not measured(dense).agrees_with(measured(dense[:, ::-1]), 1e-3)


@pytest.mark.slow
def test_the_collection_is_timed_three_ways():
    out = run_python("-m", "python.benchmarks.collection", "--seconds=0", "--scale=0.001").stdout
    assert len(re.findall(r"^\| [^|]+(?: \| [\d.]+){3} \|$", out, re.MULTILINE)) == 3


@pytest.mark.slow
def test_live_tables_are_timed():
    out = run_python("-m", "python.benchmarks.live_tables", "--rows=100000").stdout
    assert len(re.findall(r"^\| [^|]+(?: \| [\d.]+)+ \|$", out, re.MULTILINE)) == 8


@pytest.mark.slow
def test_workers_are_timed_and_weighed():
    flags = "--scale=0.01", "--gigabytes=0.01", "--peer_python="
    out = run_python("-m", "python.benchmarks.sharded", *flags).stdout
    assert len(re.findall(r"^\| [^|]+(?: \| [\d.]+){2} \|$", out, re.MULTILINE)) == 6
    assert "and restoring" in out


@pytest.mark.slow
def test_a_sampled_step_is_timed_on_two_graphs():
    out = run_python("-m", "python.benchmarks.large_graph", "--seconds=0", "--nodes=1000").stdout
    assert re.findall(r"^\| [\d,]+ \| ([\d,]+) ", out, re.MULTILINE) == ["2,500", "25,000"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "models"), [([], 5), (["--only=plain", "--from_python"], 1)], ids=["all", "python"]
)
def test_exports_agree_with_stock_keras_and_are_timed(flags, models):
    small = "--seconds=0", "--scale=0.001", "--features=2"
    out = run_python("-m", "python.benchmarks.serving", *small, *flags).stdout
    assert len(re.findall(r"(?: \| [\d.]+ / [\d.]+){3}", out)) == 6 * models
