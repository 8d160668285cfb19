"""Runs a program as the tasks of a cluster, on free loopback ports."""

import contextlib
import json
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.processes import child_environment

MIRRORED_WORKERS = {"worker": 2}
PARAMETER_SERVERS = {"chief": 1, "worker": 2, "ps": 2}
_SECONDS_UNTIL_HUNG = 600


class Task:
    def __init__(self, process, log):
        self._process, self._log = process, log

    def output(self):
        return self._log.read_text(errors="replace")

    def wait_for(self, pattern):
        deadline = time.monotonic() + _SECONDS_UNTIL_HUNG
        while not (found := re.search(pattern, self.output())):
            assert self._process.poll() is None, self.output()
            assert time.monotonic() < deadline, self.output()
            time.sleep(0.05)
        return found

    def wait_for_end(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_UNTIL_HUNG)

    def finish(self):
        self.wait_for_end()
        assert self._process.returncode == 0, self.output()
        return self.output()

    def kill(self):
        self._process.kill()
        self._process.wait()


@contextlib.contextmanager
def local_cluster(jobs, *args):
    """Gives the tasks of each job, and ends those that still run."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        addresses = _free_addresses(jobs)

        def start(job, index):
            config = {"cluster": addresses, "task": {"type": job, "index": index}}
            environment = child_environment(
                TF_CONFIG=json.dumps(config),
                CUDA_VISIBLE_DEVICES="",
                PYTHONFAULTHANDLER="1",
                PYTHONUNBUFFERED="1",
                TF_CPP_MIN_LOG_LEVEL="0",
                TMPDIR=str(folder),  # A killed task cannot clean up.
                no_grpc_proxy="127.0.0.1",
            )
            with (log := folder / f"{job}_{index}.log").open("w") as output:
                command = [sys.executable, *map(str, args)]
                process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
            stack.callback((task := Task(process, log)).kill)
            return task

        yield {job: [start(job, index) for index in range(jobs[job])] for job in jobs}


def _free_addresses(jobs):
    with contextlib.ExitStack() as held:

        def address():
            port = held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            return f"127.0.0.1:{port}"

        return {job: [address() for _ in range(count)] for job, count in jobs.items()}
