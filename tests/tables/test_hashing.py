"""The hashes never change, and "mix" behaves like a random function."""

import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.tables import reference

pytestmark = pytest.mark.op

COUNT = 2**16
PATTERNS = {
    "consecutive": lambda rows: np.arange(COUNT) - 100,
    "multiples_of_2^32": lambda rows: np.arange(COUNT) << 32,
    "multiples_of_rows": lambda rows: np.arange(COUNT) * rows,
}
every_pattern = pytest.mark.parametrize("pattern", PATTERNS)


def slots(ids, rows, hashes, **options):
    """Read back through the pooling kernel, from a pool that holds its own row numbers."""
    pool = tf.range(rows, dtype=tf.float64)
    out = tso.hashed_embedding_bag(pool, np.array(ids), dim=hashes, combiner="single", **options)
    return out.numpy().astype(np.int64)


def assert_uniform(values, cells):
    """A chi-square test, on both sides, at five standard deviations."""
    expected = values.size / cells
    statistic = np.sum((np.bincount(values.ravel(), minlength=cells) - expected) ** 2) / expected
    assert abs(statistic - (cells - 1)) < 5 * np.sqrt(2 * (cells - 1))


@pytest.mark.parametrize(
    ("id_", "block", "expected"),
    [
        (0, 0, 129),
        (1, 0, 66),
        (0, 1, 156),
        (98, 199, 26),
        (2**40, 3, 181),
        (-1, 0, 97),
        (-(2**63), 0, 81),
    ],
)
def test_linear_gives_the_slots_of_the_pytorch_extension(id_, block, expected):
    assert slots([id_], 200, 200, hash="linear")[0, block] == expected


@pytest.mark.parametrize(
    ("id_", "seed", "expected"),
    [
        (0, 0, [629115, 149776, 712523, 303234]),
        (1, 0, [131851, 337721, 81195, 748444]),
        (-1, 0, [367176, 878266, 434031, 764673]),
        (2**40, 0, [824234, 605338, 881893, 214362]),
        (-(2**63), 0, [368259, 261052, 871297, 127115]),
        (1, 1, [751582, 526987, 815254, 254940]),
        (1, 2**64 - 1, [643793, 910322, 969374, 697878]),
    ],
)
def test_mix_never_changes(id_, seed, expected):
    assert slots([id_], 1_000_003, 4, seed=seed)[0].tolist() == expected


@pytest.mark.parametrize("rows", [1, 2**31 + 11, 2**32 - 1])
def test_mix_is_as_documented_for_the_largest_pools(rng, rows):
    ids = rng.integers(-(2**63), 2**63, size=50)
    actual = tso.hashed_positions([rows, 2], ids, dim=6, seed=7)
    np.testing.assert_array_equal(
        actual, [reference.positions(id_, (rows, 2), 6, seed=7) for id_ in ids]
    )


@every_pattern
@pytest.mark.parametrize("rows", [1000, 1024, 4099])
def test_slot_loads_are_even(pattern, rows):
    hashed = slots(PATTERNS[pattern](rows), rows, 8)
    assert_uniform(hashed, rows)
    for column in hashed.T:
        assert_uniform(column, rows)


@every_pattern
@pytest.mark.parametrize(("rows", "hashes"), [(1024, 2), (100, 3), (32, 4), (4, 10), (2, 20)])
def test_whole_vectors_collide_as_often_as_chance_has_it(pattern, rows, hashes):
    _, counts = np.unique(slots(PATTERNS[pattern](rows), rows, hashes), axis=0, return_counts=True)
    expected = COUNT * (COUNT - 1) / 2 / rows**hashes
    assert abs(np.sum(counts * (counts - 1) / 2) - expected) < 5 * np.sqrt(expected)


@every_pattern
@pytest.mark.parametrize("seed", [0, 1, 2**32, -1])
def test_consecutive_seeds_ids_and_blocks_are_independent(pattern, seed):
    ids = PATTERNS[pattern](32)
    first, second = slots(ids, 32, 2, seed=seed), slots(ids, 32, 2, seed=seed + 1)
    for a, b in [
        (first, second),
        (first[1:], second[:-1]),
        (first[:-1], second[1:]),
        (first[:, 1], second[:, 0]),
        (first[1:], first[:-1]),
    ]:
        assert_uniform(a * 32 + b, 1024)
