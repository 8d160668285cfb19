"""A graph of several node types is a dict of `Graph`s. A plain one is a dict of one here."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import tensorflow as tf

from tf_sparse_ops._src.graph.graph import Graph, as_graph, square
from tf_sparse_ops._src.stock.checks import literal, require
from tf_sparse_ops._src.target import on_the_host
from tf_sparse_ops._src.tensors import Size, are_equal, num_runs

_ONLY_TYPE = "node"
_ONLY_KEY = f"{_ONLY_TYPE}__edge__{_ONLY_TYPE}"


def ends_of(key: str) -> tuple[str, str]:
    """The types of the sources and of the destinations."""
    parts = key.split("__") if isinstance(key, str) else []
    if len(parts) != 3 or not all(parts):
        raise ValueError(f'A key must have three parts, as "author__writes__paper", but is {key!r}')
    return parts[0], parts[2]


def agreed_sizes(claims: Iterable[tuple[str, str, Size]]) -> dict[str, Size]:
    """From what gives which type how many nodes."""
    sizes: dict[str, Size] = {}
    firsts: dict[str, str] = {}
    for source, kind, size in claims:
        first, known = firsts.setdefault(kind, source), sizes.setdefault(kind, size)
        if known is size:
            continue
        message = literal(f"The type {kind!r} has ") + "{known} nodes in "
        message += literal(first) + ", but {size} in " + literal(source)
        if isinstance(known, int) and isinstance(size, int):
            if known != size:
                raise ValueError(message.format(known=known, size=size))
            continue
        with require(are_equal(known, size), message, known=known, size=size), on_the_host():
            sizes[kind] = tf.identity(tf.cast(known, tf.int64))
    return sizes


def sizes_of(graph: Graph) -> tuple[Size, Size]:
    return num_runs(graph.src_starts), num_runs(graph.dst_starts)


class TypedGraph:
    """A whole graph, whose keys and types are in sorted order."""

    def __init__(self, graph: Graph | Mapping[str, Graph], needed_by: str) -> None:
        self.has_types = isinstance(graph, Mapping)
        if not isinstance(graph, Mapping):
            with square(plain := as_graph(graph), f"Without a dict of graphs by key, {needed_by}"):
                size = sizes_of(plain)[1]
                self.sizes = {_ONLY_TYPE: size if isinstance(size, int) else tf.identity(size)}
            self.graphs = {_ONLY_KEY: plain}
            return
        if not graph:
            raise ValueError("`graph` must have a relation, but is an empty dict")
        self.graphs = {key: as_graph(graph[key]) for key in sorted(graph)}
        sizes = agreed_sizes(
            (repr(key), kind, size)
            for key, each in self.graphs.items()
            for kind, size in zip(ends_of(key), sizes_of(each), strict=True)
        )
        self.sizes = dict(sorted(sizes.items()))

    def by_type(self, name: str, value: Any, needs: Collection[str] = ()) -> dict[str, Any]:
        return self._as_dict(name, value, "type", self.sizes, needs)

    def by_key(self, name: str, value: Any, needs: Collection[str] = ()) -> dict[str, Any]:
        return self._as_dict(name, value, "key", self.graphs, needs)

    def as_given(self, values: Any) -> Any:
        """Undoes `by_type` and `by_key`."""
        return values if self.has_types else next(iter(values.values()))

    def _as_dict(
        self, name: str, value: Any, by: str, known: Collection[str], needs: Collection[str]
    ) -> dict[str, Any]:
        if not self.has_types:
            return dict.fromkeys(known, value)
        if not isinstance(value, Mapping):
            raise TypeError(f"For a typed graph, `{name}` must be a dict by {by}, of {[*known]}")
        if unknown := [each for each in value if each not in known]:
            raise ValueError(f"`{name}` has the {by} {unknown[0]!r}, but the graph has {[*known]}")
        if missing := [each for each in needs if each not in value]:
            raise ValueError(f"`{name}` lacks the {by} {missing[0]!r}")
        return {each: value[each] for each in known if each in value}
