"""Finds a private name, or says which versions have it."""

import inspect
import pkgutil
from typing import Any

import keras
import tensorflow as tf

SUPPORTED = "TensorFlow 2.21 and 2.22, with Keras 3.12 to 3.16 on its TensorFlow back end"


def find(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise _missing(path) from error


def require_members(owner: str, *names: str) -> None:
    for name in names:
        find(f"{owner}.{name}")


def require_set_by(method: str, *attributes: str) -> None:
    """An instance would show them too, but making one fixes TensorFlow's devices and threads."""
    for name in set(attributes) - set(inspect.unwrap(find(method)).__code__.co_names):
        raise _missing(f"{method.rpartition('.')[0]}.{name}")


def _missing(path: str) -> ImportError:
    return ImportError(
        f"tf_sparse_ops needs {path.replace(':', '.')}, which TensorFlow {tf.__version__} with "
        f"Keras {keras.__version__} on {keras.backend.backend()} lacks. It supports {SUPPORTED}."
    )
