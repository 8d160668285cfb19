"""Times a whole step with each fast path on and off, in two processes that take turns.

python -m python.benchmarks.fast_paths [FLAGS]
"""

import contextlib
import os
import re
import sys
from pathlib import Path

import numpy as np
from absl import app, flags

from python.benchmarks import suites
from python.benchmarks.case import Case
from python.benchmarks.worker import Worker

ONLY = flags.DEFINE_string("only", "", "Times only the paths whose names match this pattern.")
SECONDS = flags.DEFINE_float("seconds", 0.3, "How long to repeat a step for, in each round.", 0)
ROUNDS = flags.DEFINE_integer("rounds", 9, "How often the two processes take turns.", 1)

# For each path, the steps that it is meant for. python.benchmarks.serving times `fused_export`.
_STEPS = {
    "one_pass_lookup": ["26 one-hot tables", "8 tables of bags", "serving int8"],
    "step_by_table": ["26 one-hot tables", "8 tables of bags"],
    "fused_step": ["26 one-hot tables", "8 tables of bags"],
    "huge_pages": ["8 tables of bags", "GraphSAGE, power law", "serving int8"],
    "head_groups": ["GAT, power law"],
    "fused_gcn": ["GCN, power law"],
    "dense_kernel": ["26 one-hot tables", "GraphSAGE, power law"],
    "fed_step": ["26 one-hot tables, in fit", "8 tables of bags, in fit"],
    "serial_step": ["26 one-hot tables, in fit", "8 tables of bags, in fit"],
    "distinct_products": ["26 one-hot tables"],
    "gin_network": ["GIN, 128 molecules"],
}


def _median_seconds(case: Case, path: str) -> list[float]:
    """With the path, and without."""
    arguments = case.make_inputs(np.random.default_rng(0)).arrays | case.options
    with contextlib.ExitStack() as stack:
        workers = []
        for off in "", path:
            os.environ["TSO_FAST_PATHS_OFF"] = off
            worker = Worker("ours_models", Path(sys.executable))
            workers.append(stack.enter_context(contextlib.closing(worker)))
            worker.ops()
        first, second = (
            each.measure(case.op, arguments, SECONDS.value, True)[0] for each in workers
        )
        if not first.agrees_with(second, 1e-3):
            sys.exit(f"{case.name} gives other results without {path}")
        rounds = [[each.time_again(SECONDS.value) for each in workers] for _ in range(ROUNDS.value)]
    return list(np.median(rounds, axis=0))


def main(_: list[str]) -> None:
    os.environ.update(CUDA_VISIBLE_DEVICES="", TF_CPP_MIN_LOG_LEVEL="3")
    cases = {case.name: case for case in suites.headline(None)}
    print("| Fast path | Step | On, ms | Off, ms | Gain |\n|---|---|--:|--:|--:|")
    for path in filter(re.compile(ONLY.value).search, _STEPS):
        for name in _STEPS[path]:
            on, off = _median_seconds(cases[name], path)
            cells = f"{1000 * on:.2f} | {1000 * off:.2f} | {off / on:.2f}"
            print(f"| `{path}` | {name} | {cells} |", flush=True)


if __name__ == "__main__":
    app.run(main)
