"""A process for one contender, as the frameworks cannot share an environment or a thread pool."""

import importlib
import os
import subprocess
import sys
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from python.benchmarks.measure import (
    Measurement,
    measure,
    median_seconds,
    peak_resident_bytes,
    watch_memory,
)


class Worker:
    def __init__(self, contender: str, python: Path) -> None:
        self._connection, theirs = Pipe()
        command = [str(python), "-m", __name__, contender, str(theirs.fileno())]
        self._process = subprocess.Popen(command, pass_fds=[theirs.fileno()])
        theirs.close()

    def ops(self) -> set[str]:
        """Waits for the process to start. It has no ops if its framework is not installed."""
        names: set[str] = self._connection.recv()
        return names

    def measure(
        self, op: str, arguments: dict[str, Any], seconds: float, is_model: bool
    ) -> list[Measurement]:
        """One for each of the contender's ways. A model's memory counts from before it is built."""
        self._connection.send(("measure", op, arguments, seconds, is_model))
        measurements: list[Measurement] = self._connection.recv()
        return measurements

    def time_again(self, seconds: float) -> float:
        """The median seconds of the fastest way that was last measured."""
        self._connection.send(("time_again", seconds))
        return float(self._connection.recv())

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


class _Contender:
    def __init__(self, module: Any) -> None:
        self._module, self._fastest = module, list

    def measure(
        self, op: str, arguments: dict[str, Any], seconds: float, is_model: bool
    ) -> list[Measurement]:
        self._fastest, module = list, self._module
        since_start, found = watch_memory(), list[Measurement]()
        of_a_call = getattr(module, "peak_bytes", peak_resident_bytes)
        peak_bytes = (lambda _: since_start()) if is_model else of_a_call
        for way, step in getattr(module, op)(**arguments):
            try:
                found.append(measure(way, step, module.to_numpy, seconds, peak_bytes))
            except Exception as error:  # A peer may lack a kernel for this type, or the memory.
                if way == "ours":
                    raise
                print(f"Leaving out {way}: {error}", flush=True)
                continue
            if found[-1].seconds == min(each.seconds for each in found):
                self._fastest = step
        return found

    def time_again(self, seconds: float) -> float:
        return median_seconds(self._fastest, seconds)


def _serve(contender: str, connection: Connection) -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Keeps frameworks' chatter out of the table.
    try:
        module = importlib.import_module(f"python.benchmarks.contenders.{contender}")
    except ModuleNotFoundError as error:
        print(f"Leaving out {contender}: {error}")
        connection.send(set())
        return
    connection.send({op.__name__ for op in module.OPS})
    own = _Contender(module)
    while True:
        method, *arguments = connection.recv()
        connection.send(getattr(own, method)(*arguments))


if __name__ == "__main__":
    _serve(sys.argv[1], Connection(int(sys.argv[2])))
