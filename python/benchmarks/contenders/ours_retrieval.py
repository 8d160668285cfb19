"""Our retrieval ops, and the model of the next-item example."""

from typing import Any

import numpy as np
import tensorflow as tf

import tf_sparse_ops as tso
from python.benchmarks.contenders import graph_mode
from python.benchmarks.contenders.graph_mode import as_step
from python.benchmarks.inputs import Array
from python.benchmarks.measure import Ways, in_turn
from python.examples import transformer

to_numpy, peak_bytes = graph_mode.to_numpy, graph_mode.peak_bytes


def search(queries: Array, items: Array, targets: Array) -> Ways:
    yield "ours", as_step(lambda *rows: tso.top_k(rows[0], rows[1], 20)[0], [queries, items])


def softmax(queries: Array, items: Array, targets: Array) -> Ways:
    yield "ours", as_step(tso.softmax_loss, [queries, items], [targets], np.ones(len(queries)))


def sequences(query: Array, key: Array, value: Array, upstream: Array, lengths: Array) -> Ways:
    splits = np.append(0, lengths.cumsum())
    yield "ours", as_step(tso.sequence_attention, [query, key, value], [splits], upstream)


def next_item(seen: Array, targets: Array, lengths: Array, catalogue: Array) -> Ways:
    model = transformer.next_item_model(catalogue, dropout=0.5, k=10)
    model.compile(tso.optimizers.Adam())
    everyone = {
        name: tf.RaggedTensor.from_row_lengths(values, lengths.ravel())
        for name, values in (("seen", seen), ("targets", targets))
    }
    batches = list(tf.data.Dataset.from_tensor_slices(everyone).batch(lengths.shape[1]))
    spec = tf.RaggedTensorSpec([None, None], tf.int64)
    step = tf.function(model.train_step, [dict.fromkeys(everyone, spec)], autograph=False)

    def run(batch: Any) -> None:
        step(batch)

    yield "ours", in_turn(run, batches)


OPS = [search, softmax, sequences, next_item]
