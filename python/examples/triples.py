"""Reads a knowledge graph from an .npz file, laid out as UMLS's."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from python.examples import archive

_SPLITS = "train", "valid", "test"


class Triples(NamedTuple):
    """Rows of head, relation and tail. Each is there turned round too, under a further relation."""

    entities: int
    relations: int
    train: NDArray[np.int64]
    valid: NDArray[np.int64]
    test: NDArray[np.int64]


def read(path: Path) -> Triples:
    entities, relations, *given = archive.named(
        archive.read(path), ["entities", "relations", *_SPLITS]
    )
    ends, splits = np.array([entities.size, relations.size, entities.size]), []
    for name, array in zip(_SPLITS, given, strict=True):
        rows = archive.integers(name, array, (max(array.size // 3, 1), 3), ends)
        splits.append(
            np.concatenate([rows, rows[:, ::-1] + [0, relations.size, 0]]).astype(np.int64)
        )
    return Triples(entities.size, 2 * relations.size, *splits)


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
