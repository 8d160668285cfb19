"""Describes the machine, runs the cases, and says what to do about what it finds."""

import argparse
import platform
import shutil
import time
from collections.abc import Iterator, Mapping

import keras
import tensorflow as tf

import tf_sparse_ops as tso
from tf_sparse_ops.check._comparison import Case, problem_of, results, summary
from tf_sparse_ops.check._fits import FITS
from tf_sparse_ops.check._ops import OPS

_BY_DEVICE = {
    "CPU": "Try again with TSO_SIMD=baseline, and keep that setting if it passes. Otherwise set "
    "TSO_PORTABLE=1. Either way, please report this output.",
    "GPU": "Unless the error names a cure, set TSO_PORTABLE=1, or install again with TSO_CUDA=0. "
    "Please report this output, with that of cuda/standalone/run.py from a checkout.",
    "reference": "Stock TensorFlow ops failed on the CPU. Install the TensorFlow and Keras that "
    "docs/install.md names in a fresh environment, and try there.",
}


def main(arguments: list[str] | None = None, cases: Mapping[str, Case] = OPS | FITS) -> int:
    argparse.ArgumentParser("python -m tf_sparse_ops.check", description=__doc__).parse_args(
        arguments
    )
    start, devices = time.monotonic(), tf.config.list_logical_devices()
    print(*_description(), "", sep="\n")
    print(f"{'':<28}" + "".join(f"{_short(device):<8}" for device in devices).rstrip())
    failures = []
    for name, case in cases.items():
        problems = _problems(case, devices)
        marks = "".join(f"{'FAILED' if problem else 'ok':<8}" for problem in problems)
        print(f"{name:<28}{marks}".rstrip(), flush=True)
        failures += [
            (f"{name} on {_short(device)}: {problem}", _advice(problem, device.device_type))
            for device, problem in zip(devices, problems, strict=True)
            if problem
        ]
    print()
    for failure, _ in failures:
        print(failure)
    for advice in dict.fromkeys(advice for _, advice in failures):
        print(f"\nWhat to do: {advice}")
    for note in _notes(devices):
        print(f"Note: {note}")
    print(f"{'FAILED' if failures else 'Passed'} in {time.monotonic() - start:.0f} s.")
    return bool(failures)


def _short(device: tf.config.LogicalDevice) -> str:
    return str(device.name).removeprefix("/device:")


def _description() -> Iterator[str]:
    build, machine = tso.build_info(), platform.machine()
    baseline = {"x86_64": " (SSE2)", "aarch64": " (NEON)"}.get(machine, "")
    simd, python = build["simd"], platform.python_version()
    yield f"tf_sparse_ops {tso.__version__}, built for TensorFlow {build['tensorflow']}"
    yield f"TensorFlow {tf.__version__}, Keras {keras.__version__}, Python {python}"
    yield f"CPU: {machine}, instruction set {simd}{baseline * (simd == 'baseline')}"
    yield f"CUDA: {build['cuda'] or 'not built in'}"
    for number, gpu in enumerate(tf.config.get_visible_devices("GPU")):
        details = tf.config.experimental.get_device_details(gpu)
        name = details.get("device_name", gpu.name)
        capability = ".".join(map(str, details.get("compute_capability", ["unknown"])))
        yield f"GPU {number}: {name}, compute capability {capability}"


def _notes(devices: list[tf.config.LogicalDevice]) -> Iterator[str]:
    sees_gpu = any(device.device_type == "GPU" for device in devices)
    if sees_gpu and not tso.build_info()["cuda"]:
        yield (
            "This build has no GPU kernels, so tables on a GPU use the slower portable forms, and "
            "other ops run on the CPU. Install the CUDA toolkit, then this package with TSO_CUDA=1."
        )
    if not sees_gpu and shutil.which("nvidia-smi"):
        yield (
            "This machine has NVIDIA's driver, but TensorFlow sees no GPU. Check "
            f"CUDA_VISIBLE_DEVICES, and run `pip install 'tensorflow[and-cuda]=={tf.__version__}'`."
        )


def _problems(case: Case, devices: list[tf.config.LogicalDevice]) -> list[str | None]:
    try:
        expected = results(case, "CPU:0", tso.portable)
    except Exception as error:
        return [f"the reference raised {summary(error)}"] * len(devices)
    return [problem_of(case, device.name, expected) for device in devices]


def _advice(problem: str, device_type: str) -> str:
    kind = "reference" if problem.startswith("the reference") else device_type
    if problem.startswith("ResourceExhaustedError"):
        return "The device is out of memory. End the programs that hold it."
    return _BY_DEVICE.get(kind, _BY_DEVICE["GPU"])
