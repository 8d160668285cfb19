"""Reads who rated what and when, from an archive laid out like MovieLens."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from python.examples import archive
from python.examples.program import DataError


class Ratings(NamedTuple):
    """Each user's ratings lie together, oldest first."""

    user: NDArray[np.int64]
    item: NDArray[np.int64]
    rating: NDArray[np.float32]
    time: NDArray[Any]


def read(path: Path) -> Ratings:
    user, item, rating, time = map(archive.flat, archive.read(path, *Ratings._fields).values())
    for name, array in zip(Ratings._fields, (user, item, rating, time), strict=True):
        if array.ndim != 1 or array.shape != user.shape:
            raise DataError(
                f"`{name}` must be a list as long as `user`, but has shape {array.shape}"
            )
    for name, array, kinds, wanted in (
        ("rating", rating, "iufb", "finite numbers"),
        ("time", time, "iufM", "finite numbers or dates"),
    ):
        if array.dtype.kind not in kinds or not np.isfinite(array).all():
            raise DataError(f"`{name}` must hold {wanted}, but holds other {array.dtype} values")
    # Before sorting, since the upper half of uint64 turns negative.
    user = archive.whole("user", user).astype(np.int64)
    item = archive.whole("item", item).astype(np.int64)
    if len(user) < 10 or len(np.unique(user)) == len(user):
        raise DataError("needs 10 ratings at least, and a user with two")
    order = np.lexsort([time, user])
    return Ratings(user[order], item[order], rating[order].astype(np.float32), time[order])


def generate(folder: Path, users: int = 400, items: int = 300, each: int = 40) -> Path:
    """Writes ratings by users who pick, and like, the items that suit their taste."""
    rng = np.random.default_rng(0)
    affinity = rng.normal(size=(users, 3)) @ rng.normal(size=(3, items))
    picked = np.argsort(-1.5 * affinity - rng.gumbel(size=affinity.shape), axis=1)[:, :each]
    user, item = np.repeat(np.arange(users), each), picked.ravel()
    rating = np.clip(np.round(2 + affinity[user, item] / 2 + rng.normal(0, 0.5, len(user))), 1, 5)
    path = folder / "ratings.npz"
    np.savez(path, user=user + 1, item=item + 1, rating=rating, time=rng.permutation(len(user)))
    return path
