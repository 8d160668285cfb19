"""What tables cost when they are spread over workers, each with a core of this machine.

python -m python.benchmarks.sharded [--scale=S] [--gigabytes=G]
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
from typing import Any

from absl import app, flags

SCALE = flags.DEFINE_float("scale", 1, "Multiplies the rows of the recommenders' tables.", 0)
GIGABYTES = flags.DEFINE_float("gigabytes", 4, "The size of the table that four workers share.", 0)
PEER = flags.DEFINE_string("peer_python", "build/peers/bin/python", "A Python with TorchRec.")
_OURS = "python.benchmarks.sharded_worker"
_TORCHREC = "python.benchmarks.contenders.torchrec"


def _free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def _on_workers(count: int, python: str, module: str, *arguments: Any) -> list[dict[str, float]]:
    """What each worker printed last."""
    cluster, cores = {"worker": [_free_address() for _ in range(count)]}, os.sched_getaffinity(0)
    processes = []
    for index in range(count):
        config = {"cluster": cluster, "task": {"type": "worker", "index": index}}
        settings = {"TF_CONFIG": json.dumps(config), "TF_CPP_MIN_LOG_LEVEL": "3"}
        settings |= {"CUDA_VISIBLE_DEVICES": "", "no_grpc_proxy": "127.0.0.1"}
        command = ["taskset", "-c", str(sorted(cores)[index % len(cores)]), python, "-m", module]
        command += map(str, arguments)
        processes.append(
            subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.PIPE, text=True)
        )
    outputs = [process.communicate()[0] for process in processes]
    if any(process.returncode for process in processes):
        sys.exit(f"{module} failed")
    return [json.loads(output.splitlines()[-1]) for output in outputs]


def _steps(kind: str) -> dict[str, float]:
    def ours(workers: int, task: str = "step") -> dict[str, float]:
        return _on_workers(workers, sys.executable, _OURS, task, kind, SCALE.value)[0]

    two = ours(2)
    figures = {"A step on 2 workers: ms": two["ms"]}
    if PEER.value:
        plans = (
            _on_workers(2, PEER.value, _TORCHREC, plan, kind, SCALE.value)[0]["ms"]
            for plan in ("planner", "table_wise")
        )
        figures["TorchRec's, with its better plan: ms"] = min(plans)
    figures["A step on 1 worker: ms"] = ours(1)["ms"]
    figures["The same with no strategy: ms"] = ours(1, "plain_step")["ms"]
    figures["Sent by a worker of 2 in a step: MB"] = two["sent"] / 1e6
    figures["The rows, gradients and dense weights in that: MB"] = two["needed"] / 1e6
    tenth = _on_workers(2, sys.executable, _OURS, "step", kind, SCALE.value / 10)[0]
    figures["Sent over needed, with tables a tenth the size"] = tenth["sent"] / tenth["needed"]
    return figures


def main(_: list[str]) -> None:
    print("| Figure | 26 one-hot tables | 8 tables of bags |\n|---|--:|--:|")
    one_hot, bags = _steps("one-hot"), _steps("bags")
    for name in one_hot:
        print(f"| {name} | {one_hot[name]:.2f} | {bags[name]:.2f} |", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        peaks = _on_workers(4, sys.executable, _OURS, "memory", folder, GIGABYTES.value)
    print(f"\nThe highest peak of 4 workers, in shares of a table of {GIGABYTES.value} GB:")
    for stage in peaks[0]:
        print(f"- {stage}: {max(each[stage] for each in peaks):.2f}")


if __name__ == "__main__":
    app.run(main)
