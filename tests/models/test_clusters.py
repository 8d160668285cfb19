"""Custom loops under the two strategies for several machines, as real processes."""

import json
import re

import numpy as np
import pytest
import tensorflow as tf

from python.examples import click_model, criteo
from tests.models import cluster_task
from tests.support import assert_close
from tests.support.local_cluster import MIRRORED_WORKERS, PARAMETER_SERVERS, local_cluster
from tests.support.processes import run_python

pytestmark = pytest.mark.slow

CLICKS = "-m", "python.examples.click_prediction"


@pytest.mark.parametrize(
    "jobs",
    # With one worker, asynchronous steps have an order, and so one right result.
    [pytest.param(MIRRORED_WORKERS, marks=pytest.mark.claim), PARAMETER_SERVERS | {"worker": 1}],
    ids=["mirrored_workers", "parameter_servers"],
)
def test_training_equals_one_device_and_moves_only_the_rows_looked_up(tmp_path, jobs):
    with local_cluster(jobs, "-m", "tests.models.cluster_task", tmp_path) as tasks:
        trainers = tasks.get("chief", tasks["worker"])
        for task in trainers:
            task.finish()

    model = cluster_task.with_fixed_weights(cluster_task.table_model(50))
    data = cluster_task.examples(cluster_task.STEPS * cluster_task.BATCH_SIZE, 30)
    model.fit(*data, cluster_task.BATCH_SIZE, shuffle=False, verbose=0)
    results = list(tmp_path.glob("weights_*.npz"))
    assert len(results) == len(trainers)
    for result in results:
        with np.load(result) as weights:
            for actual, expected in zip(weights.values(), model.get_weights(), strict=True):
                if actual.dtype.kind == "f":
                    assert_close(tf.constant(actual), expected)
                else:
                    np.testing.assert_array_equal(actual, expected)

    seen = json.loads((tmp_path / "seen.json").read_text())
    print(seen)
    assert seen["large_table"] == pytest.approx(seen["base"], rel=0.1)
    assert 3 < seen["large_batch"] / seen["base"] < 4.2
    assert seen["base"] < 4 * cluster_task.DIM * cluster_task.SMALL
    if "ps" in jobs:
        shards = [seen["devices"][f"plain/shard_{shard}/embeddings"] for shard in range(2)]
        assert {re.search(r"job:ps/.*task:(\d)", device)[1] for device in shards} == {"0", "1"}


def saved_state(folder):
    reader = tf.train.load_checkpoint(str(folder))
    names = [name for name in reader.get_variable_to_shape_map() if name.startswith("st")]
    return {name: reader.get_tensor(name) for name in names}


def steps_saved(folder):
    return int(saved_state(folder)["steps/.ATTRIBUTES/VARIABLE_VALUE"])


def flags_to_finish(folder):
    """For a run that goes at least one epoch of 63 steps past the checkpoint."""
    return f"--epochs={max(3, steps_saved(folder) // 63 + 2)}", "--save_every=50"


def assert_learnt_and_serves(output, folder, log):
    printed = float(re.search(r"AUC ([\d.]+)", output)[1])
    assert printed > 0.75
    served = tf.saved_model.load(folder / "served")
    held_out = criteo.read(log, folder / "test_rows").batches(4096, held_out=True)
    assert click_model.auc(served.serve, held_out) == pytest.approx(printed, abs=1e-4)


def test_mirrored_workers_resume_bit_for_bit_after_one_is_killed(tmp_path):
    def run(folder, *flags):
        return local_cluster(MIRRORED_WORKERS, *CLICKS, f"--folder={folder}", *flags, log)

    log, resumed, whole = criteo.generate(tmp_path), tmp_path / "resumed", tmp_path / "whole"
    with run(resumed, "--epochs=1000000", "--save_every=20") as tasks:
        tasks["worker"][0].wait_for("Saved step 40")
        tasks["worker"][1].kill()
    steps, flags = steps_saved(resumed), flags_to_finish(resumed)
    with run(resumed, *flags) as tasks:
        outputs = [task.finish() for task in tasks["worker"]]
    assert all(f"Resuming after step {steps}\n" in output for output in outputs)
    assert_learnt_and_serves(outputs[0], resumed, log)

    with run(whole, *flags) as tasks:
        assert not any("Resuming" in task.finish() for task in tasks["worker"])
    np.testing.assert_equal(saved_state(resumed), saved_state(whole))


def test_parameter_servers_outlive_a_worker_and_resume(tmp_path):
    def run(*flags):
        return local_cluster(PARAMETER_SERVERS, *CLICKS, f"--folder={tmp_path}", *flags, log)

    log = criteo.generate(tmp_path)
    with run("--epochs=1000000", "--save_every=20") as tasks:
        (chief,) = tasks["chief"]
        chief.wait_for("Saved step 40")
        tasks["worker"][1].kill()
        last = int(re.findall(r"Saved step (\d+)", chief.output())[-1])
        chief.wait_for(f"Saved step {last + 40}")
    steps, before = steps_saved(tmp_path), saved_state(tmp_path)
    with run(*flags_to_finish(tmp_path)) as tasks:
        output = tasks["chief"][0].finish()
    assert f"Resuming after step {steps}\n" in output
    assert_learnt_and_serves(output, tmp_path, log)
    # Each optimizer counts its steps on a server, so those counts must have been restored.
    after = saved_state(tmp_path)
    counts = [name for name, value in before.items() if value.dtype == np.int64]
    assert len(counts) == 4
    taken = sorted(after[name] - before[name] for name in counts)
    # The loop's own count and our optimizer's are exact. Keras's two lose some to the other worker.
    assert taken[2:] == [steps_saved(tmp_path) - steps] * 2
    assert taken[0] > 0


@pytest.mark.parametrize(
    ("config", "flags", "message"),
    [
        ("{}", [], "give a --folder"),
        ("{'cluster'", ["--folder=."], "TF_CONFIG must be JSON"),
        (
            '{"cluster": {"ps": ["127.0.0.1:0"]}, "task": {"type": "ps", "index": 0}}',
            ["--folder=."],
            'needs a "chief" and a "worker"',
        ),
    ],
    ids=["no_folder", "no_json", "no_chief"],
)
def test_a_bad_setting_ends_the_program_without_a_traceback(config, flags, message):
    result = run_python(*CLICKS, *flags, check=False, TF_CONFIG=config)
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr
