"""Compiles the kernels, their tests and the bridge to PyTorch, by calling the compiler directly."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class BuildError(Exception):
    pass


def find_nvcc() -> str:
    """It looks where configure.sh does."""
    homes = [os.getenv("CUDA_HOME"), os.getenv("CUDA_PATH"), "/usr/local/cuda", "/opt/cuda"]
    usual = ["nvcc", *(f"{home}/bin/nvcc" for home in homes if home)]
    candidates = [os.environ["NVCC"]] if os.getenv("NVCC") else usual
    if found := next(filter(None, map(shutil.which, candidates)), None):
        return found
    raise BuildError(f"No nvcc at {', '.join(candidates)}. Set NVCC, or rehearse with --emulate.")


def _files(*patterns: str) -> list[Path]:
    return sorted(path for pattern in patterns for path in ROOT.glob(pattern))


class Build:
    """`arch` is what nvcc builds for, or None for the emulation."""

    def __init__(self, arch: str | None) -> None:
        self._out = ROOT / "build" / (arch or "emulated")
        self.tests, self.bridge = self._out / "check", self._out / "bridge.so"
        self._kernels = _files("cuda/*.cu")
        if arch:
            self._link = [find_nvcc(), f"-arch={arch}"]
            self._compile = [*self._link, "--options-file=cuda/nvcc.options", "-lineinfo"]
            self._rig = _files("tests/cuda/gpu_rig.cc")
        else:
            self._link = [os.getenv("CXX", "g++")]
            flags = "-std=c++17 -O1 -fPIC -ffp-contract=off -Itests/cuda/shim -x c++"
            self._compile = [*self._link, *flags.split()]
            self._kernels += _files("tests/cuda/shim/*.cc")
            self._rig = _files("tests/cuda/emulated_rig.cc")

    def make(self, programs: Sequence[Path]) -> None:
        for_cpu = _files("tests/cc/core_test.cc", "tests/cc/cpu_rig.cc")
        tests = _files("tests/cc/*.cc", "tests/cuda/device_memory.cc")
        own = {
            self.tests: [path for path in tests if path not in for_cpu] + self._rig,
            self.bridge: _files("cuda/standalone/*.cc"),
        }
        sources = self._kernels + [path for program in programs for path in own[program]]
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            objects = dict(zip(sources, pool.map(self._object_of, sources), strict=True))
        for program in programs:
            inputs = [objects[path] for path in self._kernels + own[program]]
            _call(*self._link, *["-shared"] * (program == self.bridge), *inputs, "-o", program)

    def _object_of(self, source: Path) -> Path:
        source = source.relative_to(ROOT)
        made, listing = (self._out / f"{source}.{suffix}" for suffix in "od")
        if not _is_up_to_date(made, listing):
            made.parent.mkdir(parents=True, exist_ok=True)
            _call(*self._compile, "-I.", "-MMD", "-MF", listing, "-c", source, "-o", made)
        return made


def _is_up_to_date(made: Path, listing: Path) -> bool:
    if not (made.exists() and listing.exists()):
        return False
    names = listing.read_text().partition(":")[2].replace("\\\n", " ").split()
    inputs = [ROOT / name for name in ("cuda/nvcc.options", *names)]
    return all(path.exists() and path.stat().st_mtime <= made.stat().st_mtime for path in inputs)


def _call(*command: str | Path) -> None:
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if done.returncode:
        raise BuildError(f"{' '.join(map(str, command))}\n{done.stdout}{done.stderr}")
