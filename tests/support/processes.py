"""Runs Python in a process of its own."""

import os
import re
import subprocess
import sys

from tests.support import ROOT


def child_environment(**changes):
    return os.environ | {"PYTHONPATH": str(ROOT)} | changes


def run_python(*args, check=True, **environment):
    result = subprocess.run(
        [sys.executable, *map(str, args)],
        env=child_environment(**environment),
        capture_output=True,
        text=True,
        check=False,
    )
    assert not check or result.returncode == 0, result.stderr
    return result


def run_example(example, *args):
    """What the program printed, and the scores in that."""
    out = run_python("-m", f"python.examples.{example}", *args).stdout
    return out, [
        float(score)
        for score in re.findall(
            r"(?:AUC|RMSE|MRR|  accuracy|seeds:|at [12]0:|F1|precision) ([\d.]+)", out
        )
    ]
