"""Loads the kernels. Importing this module registers every op, which SavedModels rely on."""

import ctypes
import os
from pathlib import Path

import tensorflow as tf

LIBRARY = Path(__file__).parent.with_name("_kernels.so")


def _minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


def _built_for() -> str:
    """The TensorFlow version that the kernels were compiled against, if it suits this one."""
    if not LIBRARY.exists():
        raise ImportError(
            f"tf_sparse_ops has no kernels in {LIBRARY.parent}. In a checkout, run `make build`; "
            "to use an installed copy, start Python outside the checkout."
        )
    version = LIBRARY.with_name("_tensorflow_version.txt").read_text()
    if _minor(version) != _minor(tf.__version__):
        raise ImportError(
            f"tf_sparse_ops was built for TensorFlow {_minor(version)}, but {tf.__version__} is "
            f"installed. Run `pip install 'tensorflow=={_minor(version)}.*'`, or rebuild for yours "
            "with `pip install --no-build-isolation .` in a checkout of tf_sparse_ops."
        )
    return version


def ask_library(function_name: str) -> str | None:
    function = c_interface[function_name]
    function.restype = ctypes.c_char_p
    answer: bytes | None = function()
    return None if answer is None else answer.decode()


_TENSORFLOW_VERSION = _built_for()
raw_ops = tf.load_op_library(str(LIBRARY))
c_interface = ctypes.CDLL(str(LIBRARY))
if ask_library("tso_simd") is None:
    raise ImportError(f"TSO_SIMD={os.environ['TSO_SIMD']!r} is not one of avx512, avx2, baseline")


def build_info() -> dict[str, str | None]:
    """Describes this build, and what it makes of this machine.

    >>> sorted(tso.build_info())
    ['cuda', 'simd', 'tensorflow']

    Returns:
        `"simd"`, the instruction set in use; `"cuda"`, the version built in or `None`; and
        `"tensorflow"`, the version that the kernels were compiled against.
    """
    return {
        "simd": ask_library("tso_simd"),
        "cuda": ask_library("tso_cuda"),
        "tensorflow": _TENSORFLOW_VERSION,
    }
