"""One row of the benchmark."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.random import Generator

from python.benchmarks.inputs import Inputs

MakeInputs = Callable[[Generator], Inputs]


class Case(NamedTuple):
    name: str
    op: str
    """The function of that name in each contender's module, which takes the arrays and options."""
    make_inputs: MakeInputs
    options: dict[str, Any]
    target: float | None = 1
    rivals: tuple[str, ...] = ()
    """Specialised libraries, to time in place of the suite's peers."""
    ours: str = "ours_models"
    """Our contender against those."""

    @property
    def is_model(self) -> bool:
        return self.op in ("recommender", "nodes", "molecules", "sampled", "next_item", "links")
