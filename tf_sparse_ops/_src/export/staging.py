"""Lets a SavedModel take the place of an earlier one whole, or not at all."""

import contextlib
import ctypes
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

_GRAPH = "saved_model.pb"
_OTHER_PARTS = "assets", "variables", "debug", "fingerprint.pb"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextlib.contextmanager
def staged(path: str) -> Iterator[str]:
    """Gives a folder to write in. If the block ends well, what it wrote moves to `path`."""
    name, target = f".unfinished-{uuid.uuid4().hex}", Path(path).resolve()
    is_beside = "://" not in path and _can_be_renamed(target)
    staging = str(target.with_name(name)) if is_beside else tf.io.gfile.join(path, name)
    try:
        yield staging
        if not (is_beside and _renamed(Path(staging), target)):
            _move_parts(staging, path)
    finally:
        if tf.io.gfile.exists(staging):
            tf.io.gfile.rmtree(staging)


def _can_be_renamed(target: Path) -> bool:
    if not target.exists():
        return True
    is_pinned = target.is_mount() or Path.cwd().is_relative_to(target)
    return (target / _GRAPH).exists() and os.access(target.parent, os.W_OK) and not is_pinned


def _renamed(staging: Path, target: Path) -> bool:
    """False where the file system cannot exchange two folders in one step, as NFS cannot."""
    if not target.exists():
        staging.rename(target)
        return True

    def parts_in(folder: str, _: list[str]) -> list[str]:
        return [_GRAPH, *_OTHER_PARTS] if Path(folder) == target else []

    # The user's own files stay, such as the requests that warm a server up.
    shutil.copytree(target, staging, symlinks=True, ignore=parts_in, dirs_exist_ok=True)
    ends = _AT_FDCWD, bytes(staging), _AT_FDCWD, bytes(target)
    return bool(ctypes.CDLL(None).renameat2(*ends, _RENAME_EXCHANGE) == 0)


def _move_parts(staging: str, target: str) -> None:
    """The old graph goes first and the new one comes last, so no mixture of the two can load."""
    files = tf.io.gfile
    for part in _GRAPH, *_OTHER_PARTS:
        if files.exists(old := files.join(target, part)):
            (files.rmtree if files.isdir(old) else files.remove)(old)
    for part in *_OTHER_PARTS, _GRAPH:
        if files.exists(new := files.join(staging, part)):
            files.rename(new, files.join(target, part))


def write_whole(path: str, content: bytes) -> None:
    """The unfinished file lies one folder up if it can, so that no reader of its own lists it."""
    folder = os.path.dirname(path) or "."  # noqa: PTH120
    tf.io.gfile.makedirs(folder)
    parent = Path(folder).resolve().parent
    is_near = "://" not in path and os.access(parent, os.W_OK) and not Path(folder).is_mount()
    unfinished = tf.io.gfile.join(
        str(parent) if is_near else folder, f".unfinished-{uuid.uuid4().hex}"
    )
    try:
        tf.io.write_file(unfinished, content)
        tf.io.gfile.rename(unfinished, path, overwrite=True)
    finally:
        if tf.io.gfile.exists(unfinished):
            tf.io.gfile.remove(unfinished)
