"""Checks the CUDA kernels and times them beside PyTorch, with no TensorFlow, Bazel or network.

python cuda/standalone/run.py [--only check|time] [--op OP] [--emulate]
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
TESTED = sorted(
    {path.stem.removesuffix("_test") for path in ROOT.glob("tests/cc/*_test.cc")} - {"core"}
)
OPS = ["attention" if name == "messages" else name for name in TESTED]
SANITIZER_SECONDS = 90


def check(program: str, op: str | None, *, on_gpu: bool) -> bool:
    """Runs each op's tests in a process of its own, as one fault spoils a whole CUDA context."""
    names = [f"/{name}_test" for name in ([TESTED[OPS.index(op)]] if op else TESTED)]
    passed = run_side_by_side({name: [program, *["--large"] * on_gpu, name] for name in names})
    if not on_gpu:
        return passed
    if not (sanitizer := shutil.which("compute-sanitizer")):
        print("compute-sanitizer is not on PATH, so it was not run.")
        return passed
    commands = {
        f"{name} under {tool}": [sanitizer, f"--tool={tool}", "--error-exitcode=1", program, name]
        for name in names
        for tool in ["memcheck"]
        + ["racecheck"] * ("rank_attention" in name)  # It alone shares memory.
    }
    return run_side_by_side(commands, SANITIZER_SECONDS) and passed


def run_side_by_side(commands: Mapping[str, Sequence[str]], seconds: int = 150) -> bool:
    processes = {
        name: subprocess.Popen(
            ["timeout", str(seconds), *command],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for name, command in commands.items()
    }
    for name, process in processes.items():
        output = process.communicate()[0].strip()
        verdicts = {0: "ok", 124: f"UNFINISHED after {seconds} s"}
        verdict = verdicts.get(process.returncode, f"FAILED with status {process.returncode}")
        print(f"{name}: {verdict}\n{output[:3000]}", flush=True)
    return all(process.returncode == 0 for process in processes.values())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", choices=["check", "time"])
    parser.add_argument("--op", choices=OPS)
    parser.add_argument(
        "--emulate", action="store_true", help="rehearse on the CPU, at small sizes"
    )
    parser.add_argument("--arch", default="native", help="what nvcc builds for, such as sm_90")
    args = parser.parse_args()

    start = time.monotonic()
    out = ROOT / "build" / ("emulated" if args.emulate else args.arch)
    targets = {"check": out / "check", "time": out / "bridge.so"}
    wanted = [targets[args.only]] if args.only else list(targets.values())
    settings = [f"OUT={out}", "EMULATE=1" if args.emulate else f"ARCH={args.arch}"]
    make = ["make", "--silent", f"--file={HERE}/Makefile", f"--jobs={len(os.sched_getaffinity(0))}"]
    if subprocess.run([*make, *settings, *map(str, wanted)], cwd=ROOT, check=False).returncode:
        sys.exit("The build failed.")
    print(f"Built in {time.monotonic() - start:.0f} s.", flush=True)

    passed = args.only == "time" or check(str(targets["check"]), args.op, on_gpu=not args.emulate)
    if args.only != "check":
        ops = [args.op] if args.op else OPS
        benchmark = [sys.executable, f"{HERE}/benchmark.py", str(targets["time"])]
        device = "cpu" if args.emulate else "cuda"
        passed &= subprocess.run([*benchmark, device, *ops], cwd=ROOT, check=False).returncode == 0
    print(f"{'Passed' if passed else 'FAILED'} in {time.monotonic() - start:.0f} s.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
