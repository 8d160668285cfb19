"""What raw and gradient ops say when called past Python's checks. See also fuzz/."""

import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_equal, invalid
from tf_sparse_ops._src.library import raw_ops


def f32(*shape):
    return tf.ones(shape)


def i64(value):
    return tf.constant(value, tf.int64)


def valid_calls():
    into = {"dst_index": i64([1, 1]), "dst_groups": []}
    edges = into | {"src_index": i64([0, 2]), "src_groups": []}
    messages = edges | {
        "x": f32(3, 2, 3),
        "winners": [f32(3, 2, 3), f32(2, 2), f32(2, 2, 3)],
        "message_op": "mul",
    }
    hashing = {"dim": 2, "hash": "mix", "seed": 0}
    ids = {"ids": i64([1, 2, 3]), "padding_id": [i64(0)]}
    bags = ids | {"offsets": [i64([0, 1])], "combiner": "mean"}
    lookup = bags | hashing | {"per_id_weights": [f32(3)]}
    dots = bags | hashing | {"grad": f32(2, 2), "Tdots": tf.float32}
    table = {"rank_offset": i64([[1, 1, 1], [1, 1, 0]])}
    return {
        "send_recv": edges | {"x": f32(3, 2), "out_size": i64(2), "reduce_op": "max"},
        "send_recv_mean_grad": edges | {"grad": f32(2, 2), "num_src": i64(3)},
        "send_recv_extreme_grad": edges | {"grad": f32(2, 2), "x": f32(3, 2), "result": f32(2, 2)},
        "send_ue_recv": messages | {"y": f32(2, 2), "out_size": i64(2)},
        "send_uv": messages | {"y": f32(2, 2, 3), "T": tf.float32},
        "edge_softmax_grad": into | dict.fromkeys(("shares", "grad", "log_sums_grad"), f32(2, 3)),
        "hashed_bag": lookup | {"weights": f32(4, 2)},
        "resource_hashed_bag": lookup | {"weights": tf.Variable(f32(4, 2)), "T": tf.float32},
        "hashed_bag_grad": lookup | {"grad": f32(2, 2), "pool_shape": i64([4, 2])},
        "hashed_bag_max_grad": {
            "grad": f32(1, 2),
            "pool_shape": i64([4, 2]),
            "max_indices": i64([[7, -1]]),
        },
        "hashed_bag_dots": dots | {"weights": f32(4, 2)},
        "hashed_positions": ids | hashing | {"pool_shape": i64([4, 2])},
        "sparse_apply_ftrl": {name: tf.Variable(f32(3, 2)) for name in ("var", "accum", "linear")}
        | {"grad": f32(2, 2), "indices": i64([0, 2]), "lr": f32(), "lr_power": -f32()}
        | dict.fromkeys(("l1", "l2", "l2_shrinkage"), f32()),
        "nearest_cast": {"x": f32(3), "dtype": tf.float16},
        "rank_attention_input_grad": table | {"grad": f32(2, 4), "rank_param": f32(3, 4)},
        "rank_attention_param_grad": table | {"x": f32(2, 3), "grad": f32(2, 4)},
        "make_rank_offset": {"page_ids": i64([1, 1]), "ranks": i64([1, 2]), "max_rank": 2},
    }


def call(op, inputs):
    handles = {
        name: value.handle for name, value in inputs.items() if isinstance(value, tf.Variable)
    }
    return getattr(raw_ops, f"tso_{op}")(**inputs | handles)


def fresh(inputs):
    """With new variables, on the device under test."""
    return {
        name: tf.Variable(value.numpy()) if isinstance(value, tf.Variable) else value
        for name, value in inputs.items()
    }


@pytest.mark.parametrize(
    ("op", "change", "message"),
    [
        (
            "send_recv",
            {"dst_index": i64([1])},
            "`dst_index` must have shape [2], but has shape [1]",
        ),
        ("send_recv_mean_grad", {"dst_index": i64([1, 2])}, "`dst_index[1]` = 2 is not in [0, 2)"),
        (
            "send_recv_mean_grad",
            {
                "src_groups": [tf.constant(a, tf.uint32) for a in ([0, 1, 1, 2], [0, 1], [1, 1])],
                "dst_index": i64([1, 2**31]),
            },
            "`dst_index[1]` = 2147483648 is not in [0, 2)",
        ),
        (
            "send_recv_extreme_grad",
            {"src_index": i64([3, 0])},
            "`src_index[0]` = 3 is not in [0, 3)",
        ),
        ("send_recv_extreme_grad", {"result": f32(2, 3)}, "`result` must have shape [2,2]"),
        ("send_uv", {"T": tf.float64}, "`x` must be float64 for float64 edge data"),
        ("send_uv", {"T": tf.float16}, "`winners` must be empty, or hold"),
        ("send_ue_recv", {"reduce_op": "max"}, 'need `reduce_op` "sum"'),
        ("edge_softmax_grad", {"dst_index": i64([0, 2])}, "`dst_index[1]` = 2 is not in [0, 2)"),
        ("hashed_bag", {"weights": f32(0)}, "must not be empty"),
        ("hashed_bag", {"combiner": "max"}, 'cannot be used with combiner "max"'),
        ("hashed_bag", {"hash": "linear", "seed": 1}, "`seed` = 1 must be 0"),
        ("hashed_bag", {"dim": 2**40}, "`dim` = 1099511627776 passes the limit"),
        ("hashed_bag", {"per_id_weights": [tf.ones(3, tf.float64)]}, "float32 for any other"),
        (
            "resource_hashed_bag",
            {"weights": tf.Variable([1])},
            "`weights` must be float, but is int32",
        ),
        ("hashed_bag_grad", {"offsets": [i64([0, 4])]}, "`offsets[1]` = 4 is not in [0, 4)"),
        ("hashed_bag_grad", {"pool_shape": i64([2**32, 2])}, "passes the limit of 4294967295"),
        ("hashed_positions", {"hash": "none", "pool_shape": i64([3, 2])}, "`ids[2]` = 3 is not in"),
        ("hashed_bag_dots", {"Tdots": tf.float64}, "`Tdots` must be"),
        (
            "hashed_bag_max_grad",
            {"max_indices": i64([[0, 8]])},
            "`max_indices[1]` = 8 is not in [-1, 8)",
        ),
        (
            "sparse_apply_ftrl",
            {"accum": tf.Variable(np.ones((3, 2)))},
            "`accum` must be float, but is double",
        ),
        ("sparse_apply_ftrl", {"grad": f32(2)}, "`grad` must have shape [2,2], but has shape [2]"),
        ("nearest_cast", {"x": tf.ones(1, tf.float16)}, "`x` must be float32 or float64"),
        (
            "rank_attention_input_grad",
            {"rank_offset": i64([[1, 1, 2]] * 2)},
            "`rank_offset[0, 2]` = 2",
        ),
        (
            "rank_attention_param_grad",
            {"rank_offset": i64([[2, 1, 0]] * 2)},
            "`rank_offset[0, 0]` = 2",
        ),
        ("make_rank_offset", {"max_rank": 2**40}, "passes the limit"),
    ],
)
def test_errors_name_the_argument(op, change, message):
    with invalid(message):
        call(op, valid_calls()[op] | fresh(change))


def test_one_variable_in_two_roles_is_an_error_and_no_deadlock():
    inputs = valid_calls()["sparse_apply_ftrl"]
    with invalid("`var` and `linear` must be distinct variables"):
        call("sparse_apply_ftrl", inputs | {"linear": inputs["var"]})
    assert_equal(inputs["var"], np.ones((3, 2)))


def test_a_result_too_large_for_memory_is_an_error():
    with pytest.raises(tf.errors.ResourceExhaustedError):
        tso.send_u_recv(tf.ones([0, 2**25]), [], [], out_size=2**30)
    with invalid("no tensor can have the shape"):
        tso.send_u_recv(tf.ones([0, 2**40]), [], [], out_size=2**30)
