"""The three safety checks that have to ask who is calling."""

import io
import traceback
from collections.abc import Iterator

import keras

from tf_sparse_ops._src.compat.names import find

_can_be_batched = find("keras.src.trainers.data_adapters.array_data_adapter:can_convert_arrays")
_save_model_to_fileobj = find("keras.src.saving.saving_lib:_save_model_to_fileobj")


def callers() -> Iterator[tuple[str, object]]:
    """The name and the `self` of each method on the stack, from the innermost.

    Keras chooses XLA before a subclassed model has made its layers, and records the choice on the
    model alone. Neither a layer nor a function is told which model is calling it.
    """
    for frame, _ in traceback.walk_stack(None):
        if isinstance(owner := frame.f_locals.get("self"), keras.Layer | keras.Optimizer):
            yield frame.f_code.co_name, owner


def is_about_to_cut_into_batches() -> bool:
    """Whether the caller is Keras, looking over the arrays given to `fit` or `predict`.

    A `Graph` learns of that only by being rebuilt from booleans, which other code may do too.
    """
    return any(frame.f_code is _can_be_batched.__code__ for frame, _ in traceback.walk_stack(None))


def keras_file_being_written() -> io.BufferedWriter | None:
    """The `.keras` file that the caller's config is for. Keras tells a layer nothing of it."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code is _save_model_to_fileobj.__code__:
            file = frame.f_locals["fileobj"]
            return file if isinstance(file, io.BufferedWriter) else None
    return None
