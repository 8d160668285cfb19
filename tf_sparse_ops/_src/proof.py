"""The first time that a build meets a GPU, each kernel must give the CPU's answers there."""

import contextlib
import hashlib
import importlib
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tensorflow as tf

from tf_sparse_ops._src.library import LIBRARY, build_info, c_interface


class Proof:
    def __init__(self) -> None:
        self._one_at_a_time, self._has_passed = threading.Lock(), False

    def require(self) -> None:
        """Raises at every call until the kernels have passed."""
        if self._has_passed:
            return
        with self._one_at_a_time:
            for model, device in gpus().items():
                if not (record := _record_of(model)).exists():
                    _prove(device, model)
                    with contextlib.suppress(OSError):  # Then each process proves them anew.
                        record.parent.mkdir(parents=True, exist_ok=True)
                        record.touch()
            self._has_passed = True


def gpus() -> dict[str, str]:
    """One device of each model that would run our kernels."""
    visible = tf.config.get_visible_devices("GPU") if build_info()["cuda"] else []
    details = map(tf.config.experimental.get_device_details, visible)
    return {each.get("device_name", "GPU"): f"GPU:{i}" for i, each in enumerate(details)}


def _record_of(model: str) -> Path:
    with LIBRARY.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(f"{model} {c_interface.tso_cuda_driver()} {tf.__version__}".encode())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    return cache / "tf_sparse_ops" / "proven" / digest.hexdigest()


def _prove(device: str, model: str) -> None:
    # Its cases use the whole public API, which is not yet there when this module is imported.
    comparison = importlib.import_module("tf_sparse_ops.check._comparison")
    # A new thread is outside the caller's traces, tapes and scopes. Keras seeds initializers from
    # `random`, and a seeded program must not depend on whether a proof ran.
    state = random.getstate()
    try:
        with ThreadPoolExecutor(1) as thread:
            problem = thread.submit(comparison.first_problem_on, device).result()
    finally:
        random.setstate(state)
    if problem:
        raise RuntimeError(
            f"The kernels of tf_sparse_ops failed their check on {device}, a {model}. {problem}\n"
            "Set TSO_PORTABLE=1 to use stock TensorFlow ops in their place. For a report to send "
            "us, run `python -m tf_sparse_ops.check`."
        )


OF_THIS_PROCESS = Proof()
