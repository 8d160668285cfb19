"""The cases of retrieval and sequence models, and their inputs."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator

from python.benchmarks.case import Case
from python.benchmarks.inputs import Inputs

HEADS, WIDTH, PEOPLE, BATCHES = 2, 64, 256, 8


def _catalogue(rng: Generator, queries: int, items: int) -> Inputs:
    rows = rng.standard_normal((queries + items, WIDTH), np.float32) / 4
    targets = rng.integers(items, size=queries)
    return Inputs({"queries": rows[:queries], "items": rows[queries:], "targets": targets})


def _histories(rng: Generator, path: Path, longest: int) -> Inputs:
    with np.load(path) as file:
        lengths = np.diff(file["row_splits"]) if "row_splits" in file else np.bincount(file["user"])
    lengths = np.minimum(rng.choice(lengths[lengths > 0], PEOPLE, replace=False), longest)
    arrays = rng.standard_normal((4, lengths.sum(), HEADS, WIDTH // HEADS), np.float32)
    names = "query", "key", "value", "upstream"
    return Inputs(dict(zip(names, arrays, strict=True)) | {"lengths": lengths})


def _purchases(rng: Generator, path: Path) -> Inputs:
    """The training part of some people's histories."""
    with np.load(path) as file:
        items, splits = file["items"].astype(np.int64), file["row_splits"]
    people = rng.choice(len(splits) - 1, BATCHES * PEOPLE, replace=False)
    own = [items[splits[person] : splits[person + 1] - 2][-51:] for person in people]
    return Inputs(
        {
            "seen": np.concatenate([each[:-1] for each in own]),
            "targets": np.concatenate([each[1:] for each in own]),
            "lengths": np.reshape([len(each) - 1 for each in own], [BATCHES, PEOPLE]),
            "catalogue": np.unique(items),
        }
    )


def cases(data: Path | None) -> Iterator[Case]:
    case = partial(Case, options={}, rivals=("torch_retrieval", "faiss"), ours="ours_retrieval")
    for queries in 512, 1:
        make = partial(_catalogue, queries=queries, items=200_000)
        yield case(f"top 20 of 200,000 items, for {queries}", "search", make, target=1.5)
    make = partial(_catalogue, queries=512, items=30_000)
    yield case("softmax loss, with gradient", "softmax", make, target=1.5)
    files = {"MovieLens": ("movielens_100k.npz", 200), "Beauty": ("beauty.npz", 50)}
    for name, (file, longest) in files.items():
        if data and (data / file).is_file():
            make = partial(_histories, path=data / file, longest=longest)
            yield case(f"causal attention, {name}, with gradient", "sequences", make, target=5)
    if data and (data / "beauty.npz").is_file():
        make = partial(_purchases, path=data / "beauty.npz")
        yield case("next-item transformer, Beauty", "next_item", make, target=2.5)
