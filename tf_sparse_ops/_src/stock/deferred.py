"""Checks that an export makes once, at its end, for all its lookups.

An assertion for each lookup costs more than the lookup. So a lookup goes ahead on ids that were
made safe, and notes what must hold. The ops that word an error run only if something does not.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

from tf_sparse_ops._src.compat import is_traced_for_xla
from tf_sparse_ops._src.contexts import set_to

_Pieces = Sequence[tf.Tensor]


class _Comparison:
    """Of two int64 lists, which grow piece by piece."""

    def __init__(self, compare: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]) -> None:
        self._compare = compare
        self._sides: tuple[list[tf.Tensor], list[tf.Tensor]] = [], []

    def add(self, left: _Pieces, right: _Pieces) -> None:
        for side, pieces in zip(self._sides, (left, right), strict=True):
            side.extend(each if each.shape.rank == 1 else tf.reshape(each, [-1]) for each in pieces)

    def verdicts(self) -> list[tf.Tensor]:
        if not self._sides[0]:
            return []
        return [tf.reduce_all(self._compare(*(tf.concat(side, 0) for side in self._sides)))]


@dataclasses.dataclass
class Checks:
    graph: tf.Graph
    equal: _Comparison = dataclasses.field(default_factory=lambda: _Comparison(tf.equal))
    at_most: _Comparison = dataclasses.field(default_factory=lambda: _Comparison(tf.less_equal))
    explanations: list[Callable[[], object]] = dataclasses.field(default_factory=list)
    """Each makes a lookup's usual assertions."""

    def confirmed(self, outputs: Any) -> Any:
        """`outputs`, which now wait for the checks."""
        verdicts = self.equal.verdicts() + self.at_most.verdicts()
        if not verdicts:
            return outputs
        fine = tf.reduce_all(verdicts) if len(verdicts) > 1 else verdicts[0]
        with set_to(_OPEN, None):
            done = tf.cond(fine, lambda: tf.constant(True), lambda: self._explain_in_one_op(fine))
        with tf.control_dependencies([done]):
            return tf.nest.map_structure(
                lambda each: each if each is None else tf.identity(each),
                outputs,
                expand_composites=True,
            )

    def _explain_in_one_op(self, fine: tf.Tensor) -> tf.Tensor:
        """Each op of a branch that is not taken costs time. A call is inlined, but not this."""
        explain = tf.function(lambda: self._explain(fine), autograph=False).get_concrete_function()
        explain.add_to_graph(tf.compat.v1.get_default_graph())
        return tf.raw_ops.If(
            cond=fine,
            input=explain.captured_inputs,
            Tout=[tf.bool],
            then_branch=explain,
            else_branch=explain,
        )[0]

    def _explain(self, fine: tf.Tensor) -> tf.Tensor:
        for explanation in self.explanations:
            explanation()
        # XLA would drop the assertions and read a wrong row. It refuses a graph that formats text.
        message = tf.strings.format("The ids and offsets are all in range: {}", fine)
        tf.raw_ops.Assert(condition=fine, data=[message])
        return tf.identity(fine)


_OPEN: ContextVar[Checks | None] = ContextVar("deferred_checks", default=None)


@contextlib.contextmanager
def deferring() -> Iterator[Checks]:
    """For a graph that only a CPU will run, never XLA. Its outputs must be `confirmed`."""
    checks = Checks(tf.compat.v1.get_default_graph())
    with set_to(_OPEN, checks):
        yield checks


def is_deferring() -> bool:
    return _OPEN.get() is not None and not is_traced_for_xla()


def open_checks() -> Checks | None:
    """None in a branch, loop or function too, whose tensors the end of the graph cannot see."""
    checks = _OPEN.get()
    return checks if checks and checks.graph is tf.compat.v1.get_default_graph() else None
