"""Reads a knowledge graph from an .npz file, laid out as UMLS's."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from python.examples import archive
from python.examples.program import DataError

_SPLITS = "train", "valid", "test"


class Triples(NamedTuple):
    """Rows of head, relation and tail. Each is there turned round too, under a further relation."""

    entities: int
    relations: int
    train: NDArray[np.int64]
    valid: NDArray[np.int64]
    test: NDArray[np.int64]


def read(path: Path) -> Triples:
    arrays = archive.read(path, "entities", "relations", *_SPLITS)
    for name, array in arrays.items():
        if array.size == 0:
            raise DataError(f"`{name}` is empty")
    entities, relations = (_count(name, arrays.pop(name)) for name in ("entities", "relations"))
    splits = [
        np.concatenate([rows, rows[:, ::-1] + [0, relations, 0]], dtype=np.int64)
        for rows in archive.rows(arrays, [entities, relations, entities])
    ]
    return Triples(entities, 2 * relations, *splits)


def _count(name: str, names: NDArray[Any]) -> int:
    if archive.flat(names).ndim != 1:
        raise DataError(f"`{name}` must list a name for each, but has shape {names.shape}")
    return names.size


def generate(folder: Path, entities: int = 60, relations: int = 4, kinds: int = 6) -> Path:
    """Writes a graph in which each relation joins each kind of entity to one other kind."""
    rng = np.random.default_rng(0)
    head, relation, tail = all_rows = np.indices([entities, relations, entities]).reshape(3, -1)
    holds = (head + relation + 1) % kinds == tail % kinds
    rows = rng.permutation(all_rows.T[holds])
    train, valid, test = np.split(rows, [len(rows) * 8 // 10, len(rows) * 9 // 10])
    path = folder / "triples.npz"
    np.savez(
        path,
        entities=np.arange(entities),
        relations=np.arange(relations),
        train=train,
        valid=valid,
        test=test,
    )
    return path
