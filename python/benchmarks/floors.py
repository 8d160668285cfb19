"""The least time that a whole step could take on this machine, whoever wrote it.

A floor adds up the step's multiply-adds, the rows that it must gather, and the arrays that it must
stream, each at the best rate that cc/benchmarks/machine.cc measures. All else is taken to be free.
"""

import json
import subprocess
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from python.benchmarks import workloads
from python.benchmarks.inputs import Array
from python.benchmarks.workloads import FANOUTS, GIN_LAYERS, NUMBERS, SEEDS, WIDTH

_LINE, _ROW = 64, 4 * WIDTH


class Floor(NamedTuple):
    """In seconds."""

    products: float
    rows: float
    streams: float

    @property
    def binding(self) -> str:
        return self._fields[int(np.argmax(self))]


class Machine(NamedTuple):
    multiply_adds: float
    """In a second."""
    bandwidth: float
    """Bytes in a second."""
    random_rows: list[tuple[int, int, float]]
    """The bytes of a row, those of its table, and the seconds to read one."""

    @classmethod
    def measured_by(cls, program: Path) -> Self:
        return cls(**json.loads(subprocess.run([program], capture_output=True, check=True).stdout))

    def __str__(self) -> str:
        row, table, seconds = self.random_rows[-1]
        return (
            f"This machine does {self.multiply_adds / 1e9:.0f} billion multiply-adds and reads "
            f"{self.bandwidth / 1e9:.1f} GB a second. A random row of {row} bytes, from a table of "
            f"{table >> 30} GB, takes {1e9 * seconds:.1f} ns."
        )

    def seconds_to_gather(self, ids: Array, row_bytes: int) -> float:
        """The caches are taken to hold the most frequent rows."""
        measured = _LINE if row_bytes <= _LINE else _ROW
        sizes, costs = np.array([(0, 0), *(r[1:] for r in self.random_rows if r[0] == measured)]).T
        counts = np.sort(np.unique(ids, return_counts=True)[1])[::-1]
        # What each further byte of a table adds to the cost of reading all of it once.
        marginal = np.diff(sizes * costs) / np.diff(sizes)
        levels = np.searchsorted(sizes[1:-1], np.arange(len(counts)) * row_bytes, "right")
        return float(counts @ marginal[levels]) * max(row_bytes, _LINE) / measured

    def floor(self, multiply_adds: float, gathering: float, streamed_bytes: float) -> Floor:
        return Floor(multiply_adds / self.multiply_adds, gathering, streamed_bytes / self.bandwidth)


def recommender(
    machine: Machine, rows: Array, values: Array, lengths: Array, dim: int, **_: Any
) -> Floor:
    """A lookup gathers a row for each id. A step gathers a gradient for each, and its own rows."""
    batches, features, examples = lengths.shape
    feature_of = np.repeat(np.tile(np.arange(features), batches), lengths.sum(axis=2).ravel())
    keys = values + (rows.cumsum() - rows)[feature_of]
    stepped = np.concatenate([np.unique(each) for each in workloads.ids_of_batches(keys, lengths)])
    bags = np.repeat(np.tile(np.arange(examples), batches * features), lengths.ravel())
    gathering = sum(machine.seconds_to_gather(ids, 4 * dim) for ids in (keys, bags, stepped))
    of_vectors = 3 * examples * features * dim
    if lengths.max() == 1:  # Distinct vectors are multiplied, and each example adds its own.
        of_vectors = 3 * len(stepped) / batches * dim + 2 * examples * features
    products = WIDTH * (of_vectors + 2 * examples * NUMBERS)
    return machine.floor(products, gathering / batches, 2 * values.nbytes / batches)


def nodes(machine: Machine, x: Array, src: Array, dst: Array, layer: str, **_: Any) -> Floor:
    """The features need no gradient. Attention's gradient gathers at both ends of each edge."""
    count, features = x.shape
    forward, backward = (machine.seconds_to_gather(ends, _ROW) for ends in (src, dst))
    if "GAT" in layer:
        passes, gathering = 6, 4 * forward + 2 * backward
    else:
        passes, gathering = 3, machine.seconds_to_gather(src, 4 * features) + forward + backward
    kernels = 2 if layer in ("GraphSAGE", "GATv2") else 1
    products = kernels * count * WIDTH * (2 * features + 3 * WIDTH)
    # Each layer writes its rows and their gradient, and another op reads them.
    return machine.floor(products, gathering, 8 * count * _ROW + passes * 4 * len(src))


def molecules(machine: Machine, **arrays: Array) -> Floor:
    batches = workloads.molecule_batches(arrays)
    atoms, features = np.mean([x.shape for x, *_ in batches], axis=0)
    products = atoms * WIDTH * (2 * features + 3 * WIDTH * (2 * GIN_LAYERS - 1))
    one_pass = np.mean([machine.seconds_to_gather(src, _ROW) for _, src, *_ in batches])
    return machine.floor(products, 2 * (GIN_LAYERS - 1) * float(one_pass), 0)


def _hops(count: int) -> tuple[list[int], list[int]]:
    """The edges that each hop draws from an even graph, and the nodes known before and after it."""
    edges, known = [], [SEEDS]
    for fanout in FANOUTS:
        edges.append(known[-1] * fanout)
        known.append(round(count - (count - known[-1]) * np.exp(-edges[-1] / count)))
    return edges, known


def _any_of(machine: Machine, reads: int, rows: int, row_bytes: int) -> float:
    return machine.seconds_to_gather(np.arange(rows), row_bytes) * reads / rows


def sample(machine: Machine, x: Array, src: Array, **_: Any) -> Floor:
    """It gathers the edges of each node that it expands, and the new number of each neighbour."""
    edges, known = _hops(len(x))
    gathering = _any_of(machine, 2 * sum(known[:-1]), len(src) // 16, _LINE)
    gathering += _any_of(machine, sum(edges), len(x) // 16, _LINE)
    return machine.floor(0, gathering, 8 * (sum(edges) + known[-1]))


def sampled(machine: Machine, x: Array, src: Array, **_: Any) -> Floor:
    (near, far), (seeds, middle, inputs) = _hops(len(x))
    gathering = _any_of(machine, inputs, len(x), _ROW) + _any_of(machine, far, inputs, _ROW)
    gathering += _any_of(machine, 2 * near, middle, _ROW)
    own = machine.floor(2 * WIDTH**2 * (2 * middle + 3 * seeds), gathering, inputs * _ROW)
    return Floor(*np.add(own, sample(machine, x, src)))


def serve(machine: Machine, values: Array, lengths: Array, bits: int, **_: Any) -> Floor:
    gathering = machine.seconds_to_gather(values, WIDTH * bits // 8 + bits)
    streamed = values.nbytes + lengths.size * _ROW
    return machine.floor(*np.divide([WIDTH * len(values), gathering, streamed], len(lengths)))


def search(machine: Machine, queries: Array, items: Array, **_: Any) -> Floor:
    return machine.floor(len(queries) * items.size, 0, items.nbytes)


def softmax(machine: Machine, queries: Array, items: Array, **_: Any) -> Floor:
    """With no array of the logits, they are worked out twice."""
    return machine.floor(4 * len(queries) * items.size, 0, 3 * items.nbytes)


_STEPS = recommender, nodes, molecules, sample, sampled, serve, search, softmax
OF_OP = {each.__name__: each for each in _STEPS}
