"""Runs each part in a process of its own, as one fault spoils a whole CUDA context."""

import os
import signal
import subprocess
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple


class Part(NamedTuple):
    name: str
    command: Sequence[str | Path]
    seconds: float
    """The most that it may take."""
    may_run_out: bool = False
    """Whether the whole run still passes if this does not finish."""


class Outcome(NamedTuple):
    part: Part
    verdict: str
    passed: bool
    seconds: float

    def __str__(self) -> str:
        return f"{self.part.name:<44}{self.seconds:>5.0f} s  {self.verdict}"


def run_parts(parts: Sequence[Part], at_once: int, deadline: float) -> list[Outcome]:
    """`deadline` is on the clock of `time.monotonic`."""
    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(lambda part: _run(part, deadline), parts))


def _run(part: Part, deadline: float) -> Outcome:
    start = time.monotonic()
    if start >= deadline:
        return Outcome(part, "not run: the time was up", part.may_run_out, 0)
    with subprocess.Popen(
        part.command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,  # So that what a sanitizer starts ends with it.
    ) as process:
        try:
            output = process.communicate(timeout=min(part.seconds, deadline - start))[0]
            passed = process.returncode == 0
            verdict = "ok" if passed else f"FAILED with status {process.returncode}"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            output, verdict, passed = process.communicate()[0], "unfinished", part.may_run_out
    if verdict == "ok" and "SKIPPED" in output:
        verdict = "ok, but for tests that the GPU has no room for"
    outcome = Outcome(part, verdict, passed, time.monotonic() - start)
    print(f"{outcome}\n{output[:4000].rstrip()}\n", flush=True)
    return outcome
