"""Plots the click model's AUC against the bytes of its tables, beside the plain hashing trick.

python -m python.examples.table_sizes [FLAGS] [LOG.tsv | LOG.tsv.gz]
"""

from collections.abc import Callable
from pathlib import Path

import keras
import matplotlib as mpl
import numpy as np
from absl import flags
from matplotlib.figure import Figure

import tf_sparse_ops as tso
from python.examples import click_model, criteo, deployment, program

SEEDS = flags.DEFINE_integer("seeds", 5, "How many times to train each model.", 1)
DIVISORS = flags.DEFINE_list("divisors", "1,10,100,1000", "Of the full vocabulary's bytes.")
PLOT = flags.DEFINE_string("plot", "table_sizes.svg", "Where to write the plot.")
DIM, EPOCHS, BATCH_SIZE = 8, 3, 128

# Each takes the number of float32 rows whose bytes it may use.
METHODS: dict[str, Callable[[int], click_model.Tables]] = {
    "HashedFields, float32": lambda rows: click_model.hashed_tables(rows * DIM, rows, DIM),
    "HashedFields, bfloat16": lambda rows: click_model.hashed_tables(
        2 * rows * DIM, 2 * rows, DIM, "bfloat16"
    ),
    "Hashing and Embedding": lambda rows: click_model.stock_tables(
        keras.layers.Hashing(rows), rows, DIM
    ),
}


def main(path: Path) -> None:
    log = criteo.read(path, program.scratch())
    train = log.batches(BATCH_SIZE, held_out=False).cache()
    held_out = log.batches(4096, held_out=True).cache()
    lookup = click_model.vocabulary(train)
    full = lookup.vocabulary_size()
    steps = int(train.reduce(0, lambda count, _: count + 1))

    def measure(name: str, tables: click_model.Tables) -> tuple[int, float]:
        scores = []
        for seed in range(SEEDS.value):
            model = click_model.wide_and_deep(tables, tso.optimizers.RowwiseAdagrad, seed)
            model.fit(train.repeat(), steps_per_epoch=steps * EPOCHS, shuffle=False, verbose=0)
            scores.append(click_model.auc(model, held_out))
        size, mean = deployment.table_bytes(model), float(np.mean(scores))
        print(f"{name:<38}{size:>11,} bytes   AUC {mean:.4f} +- {np.std(scores):.4f}", flush=True)
        return size, mean

    measure(
        "HashedFields, bfloat16, same weights",
        click_model.hashed_tables(full * DIM, full, DIM, "bfloat16"),
    )
    figure = Figure((6.4, 3.6), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="bytes in the tables", ylabel="held-out AUC")
    exact = measure("full vocabulary", click_model.stock_tables(lookup, full, DIM))
    axes.plot(*exact, "k*", markersize=10, label="full vocabulary")
    for name, method in METHODS.items():
        points = [measure(name, method(max(full // int(n), 1))) for n in DIVISORS.value]
        axes.plot(*zip(*points, strict=True), "o-", label=name)
    axes.legend()
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(PLOT.value)


if __name__ == "__main__":
    program.run(main, criteo.generate)
