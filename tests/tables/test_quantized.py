import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import (
    WIDTHS,
    affordable,
    assert_close,
    assert_equal,
    every_float,
    forms,
    invalid,
    normal,
    raises,
    recorded_cases,
    static_shapes,
    to_numpy,
    traced,
    value_and_gradients,
)
from tests.tables import reference

pytestmark = [pytest.mark.op, pytest.mark.parametrize("bits", [8, 4])]


def test_reads_and_writes_the_tables_of_pytorch(shared, bits):
    cases = recorded_cases(shared / "cases/torch.npz", f"int{bits}-")
    assert cases
    for case in cases.values():
        bags = {name: case[name] for name in ("ids", "offsets", "per_id_weights")}
        out = tso.quantized_embedding_bag(case["packed"], **bags, bits=bits)
        np.testing.assert_allclose(out, case["out"], rtol=1e-5, atol=1e-5, strict=True)
        assert_equal(tso.quantize_table(case["table"], bits), case["packed"])


@every_float
def test_each_value_is_within_half_a_step_and_the_rounding_of_scale_and_bias(rng, dtype, bits):
    for width in affordable(rng, [*WIDTHS, 2]):
        sizes, centres = 10 ** rng.uniform(-9, 3, [40, 1]), rng.choice([0, 0, 1, -70], [40, 1])
        table = tf.cast(rng.normal(size=[40, width]) * sizes + centres, dtype)
        packed, given = tso.quantize_table(table, bits), to_numpy(table)
        values, scale, bias = reference.unpacked(packed, bits, width)
        step = np.ptp(given, axis=1, keepdims=True) / (2**bits - 1)
        unit, least = (2.0**-22, 0) if bits == 8 else (2.0**-10, 2.0**-21)
        rounding = unit * np.abs(given).max(axis=1, keepdims=True) * 2 + least
        assert np.all(np.abs(values - given) <= step / 2 + rounding)
        assert_close(tso.dequantize_table(packed, bits, width), values)
        assert scale.shape == bias.shape == (40, 1)


def test_a_row_of_one_value_is_exact(bits):
    table = np.repeat([[0.0], [-2.5], [1024.0]], 6, axis=1)
    assert_equal(tso.dequantize_table(tso.quantize_table(table, bits), bits), table)


@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn", "max", "single"])
def test_a_bag_is_that_of_the_unpacked_table(rng, bits, combiner):
    # Few rows make rounding errors repeat. The kernels sum a long bag in pieces to withstand that,
    # which stock ops do not.
    rows, lengths = 30, [3, 0, 1, 2296 if forms.current == "native" else 40]
    count = sum(lengths)
    for width in affordable(rng, [*WIDTHS, 64]):
        packed = reference.packed(rng.normal(size=[rows, width]), bits)
        table = reference.unpacked(packed, bits, width)[0]
        ids = tf.RaggedTensor.from_row_lengths(rng.integers(-1, rows, size=count), lengths)
        weights = None if combiner == "max" else tf.abs(normal(rng, [count], tf.float32)) + 0.5

        def bag(function, table, weights, ids=ids, **options):
            given = None if weights is None else ids.with_values(weights)
            out = function(
                table, ids, combiner=combiner, per_id_weights=given, padding_id=-1, **options
            )
            return getattr(out, "values", out)

        def ours(weights, packed=packed, width=width):
            return bag(tso.quantized_embedding_bag, packed, weights, bits=bits, dim=width)

        def plain(weights, table=table):
            return bag(tso.embedding_bag, table, weights)

        assert_close(ours(weights), plain(weights))
        if weights is not None:
            upstream = normal(rng, ours(weights).shape, tf.float32)
            _, (grad,) = value_and_gradients(ours, [weights], upstream)
            _, (wanted,) = value_and_gradients(
                plain, [tf.cast(weights, tf.float64)], tf.cast(upstream, tf.float64)
            )
            assert_close(grad, wanted)


def test_variables_and_graphs_that_know_no_size_give_the_same(rng, bits):
    table, ids = normal(rng, [9, 6], tf.float32), rng.integers(9, size=[4, 3])
    packed = traced(lambda table: tso.quantize_table(table, bits), table)
    expected = reference.unpacked(packed, bits)[0]
    assert_close(traced(lambda packed: tso.dequantize_table(packed, bits), packed), expected)
    bag = traced(
        lambda packed, ids: tso.quantized_embedding_bag(packed, ids, bits=bits), packed, ids
    )
    assert_close(bag, expected[ids].sum(axis=1))
    assert_equal(tso.quantized_embedding_bag(tf.Variable(packed), ids, bits=bits), bag)


def test_known_sizes_are_kept(bits):
    def all_three(table, ids):
        packed = tso.quantize_table(table, bits)
        bag = tso.quantized_embedding_bag(packed, ids, bits=bits, dim=5)
        return packed, tso.dequantize_table(packed, bits, 5), bag

    shapes = static_shapes(all_three, tf.TensorSpec([9, 5]), tf.TensorSpec([2, None], tf.int32))
    assert shapes == [[9, 13 if bits == 8 else 7], [9, 5], [2, 5]]


@pytest.mark.parametrize("shape", [(0, 4), (3, 0)])
def test_empty_tables_keep_their_shape(bits, shape):
    packed = tso.quantize_table(tf.zeros(shape), bits)
    assert tso.dequantize_table(packed, bits).shape == shape
    out = tso.quantized_embedding_bag(packed, [[-1], [-1]], bits=bits, padding_id=-1)
    assert_equal(out, np.zeros([2, shape[1]]))


def test_a_portable_graph_checks_a_table_with_no_columns(bits):
    table = tf.zeros([3, 0])
    packed = forms.in_form(tso.quantize_table, "graph")(table, bits)
    assert_equal(packed, tso.quantize_table(table, bits))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_is_named(bits, value):
    with invalid(f"`table[1, 2]` = {value} is not finite"):
        tso.quantize_table([[0, 0, 0, 0], [5, 1, value, 7]], bits)


def test_a_value_that_is_too_large_is_named(bits):
    row = [-(2.0**127), 0, 1.5 * 2.0**127] if bits == 8 else [-7e4, 0, 8e4]
    with invalid("is too large for"):
        tso.quantize_table([row], bits)
    with invalid("is too large for"):
        tso.quantize_table(tf.constant([[1e300, 0]], tf.float64), bits)


def test_a_table_of_the_wrong_shape_or_type_is_refused(bits):
    packed = tso.quantize_table(tf.ones([3, 16]), bits)
    with raises(ValueError, "Check `bits` and `dim`"):
        tso.dequantize_table(packed, 12 - bits, dim=16)
    with raises(ValueError, "Check `bits` and `dim`"):
        tso.quantized_embedding_bag(packed[:, :-1], [[0]], bits=bits, dim=16)
    with raises(ValueError, "its scale and bias alone take"):
        tso.dequantize_table(packed[:, :3], bits)
    with raises(ValueError, "`packed` must have rank 2"):
        tso.dequantize_table(packed[0], bits)
    with raises(TypeError, "`packed` must be uint8, but is float32"):
        tso.dequantize_table(np.ones([3, 16], np.float32), bits)
    with raises(ValueError, "`bits` = 2 must be 8 or 4"):
        tso.quantize_table([[1.0]], 2)
    with invalid("`ids[1]` = 2 is not in [0, 2)"):
        tso.quantized_embedding_bag(packed[:2], [0, 2], [0], bits=bits)
    for width, dim in (3, None), (packed.shape[1] - 1, 16):
        with invalid("a row of `packed` has"):
            traced(lambda cut, dim=dim: tso.dequantize_table(cut, bits, dim), packed[:, :width])
