"""What is measured."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from python.benchmarks import inputs, retrieval_cases, workloads
from python.benchmarks.case import Case, MakeInputs


def _both(
    name: str, op: str, make: MakeInputs, targets: tuple[float, float] = (1, 1), **options: Any
) -> Iterator[Case]:
    yield Case(name, op, make, options | {"gradient": False}, targets[0])
    yield Case(f"{name}, with gradient", op, make, options | {"gradient": True}, targets[1])


def _recommenders() -> Iterator[Case]:
    one_hot = partial(workloads.clicks, rows=np.geomspace(3, 2e6, 26).round().tolist(), longest=1)
    bags = partial(workloads.clicks, rows=[500_000] * 8, longest=40)
    from_data = {"feed": "data", "steps": 64}
    named, stock_model = from_data | {"named_inputs": True}, {"stock_model": True}
    all_stock = named | stock_model | {"stock_layers": True}
    for name, make, options, goal in (
        ("26 one-hot tables", one_hot, {}, 2),
        ("26 one-hot tables, in fit", one_hot, from_data, 2),
        ("26 one-hot tables, in fit from arrays", one_hot, from_data | {"feed": "arrays"}, 2),
        ("26 one-hot tables, in fit, 26 inputs", one_hot, named, None),
        ("26 one-hot tables, in fit, keras.Model", one_hot, from_data | stock_model, None),
        ("26 one-hot tables, in fit, all stock", one_hot, all_stock, None),
        ("26 one-hot tables, dynamic ids", one_hot, {"ids": "dynamic"}, 1.5),
        ("8 tables of bags", bags, {}, 2.5),
        ("8 tables of bags, in fit", bags, from_data | {"steps": 32}, 2.5),
    ):
        width = {"dim": 16 if make is one_hot else 64}
        yield Case(name, "recommender", make, options | width, goal, ("fbgemm",))


def _whole_steps(tolokers: Path | None) -> Iterator[Case]:
    yield from _recommenders()
    graphs = {"power law": (workloads.power_law, {"GCN": 2.5, "GraphSAGE": 2.5, "GAT": 6})}
    if tolokers:
        targets = {"GCN": 1.4, "GraphSAGE": 1.4, "GAT": 12, "GATv2": 30}
        graphs = {"tolokers": (partial(inputs.labelled_nodes, path=tolokers), targets)} | graphs
    for name, (make, goals) in graphs.items():
        for layer, goal in goals.items():
            rivals = ("dgl",) if "GAT" in layer else ("dgl", "pyg")
            yield Case(f"{layer}, {name}", "nodes", make, {"layer": layer}, goal, rivals)
    yield Case("GIN, 128 molecules", "molecules", workloads.molecules, {}, 1.2, ("pyg",))
    for name, op, samplers in (
        ("sampling", "sample", ("dgl",)),
        ("GraphSAGE with sampling", "sampled", ("dgl",)),
        ("typed sampling", "sample_typed", ("dgl", "pyg_lib")),
        ("sampling in time", "sample_in_time", ("pyg_lib",)),
        ("link prediction with sampling", "links", ("dgl", "pyg_lib")),
    ):
        yield Case(name, op, workloads.even_graph, {}, 2, samplers, "ours_sampling")
    requests = partial(workloads.clicks, rows=[2_000_000] * 8, longest=40, batch=8192, count=4)
    for bits, goal in (8, 1.2), (4, 2):
        yield Case(f"serving int{bits}", "serve", requests, {"bits": bits}, goal, ("fbgemm",))


def headline(tolokers: Path | None) -> Iterator[Case]:
    """Whole steps, and then each op at a size that people train at."""
    yield from _whole_steps(tolokers)
    yield from retrieval_cases.cases(tolokers.parent if tolokers else None)
    graphs = {"power law": (partial(inputs.generated_graph, nodes=200_000, edges=2_000_000))}
    if tolokers:
        graphs = {"tolokers": partial(inputs.recorded_graph, path=tolokers)} | graphs
    targets = {
        "tolokers": {"sum": (5, 5), "max": (4, 4)},
        "power law": {"sum": (3, 3), "max": (2, 3)},
    }
    for name, graph in graphs.items():
        for reduce, pair in targets[name].items():
            yield from _both(f"send {reduce}, {name}", "send", graph, pair, reduce=reduce)
    for name, graph in graphs.items():
        for reduce in targets[name]:
            yield from _both(f"Graph {reduce}, {name}", "grouped", graph, (2, 3), reduce=reduce)

    bags = inputs.bags
    yield from _both("plain bag", "bag", partial(bags, table_shape=(2_000_000, 64)), (1, 4))
    blocks, elements = (partial(bags, table_shape=shape) for shape in ((62_500, 16), (10**6,)))
    yield from _both("hashed bag, blocks of 16", "hashed_bag", blocks, (8, 3))
    yield from _both("hashed bag, per element", "hashed_bag", elements, (3, 2.5))
    yield Case("FTRL", "ftrl", partial(inputs.gradient_rows, rows=2_000_000), {}, 5)
    yield Case("Adam", "adam", partial(inputs.gradient_rows, rows=2_000_000), {}, 8)
    for to, size in (("int8", 1), ("bfloat16", 2)):
        values = partial(inputs.values, rows=4096, result_bytes=size)
        yield Case(f"cast to {to}", "cast", values, {"to": to}, 10)
    yield from _both("rank attention", "rank", partial(inputs.pages, items=16_000), (2, 2))
    clicks = partial(inputs.clicks, rows=10**7)
    yield Case("Keras step with FTRL, 10 million rows", "click_step", clicks, {}, 3)


def _every_op(
    label: str, size: int, width: int = 32, law: str = "zipf", dtype: str = "float32"
) -> Iterator[Case]:
    """Each op that the arguments apply to, on about `size` edges or ids."""
    rows = max(size // 10, 8)
    graph = partial(inputs.generated_graph, nodes=rows, edges=size, width=width, law=law)
    for reduce in ("sum", "max"):
        # Half types tie often, and the contenders differ in who then takes the gradient.
        options = {"reduce": reduce, "gradient": reduce == "sum" or "16" not in dtype}
        yield Case(f"send {reduce}, {label}", "send", graph, options | {"dtype": dtype})
    options = {"gradient": True, "dtype": dtype}
    bags = partial(inputs.bags, count=max(size // 30, 1), dim=width, vocabulary=size, law=law)
    yield Case(f"plain bag, {label}", "bag", partial(bags, table_shape=(size, width)), options)
    block = next(block for block in (16, 8, 4, 2, 1) if block <= max(1, width / 2))
    pool = partial(bags, table_shape=(2**20 // block, block))
    yield Case(f"hashed bag, {label}", "hashed_bag", pool, options)
    if "16" not in dtype:
        grads = partial(inputs.gradient_rows, rows=size, count=size, width=width, law=law)
        yield Case(f"FTRL, {label}", "ftrl", grads, {"dtype": dtype})
    if law == "zipf":
        pages = partial(inputs.pages, items=rows, features=width, units=width)
        yield Case(f"rank attention, {label}", "rank", pages, options)


def sweep(_: Path | None) -> Iterator[Case]:
    """Away from the headline's shapes, in search of a cliff."""
    for width in (1, 2, 3, 8, 17, 40, 85, 163, 512):
        yield from _every_op(f"width {width}", 50_000, width)
    for dtype in ("float16", "bfloat16", "float64"):
        yield from _every_op(dtype, 50_000, dtype=dtype)
        values = partial(inputs.values, rows=256, result_bytes=1)
        yield Case(f"cast, {dtype}", "cast", values, {"to": "int8", "dtype": dtype})
    for law in ("sorted", "uniform", "equal"):
        yield from _every_op(f"{law} indices", 200_000, law=law)
    yield from _every_op("tiny", 30)
    tiny = partial(inputs.bags, table_shape=(100, 16), count=2, dim=16, vocabulary=100)
    for hashed in (False, True):
        yield Case(
            f"eager {'hashed' if hashed else 'plain'} bag", "eager", tiny, {"hashed": hashed}
        )


def growth(_: Path | None) -> Iterator[Case]:
    """Each op at two sizes, ten times apart."""
    trained = {"gradient": True}
    families: dict[str, tuple[str, dict[str, Any], Callable[[int], MakeInputs]]] = {
        "send sum, edges": (
            "send",
            trained | {"reduce": "sum"},
            lambda n: partial(inputs.generated_graph, nodes=200_000, edges=n * 10**6),
        ),
        "plain bag, ids": (
            "bag",
            trained,
            lambda n: partial(inputs.bags, table_shape=(2_000_000, 64), count=n * 8192),
        ),
        "hashed bag, ids": (
            "hashed_bag",
            trained,
            lambda n: partial(inputs.bags, table_shape=(62_500, 16), count=n * 8192),
        ),
        "FTRL, gradient rows": (
            "ftrl",
            {},
            lambda n: partial(inputs.gradient_rows, rows=2_000_000, count=n * 200_000),
        ),
        "rank attention, items": (
            "rank",
            trained,
            lambda n: partial(inputs.pages, items=n * 16_000),
        ),
        "plain bag, table": (
            "bag",
            trained,
            lambda n: partial(
                inputs.bags, table_shape=(n * 10**6, 16), dim=16, vocabulary=n * 10**6
            ),
        ),
        **{
            f"{name}, table": (
                "optimizer_step",
                {"name": name},
                lambda n: partial(inputs.gradient_rows, rows=n * 2_000_000),
            )
            for name in ("Adam", "Adagrad", "RowwiseAdagrad", "Ftrl")
        },
        "Keras step, table": ("click_step", {}, lambda n: partial(inputs.clicks, rows=n * 10**6)),
    }
    for name, (op, options, sized) in families.items():
        for factor in (1, 10):
            yield Case(f"{name} x {factor}", op, sized(factor), options, None)


class Suite(NamedTuple):
    cases: Callable[[Path | None], Iterator[Case]]
    peers: list[str]


SUITES = {
    "headline": Suite(headline, ["tensorflow", "pytorch", "paddle", "mindspore"]),
    "sweep": Suite(sweep, ["tensorflow"]),
    "growth": Suite(growth, []),
}
