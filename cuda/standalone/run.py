"""Checks the CUDA kernels and times them beside PyTorch, with no TensorFlow, Bazel or network.

python cuda/standalone/run.py [--only check|time] [--op OP] [--emulate]
"""

import argparse
import shutil
import sys
import time
from pathlib import Path

from parts import Part, run_parts
from programs import ROOT, Build, BuildError, find_nvcc

TESTS = {
    path.stem.removesuffix("_test"): path
    for path in sorted(ROOT.glob("tests/cc/*_test.cc"))
    if path.name not in ("core_test.cc", "affine_test.cc")  # A GPU runs neither.
}
# The others have a function of their name in benchmark.py's modules.
UNTIMED = {"same_bits", "fresh_rows", "split_ids"}
SHARE_MEMORY = {"attention", "rank_attention", "retrieval", "sequence_attention"}
SIDE_BY_SIDE = 6  # Each holds a CUDA context, and little else.


def sanitized(program: Path, ops: list[str]) -> list[Part]:
    beside_nvcc = Path(find_nvcc()).with_name("compute-sanitizer")
    if not (sanitizer := shutil.which("compute-sanitizer") or shutil.which(beside_nvcc)):
        print("There is no compute-sanitizer on PATH or beside nvcc, so it is not run.")
        return []
    return [
        Part(
            f"{op}: {tool}",
            [sanitizer, f"--tool={tool}", "--error-exitcode=1", program, f"/{op}_test"],
            seconds=90,
            may_run_out=True,
        )
        for tool in ("memcheck", "racecheck")
        for op in ops
        if tool == "memcheck" or op in SHARE_MEMORY
    ]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", choices=["check", "time"])
    parser.add_argument("--op", choices=TESTS)
    parser.add_argument(
        "--emulate", action="store_true", help="rehearse on the CPU, at small sizes"
    )
    parser.add_argument("--arch", default="native", help="what nvcc builds for, such as sm_90")
    parser.add_argument("--minutes", type=float, default=8, help="when to stop, by default 8")
    args = parser.parse_args()
    if args.only == "time" and args.op in UNTIMED:
        parser.error(f"{args.op} has nothing to time")
    return args


def main() -> None:
    args, start = arguments(), time.monotonic()
    ops = [args.op] if args.op else list(TESTS)
    checked = ops if args.only != "time" else []
    timed = [op for op in ops if op not in UNTIMED and args.only != "check"]
    try:
        build = Build(None if args.emulate else args.arch)
        build.make([build.tests] * bool(checked) + [build.bridge] * bool(timed))
    except BuildError as error:
        sys.exit(f"The build failed.\n{error}")
    print(f"Built in {time.monotonic() - start:.0f} s.\n", flush=True)

    deadline = start + 60 * args.minutes - 2
    small = [Part(f"{op}: tests", [build.tests, f"/{op}_test"], 120) for op in checked]
    outcomes = run_parts(small, SIDE_BY_SIDE, deadline)
    command = [sys.executable, str(ROOT / "cuda/standalone/benchmark.py"), str(build.bridge)]
    command.append("cpu" if args.emulate else "cuda")
    outcomes += run_parts([Part(f"{op}: times", [*command, op], 120) for op in timed], 1, deadline)
    if checked and not args.emulate:
        large = [
            Part(f"{op}: large tests", [build.tests, "--only-large", f"/{op}_test"], 90)
            for op in checked
            if "LARGE_TEST" in TESTS[op].read_text()
        ]
        outcomes += run_parts(large, 1, deadline)  # One may take 26 GB.
        outcomes += run_parts(sanitized(build.tests, checked), SIDE_BY_SIDE, deadline)

    passed = all(outcome.passed for outcome in outcomes)
    print(*outcomes, sep="\n")
    print(f"{'Passed' if passed else 'FAILED'} in {time.monotonic() - start:.0f} s.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
