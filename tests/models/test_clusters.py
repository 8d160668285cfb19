"""Custom loops under the two strategies for several machines, as real processes."""

import json
import re

import numpy as np
import pytest
import tensorflow as tf

from tests.models import cluster_task
from tests.support import assert_close
from tests.support.local_cluster import MIRRORED_WORKERS, PARAMETER_SERVERS, local_cluster

pytestmark = pytest.mark.slow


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
            for actual, weight in zip(weights.values(), model.weights, strict=True):
                expected = weight.numpy()
                if weight.name == "clock" and "ps" in jobs:  # It lists no rows for an optimizer.
                    np.testing.assert_array_equal(actual[:7], expected[:7])
                elif actual.dtype.kind == "f":
                    assert_close(tf.constant(actual), expected)
                else:
                    np.testing.assert_array_equal(actual, expected)

    first, *others = (dict(np.load(each)) for each in tmp_path.glob("unseeded_*.npz"))
    for other in others:
        np.testing.assert_equal(other, first)

    seen = json.loads((tmp_path / "seen.json").read_text())
    print(seen)
    assert seen["large_table"] == pytest.approx(seen["base"], rel=0.1)
    assert 3 < seen["large_batch"] / seen["base"] < 4.2
    assert seen["base"] < 4 * cluster_task.DIM * cluster_task.SMALL
    if "ps" in jobs:
        shards = [seen["devices"][f"plain/shard_{shard}/embeddings"] for shard in range(2)]
        assert {re.search(r"job:ps/.*task:(\d)", device)[1] for device in shards} == {"0", "1"}
