"""The table and the chart."""

import math
from pathlib import Path
from typing import NamedTuple

import matplotlib as mpl
from matplotlib.figure import Figure

from python.benchmarks.case import Case
from python.benchmarks.floors import Floor
from python.benchmarks.measure import Measurement

HEADER = (
    "| Work | ms | GB/s | Peak MB | Fastest peer | ms | Peak MB | Ratio | Goal | Floor, ms |\n"
    "|---|--:|--:|--:|---|--:|--:|--:|--:|---|"
)


class Result(NamedTuple):
    case: Case
    bytes_moved: int
    ours: Measurement
    peers: list[Measurement]
    """The fastest first."""
    floor: Floor | None = None

    @property
    def fastest_peer(self) -> Measurement:
        return self.peers[0]

    @property
    def ratio(self) -> float:
        return self.fastest_peer.seconds / self.ours.seconds


def milliseconds(measurement: Measurement) -> str:
    value = 1000 * measurement.seconds
    return f"{value:.{(value < 100) + (value < 10)}f}"


def row(result: Result) -> str:
    ours = result.ours
    rate = f"{result.bytes_moved / ours.seconds / 1e9:.1f}" if result.bytes_moved else ""
    cells = [result.case.name, milliseconds(ours), rate, f"{ours.peak_bytes / 1e6:.0f}"]
    if result.peers:
        peer = result.fastest_peer
        cells += [peer.way, milliseconds(peer), f"{peer.peak_bytes / 1e6:.0f}"]
        cells += [f"{result.ratio:.1f}", str(result.case.target or "")]
    else:
        cells += [""] * 5
    floor = result.floor
    cells.append(f"{1000 * sum(floor):.1f}, {floor.binding}" if floor else "")
    return f"| {' | '.join(cells)} |"


def draw_chart(results: list[Result], path: Path) -> None:
    results = [result for result in reversed(results) if result.peers]
    names = [result.case.name for result in results]
    figure = Figure((7, 0.8 + 0.21 * len(results)), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="speed, as a multiple of the fastest peer's")
    axes.barh(names, [result.ratio - 1 for result in results], left=1, label="measured")
    axes.plot([result.case.target or math.nan for result in results], names, "k|", label="goal")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(y=0.01)
    axes.legend()
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)
