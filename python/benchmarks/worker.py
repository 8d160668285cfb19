"""A process for one contender, as the frameworks cannot share an environment or a thread pool."""

import importlib
import os
import subprocess
import sys
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from python.benchmarks.measure import Measurement, measure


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

    def measure(self, op: str, arguments: dict[str, Any], seconds: float) -> list[Measurement]:
        self._connection.send((op, arguments, seconds))
        measurements: list[Measurement] = self._connection.recv()
        return measurements

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


def _serve(contender: str, connection: Connection) -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Keeps frameworks' chatter out of the table.
    try:
        module = importlib.import_module(f"python.benchmarks.contenders.{contender}")
    except ModuleNotFoundError as error:
        print(f"Leaving out {contender}: {error}")
        connection.send(set())
        return
    connection.send({op.__name__ for op in module.OPS})
    while True:
        op, arguments, seconds = connection.recv()
        measurements = []
        for way, step in getattr(module, op)(**arguments):
            try:
                measurements.append(measure(way, step, module.to_numpy, seconds))
            except Exception as error:  # A peer may lack a kernel for this type, or the memory.
                if contender == "ours":
                    raise
                print(f"Leaving out {way}: {error}", flush=True)
        connection.send(measurements)


if __name__ == "__main__":
    _serve(sys.argv[1], Connection(int(sys.argv[2])))
