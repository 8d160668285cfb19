"""Runs our ops and their peers back to back, checks that they agree, and prints a table.

python -m python.benchmarks.run [FLAGS]
"""

import contextlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

from python.benchmarks import floors, report
from python.benchmarks.case import Case
from python.benchmarks.report import Result
from python.benchmarks.suites import SUITES
from python.benchmarks.worker import Worker

SUITE = flags.DEFINE_enum("suite", "headline", list(SUITES), "Which cases to run.")
ONLY = flags.DEFINE_string("only", "", "Runs only the cases whose names match this pattern.")
PEERS = flags.DEFINE_list("peers", None, "In place of the suite's peers.")
PEER_PYTHON = flags.DEFINE_string(
    "peer_python", "build/peers/bin/python", "Has the peers other than TensorFlow."
)
PYG_LIB_PYTHON = flags.DEFINE_string(
    "pyg_lib_python", "build/pyg_lib/bin/python", "Has PyG with pyg-lib, which pip lacks."
)
TOLOKERS = flags.DEFINE_string(
    "tolokers", None, "tolokers.npz, beside the other data sets. Without it, theirs are left out."
)
MACHINE = flags.DEFINE_string(
    "machine", None, "The program //cc/benchmarks:machine. Without it, no floors are given."
)
THREADS = flags.DEFINE_integer("threads", None, "The cores to use, by default all.", 1)
SECONDS = flags.DEFINE_float("seconds", 0.3, "How long to repeat a call for, in each round.", 0)
ROUNDS = flags.DEFINE_integer("rounds", 5, "How often we and the fastest peer take turns.", 1)
CHART = flags.DEFINE_string("chart", None, "Where to draw the ratios.")
EVERY_PEER = flags.DEFINE_bool("every_peer", False, "Also prints the peers that were not fastest.")


def _confine_to_cores(count: int | None) -> None:
    cores = sorted(os.sched_getaffinity(0))[:count]
    os.sched_setaffinity(0, cores)
    os.environ.update(
        OMP_NUM_THREADS=str(len(cores)),
        TF_NUM_INTRAOP_THREADS=str(len(cores)),
        CUDA_VISIBLE_DEVICES="",
        TF_CPP_MIN_LOG_LEVEL="3",
    )


def _start(stack: contextlib.ExitStack, contenders: Iterable[str]) -> dict[Worker, set[str]]:
    """Each with its ops."""
    workers = []
    for name in contenders:
        python = sys.executable if name.startswith(("ours", "tensorflow")) else PEER_PYTHON.value
        if name == "pyg_lib" and Path(PYG_LIB_PYTHON.value).exists():
            python = PYG_LIB_PYTHON.value
        workers.append(stack.enter_context(contextlib.closing(Worker(name, Path(python)))))
    return {worker: worker.ops() for worker in workers}


def _run(
    case: Case, workers: dict[Worker, set[str]], machine: floors.Machine | None = None
) -> Result:
    inputs = case.make_inputs(np.random.default_rng(0))
    arguments: dict[str, Any] = inputs.arrays | case.options
    (us, (ours,)), *others = (
        (worker, worker.measure(case.op, arguments, SECONDS.value, case.is_model))
        for worker, ops in workers.items()
        if case.op in ops
    )
    peers = sorted(((way, w) for w, ways in others for way in ways), key=lambda p: p[0].seconds)
    racing = [(ours, us), *peers[:1]]
    rounds = [[w.time_again(SECONDS.value) for _, w in racing] for _ in range(ROUNDS.value)]
    medians = (np.median(rounds, axis=0) / case.options.get("steps", 1)).tolist()
    ours, *fastest = (way._replace(seconds=s) for (way, _), s in zip(racing, medians, strict=True))
    moved = inputs.forward_bytes + inputs.backward_bytes * case.options.get("gradient", False)
    element_bytes = int(case.options.get("dtype", "32")[-2:]) // 8
    floor = (
        floors.OF_OP[case.op](machine, **arguments) if machine and case.op in floors.OF_OP else None
    )
    others_too = fastest + [way for way, _ in peers[1:]]
    return Result(case, moved * element_bytes // 4, ours, others_too, floor)


def _results(
    cases: list[Case], peers: list[str], machine: floors.Machine | None
) -> Iterator[Result]:
    for case in (case for case in cases if case.rivals):
        with contextlib.ExitStack() as stack:  # New processes, whose memory is this case's alone.
            rivals = [name for name in case.rivals if PEERS.value is None or name in PEERS.value]
            yield _run(case, _start(stack, [case.ours, *rivals]), machine)
    if of_ops := [case for case in cases if not case.rivals]:
        with contextlib.ExitStack() as stack:
            workers = _start(stack, ["ours", *peers])
            yield from (_run(case, workers) for case in of_ops)


def _show(result: Result) -> bool:
    """Prints the result, and says whether every peer agreed with us."""
    print(report.row(result), flush=True)
    # Stock TensorFlow sums half types in their own precision.
    tolerance = 0.05 if "16" in result.case.options.get("dtype", "") else 1e-3
    if result.case.op == "serve":  # One of FBGEMM's kernels rounds the int8 scales to float16.
        tolerance = 0.01
    differing = [peer.way for peer in result.peers if not result.ours.agrees_with(peer, tolerance)]
    for peer in result.peers:
        if EVERY_PEER.value or peer.way in differing:
            verdict = ", RESULTS DIFFER" * (peer.way in differing)
            print(f"    {peer.way}: {report.milliseconds(peer)} ms{verdict}", flush=True)
    return not differing


def main(_: list[str]) -> int:
    suite = SUITES[SUITE.value]
    tolokers = Path(TOLOKERS.value) if TOLOKERS.value else None
    if tolokers and not tolokers.is_file():
        sys.exit(f"{tolokers}: no such file")
    cases = [case for case in suite.cases(tolokers) if re.search(ONLY.value, case.name, re.I)]
    if not cases:
        sys.exit(f"No case of the {SUITE.value} suite matches {ONLY.value!r}")
    _confine_to_cores(THREADS.value)

    results, all_agree = [], True
    machine = floors.Machine.measured_by(Path(MACHINE.value)) if MACHINE.value else None
    print(f"{machine}\n\n{report.HEADER}" if machine else report.HEADER)
    for result in _results(cases, suite.peers if PEERS.value is None else PEERS.value, machine):
        results.append(result)
        all_agree &= _show(result)
    if CHART.value:
        report.draw_chart(results, Path(CHART.value))
    return 0 if all_agree else 1


if __name__ == "__main__":
    app.run(main)
