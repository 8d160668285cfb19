"""Indices and ids may have any integer type, and two arguments may differ in it."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_equal, invalid, to_numpy

pytestmark = pytest.mark.op
X = np.arange(12.0).reshape(4, 3) ** 0.5
TYPES = [np.int8, np.uint8, np.int16, np.uint16, np.uint32, np.uint64]


def stepped(rows, make):
    table = keras.Variable(X.copy(), dtype="float64")
    make(0.1).apply([tf.IndexedSlices(tf.constant(X), tf.constant(rows))], [table])
    return table.value


def ftrl(rows):
    tso.sparse_apply_ftrl(*(state := [tf.Variable(X) for _ in range(3)]), X, rows, 0.1)
    return state[0]


def fields(first, second):
    keras.utils.set_random_seed(0)
    return tso.layers.HashedFields(99, 2, padding_id=1)([first, second])


CALLS = {
    "bag": lambda a, b: tso.embedding_bag(X, a, b, padding_id=b[1]),
    "ragged": lambda a, b: tso.embedding_bag(X, tf.RaggedTensor.from_row_lengths(a, [1, 3])),
    "sparse": lambda a, b: tso.embedding_bag(
        X, tf.SparseTensor([[0, 0], [0, 1], [1, 0], [1, 1]], a, [2, 2])
    ),
    "packed": lambda a, b: tso.quantized_embedding_bag(tso.quantize_table(X), a, b),
    "hashed": lambda a, b: tso.hashed_embedding_bag(X, a, b, dim=5, padding_id=a[0]),
    "fields": fields,
    "send": lambda a, b: tso.send_u_recv(X, a, b, out_size=a[0]),
    "weighted": lambda a, b: tso.send_ue_recv(X, X, a, b),
    "pairs": lambda a, b: tso.send_uv(X, X, a, b),
    "softmax": lambda a, b: tso.edge_softmax(X, b, a[0]),
    "graph": lambda a, b: tso.Graph(a, b, 4).send_u_recv(X),
    "pages": lambda a, b: tso.make_rank_offset(a // 2, b, 2),
    "ranks": lambda a, b: tso.rank_attention(X, np.stack([a % 2, a // 2, a], axis=1), X[:3]),
    "ftrl": lambda a, b: ftrl(a),
    "adam": lambda a, b: stepped(a, tso.optimizers.Adam),
}


@pytest.mark.parametrize("name", CALLS)
def test_each_type_gives_what_int64_gives(name):
    first, second = np.array([3, 0, 2, 3]), np.array([0, 1, 1, 2])
    expected = to_numpy(CALLS[name](first, second))
    for one, other in zip(TYPES, np.roll(TYPES, 1), strict=True):
        assert_equal(CALLS[name](first.astype(one), second.astype(other)), expected)


def test_a_hashed_uint64_is_the_int64_of_the_same_bits():
    ids = np.array([[2**63, 2**64 - 1, 5]], np.uint64)
    expected = tso.hashed_embedding_bag(X, ids.view(np.int64), dim=5, padding_id=-1)
    assert_equal(tso.hashed_embedding_bag(X, ids, dim=5, padding_id=2**64 - 1), expected)


def test_an_unsigned_index_past_the_range_does_not_pass_for_padding():
    with invalid("`ids[0]`"):
        tso.embedding_bag(X, np.array([2**64 - 1], np.uint64), [0], padding_id=-1)
