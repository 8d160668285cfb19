"""A small call of each op, with its gradients."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tf_sparse_ops as tso
from tf_sparse_ops._src.tables.native import features
from tf_sparse_ops._src.tables.specs import FeatureIds, Features, TableSpec

NODES, EDGES, ROWS, WIDTH = 40, 700, 50, 16
RANDOM = np.random.RandomState()


def floats(*shape: int) -> tf.Tensor:
    return tf.constant(RANDOM.normal(size=shape), tf.float32)


def integers(end: int, *shape: int) -> tf.Tensor:
    return tf.constant(RANDOM.randint(end, size=shape), tf.int64)


def edges() -> tuple[tf.Tensor, tf.Tensor]:
    """Half of them end at one node, whose sum a GPU takes in chunks."""
    return integers(NODES, EDGES), integers(NODES, EDGES) * integers(2, EDGES)


def graph() -> tso.Graph:
    return tso.Graph(*edges(), NODES)


def _with_gradients(function: Callable[..., tf.Tensor], *inputs: Any) -> list[Any]:
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        output = function(*inputs)
    return [output, tape.gradient(output, inputs, floats(*output.shape))]


def _plain_bags() -> list[Any]:
    def bag(weights: tf.Tensor, *shards: tf.Tensor) -> tf.Tensor:
        table = list(shards) if len(shards) > 1 else shards[0]
        return tso.embedding_bag(table, ids, combiner="mean", per_id_weights=weights, padding_id=0)

    ids, rows = integers(ROWS, 9, 6), floats(ROWS, WIDTH)
    tables = [rows], [tf.Variable(rows)], [tf.Variable(half) for half in tf.split(rows, 2)]
    return [_with_gradients(bag, tf.abs(floats(9, 6)), *shards) for shards in tables]


def _hashed_bags() -> list[Any]:
    ids, pool = integers(2**62, 9, 6), floats(ROWS, 4)
    bag = partial(tso.hashed_embedding_bag, ids=ids, dim=WIDTH)
    return [
        [_with_gradients(partial(bag, combiner=each), pool) for each in ("sum", "max")],
        bag(pool, return_details=True)[1][:3],
    ]


def _packed_tables() -> list[Any]:
    table, ids = floats(ROWS, WIDTH), integers(ROWS, 9, 6)
    eight, four = (tso.quantize_table(table, bits) for bits in (8, 4))
    layer: keras.Layer = tso.layers.EmbeddingCollection(
        {"t": tso.Table(ROWS, WIDTH)}, {"sum": "t", "max": tso.Feature("t", "max")}
    )
    layer({"sum": ids})
    layer.set_table("t", table)
    layer.quantize("int8")
    return [
        [eight, four, layer({"sum": ids}), layer({"max": ids})],
        tso.quantized_embedding_bag(tf.Variable(eight), ids, combiner="mean"),
        tso.quantized_embedding_bag(four, ids, bits=4),
    ]


def _send_and_receive() -> list[Any]:
    (src, dst), x = edges(), floats(NODES, WIDTH)
    return [
        _with_gradients(partial(tso.send_u_recv, src_index=src, dst_index=dst, reduce_op=each), x)
        for each in ("sum", "mean", "max")
    ]


def _messages() -> list[Any]:
    given, x = graph(), floats(NODES, WIDTH)
    return [
        _with_gradients(lambda x, y: given.send_ue_recv(x, y, "mul"), x, floats(EDGES)),
        _with_gradients(lambda x, y: given.send_uv(x, y, "add"), x, floats(NODES, WIDTH)),
    ]


def _attention() -> list[Any]:
    attend = partial(tso.graph_attention, graph=graph())
    return [
        _with_gradients(attend, *(floats(NODES, 2, width) for _ in range(3))) for width in (8, 5)
    ]


def _relations() -> list[Any]:
    layer: keras.Layer = tso.layers.RGCNConv(WIDTH, 3)
    x, given, types = floats(NODES, 5), graph(), integers(3, EDGES)
    layer.build(x.shape)
    for weight in layer.trainable_weights:  # A GPU draws other initial values.
        weight.assign(floats(*weight.shape))
    return _with_gradients(lambda x, _: layer(x, given, edge_type=types), x, layer.kernel.value)


def _normalized_sums() -> list[Any]:
    layer: keras.Layer = tso.layers.GCNConv(WIDTH, kernel_initializer="identity")
    given = graph()
    return _with_gradients(lambda x: layer(x, given), floats(NODES, WIDTH))


def _sampling() -> list[Any]:
    given = graph()
    sample = tso.sample_neighbors(given, [0, 3], [4, 2], [1, 2])
    return [sample.nodes, sample.edges, tso.sample_non_edges(given, 9, [3, 4])]


def _rank_attention() -> list[Any]:
    table = tso.make_rank_offset(np.arange(NODES) // 2, np.arange(NODES) % 2 + 1, 2)
    x, blocks = floats(NODES, 5), floats(4 * 5, WIDTH)
    return [table, _with_gradients(lambda x, w: tso.rank_attention(x, table, w), x, blocks)]


def _retrieval() -> list[Any]:
    queries, items, targets = floats(9, WIDTH), floats(EDGES, WIDTH), integers(EDGES, 9)
    return [
        _with_gradients(lambda *rows: tso.softmax_loss(rows[0], rows[1], targets), queries, items),
        tso.top_k(queries, items, 5, exclude=integers(EDGES, 9, 6)),
    ]


def _sequences() -> list[Any]:
    attend = partial(tso.sequence_attention, row_splits=[0, 3, 3, 80])
    return _with_gradients(attend, *(floats(80, 2, 8) for _ in range(3)))


def _stochastic_cast() -> list[Any]:
    x = 20 * floats(999)
    to_nearest: keras.Layer = tso.layers.StochasticCast("int8")
    return [
        to_nearest(x),
        *(tso.stochastic_cast(x, to, seed=[1, 2]) for to in (tf.int8, tf.bfloat16)),
    ]


def _dynamic_table() -> list[Any]:
    layer = tso.layers.EmbeddingCollection({"id": tso.Table(ROWS, 4, ids="dynamic")})
    for ids in integers(30, 20), integers(30, 20):
        layer({"id": ids}, training=True)
    layer.evict(unseen_for=1)
    layer.set_table("id", floats(len(layer.vocabulary("id")), 4))
    return [layer.vocabulary("id"), layer({"id": tf.range(30)})]


def _growth() -> list[Any]:
    """The second batch makes the table grow, and the third replaces rows."""
    table = tso.Table(4, 4, ids="dynamic", max_rows=8, initializer="ones")
    layer, optimizer = tso.layers.EmbeddingCollection({"id": table}), tso.optimizers.Adagrad(0.1)
    for ids in tf.split(tf.range(12), 3):
        with tf.GradientTape() as tape:
            vectors = layer({"id": ids}, training=True)["id"]
        weights = layer.trainable_weights
        optimizer.apply(tape.gradient(vectors, weights, floats(4, 4)), weights)
    return [layer.vocabulary("id"), layer.get_table("id")]


def _ids_of_workers() -> list[Any]:
    """No public call reaches these kernels in one process, and they have no portable form."""
    feature = FeatureIds("f", 0, integers(ROWS, 9, 6), None, None, "sum", 0, None)
    call = Features([feature], [TableSpec(ROWS, WIDTH, 1, "index", 0)], concat=False)
    fetched, _ = features.lookup_features(call, [floats(ROWS, WIDTH)], tf.float32, tf.float32)
    return [features.split_ids(call, [False], workers=3)[:4], fetched]


def _collection_step() -> list[Any]:
    """Only in a traced function do the gradient and the step run as one op."""
    widths = {"wide": 1, "deep": WIDTH}
    layer = tso.layers.EmbeddingCollection(
        {n: tso.Table(ROWS, w) for n, w in widths.items()}, concat=True
    )
    for name, width in widths.items():
        layer.set_table(name, floats(ROWS, width))
    ids, upstream = {name: integers(ROWS, 9, 6) for name in widths}, floats(9, 1 + WIDTH)
    optimizer = tso.optimizers.Adagrad(0.1)
    optimizer.build(layer.trainable_weights)

    @tf.function(autograph=False)
    def step() -> tf.Tensor:
        with tf.GradientTape() as tape:
            vectors = layer(ids)
        optimizer.apply(tape.gradient(vectors, layer.trainable_weights, upstream))
        return vectors

    return [step(), layer.trainable_weights]


def _optimizers() -> list[Any]:
    grad, ours = tf.IndexedSlices(floats(30, WIDTH), integers(ROWS, 30)), tso.optimizers
    tables = [keras.Variable(floats(ROWS, WIDTH)) for _ in range(4)]
    for kind, table in zip(
        (ours.Adam, ours.Adagrad, ours.RowwiseAdagrad, ours.Ftrl), tables, strict=True
    ):
        kind(0.1).apply([grad], [table])
    var, accum, linear = (tf.Variable(tf.ones([ROWS, WIDTH])) for _ in range(3))
    tso.sparse_apply_ftrl(var, accum, linear, grad.values, grad.indices, lr=0.1)
    return [tables, var, accum, linear]


OPS: dict[str, Callable[[], Any]] = {
    "embedding bags": _plain_bags,
    "hashed bags": _hashed_bags,
    "int8 and int4 tables": _packed_tables,
    "dynamic tables": _dynamic_table,
    "a collection's step": _collection_step,
    "tables that grow": _growth,
    "ids of several workers": _ids_of_workers,
    "optimizers": _optimizers,
    "send and receive": _send_and_receive,
    "messages with edge data": _messages,
    "edge softmax": lambda: _with_gradients(graph().edge_softmax, floats(EDGES, 3)),
    "graph attention": _attention,
    "GCN's sums": _normalized_sums,
    "relations": _relations,
    "sampling": _sampling,
    "rank attention": _rank_attention,
    "softmax loss and search": _retrieval,
    "sequence attention": _sequences,
    "stochastic cast": _stochastic_cast,
}
