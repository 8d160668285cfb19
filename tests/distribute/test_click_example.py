"""The click example, as the workers of a cluster."""

import re

import numpy as np
import pytest
import tensorflow as tf

from python.examples import click_model, criteo
from tests.support.local_cluster import local_cluster
from tests.support.processes import run_python

pytestmark = pytest.mark.slow

CLICKS = "-m", "python.examples.click_prediction"


def answers(folder, log):
    served = tf.saved_model.load(folder / "served")
    held_out = criteo.read(log, folder / "test_rows").batches(4096, held_out=True)
    return click_model.auc(served.serve, held_out), [served.serve(x).numpy() for x, _ in held_out]


def test_workers_resume_bit_for_bit_after_one_is_killed(tmp_path):
    def run(folder, *flags):
        return local_cluster({"worker": 2}, *CLICKS, f"--folder={folder}", *flags, log)

    log, resumed, whole = criteo.generate(tmp_path), tmp_path / "resumed", tmp_path / "whole"
    with run(resumed, "--epochs=1000000", "--save_every=20") as tasks:
        tasks["worker"][0].wait_for("epoch 1 of")
        tasks["worker"][1].kill()
    outputs = []
    for folder in resumed, whole:
        with run(folder, "--epochs=3") as tasks:
            outputs += [task.finish() for task in tasks["worker"]]
    auc, scores = answers(resumed, log)
    assert auc == pytest.approx(float(re.search(r"AUC ([\d.]+)", outputs[0])[1]), abs=1e-4)
    assert auc > 0.75
    np.testing.assert_equal(scores, answers(whole, log)[1])


def test_each_worker_may_read_a_log_of_its_own(tmp_path):
    for worker, rows in enumerate([10_000, 3_000]):
        criteo.generate(tmp_path, rows).rename(tmp_path / f"{worker}.tsv")
    flags = f"--folder={tmp_path}", tmp_path / "{worker}.tsv"
    with local_cluster({"worker": 2}, *CLICKS, *flags) as tasks:
        first, second = (task.finish() for task in tasks["worker"])
    assert "10000 rows" in first
    assert "3000 rows" in second
    assert answers(tmp_path, tmp_path / "0.tsv")[0] > 0.7


@pytest.mark.parametrize(
    ("config", "flags", "message"),
    [
        ("{}", [], "give a --folder"),
        ("{'cluster'", ["--folder=."], "TF_CONFIG must be JSON"),
        (
            '{"cluster": {"ps": ["127.0.0.1:0"]}, "task": {"type": "ps", "index": 0}}',
            ["--folder=."],
            'may have a "chief" and "worker"s',
        ),
    ],
    ids=["no_folder", "no_json", "parameter_servers"],
)
def test_a_bad_setting_ends_the_program_without_a_traceback(config, flags, message):
    result = run_python(*CLICKS, *flags, check=False, TF_CONFIG=config)
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr
