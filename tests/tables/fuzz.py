"""Random calls of the raw lookups, and their right results. See tests/fuzz."""

import functools

import numpy as np
import tensorflow as tf

from tests.fuzz.draw import Draw, reduce_rows
from tests.tables import reference

CHOICES = {
    "combiner": ["sum", "mean", "sqrtn", "max", "single", "median"],
    "dim": [-1, 0, 2, 2**40],
    "hash": ["mix", "linear", "none"],
    "seed": [0, -1],
}


class Calls(Draw):
    def _pool(self):
        """Its shape, and the attributes that place ids in it."""
        hash_, seed = self.one_of([("mix", 0), ("mix", 7), ("linear", 0), ("none", 0)])
        rows = self.one_of([self.rows, 300])
        shapes = [(rows,), (rows, 3), (rows, 16)] if hash_ != "none" else [(rows, self.width)]
        return self.one_of(shapes), {"hash": hash_, "seed": seed, "dim": self.width}

    def _ids(self, *shape):
        padding = self.one_of([[], [np.array(0)]])
        return {"ids": self.indices(self.rows, *shape), "padding_id": padding}

    def _bags(self, combiners=("sum", "mean", "sqrtn", "max", "single")):
        """Their arguments, and the shape that they give the result."""
        combiner, count = self.one_of(combiners), self.other_rows
        if self.one_of([False, True]):
            shape = (count, self.count // 3)
            bags = self._ids(*shape) | {"offsets": [], "combiner": combiner}
            return bags, shape if combiner == "single" else shape[:1]
        offsets = np.sort(self.indices(self.count + 1, count))
        offsets[0] = 0
        if combiner == "single":
            offsets = np.arange(self.count)
        return self._ids(self.count) | {"offsets": [offsets], "combiner": combiner}, offsets.shape

    def _weighted(self, bags):
        wanted = bags["combiner"] != "max" and self.one_of([False, True])
        weights = [self.floats(*bags["ids"].shape, dtype=self.wide)] if wanted else []
        return bags | {"per_id_weights": weights}

    def hashed_bag(self):
        shape, hashing = self._pool()
        return self._weighted(self._bags()[0]) | hashing | {"weights": self.floats(*shape)}

    def resource_hashed_bag(self):
        return self.hashed_bag() | {"T": tf.as_dtype(self.dtype)}

    def hashed_bag_grad(self):
        (shape, hashing), (bags, result) = self._pool(), self._bags(("sum", "mean", "sqrtn"))
        if bags["combiner"] != "sum":
            self.widen_long_sums_of_quotients()
        grad = self.floats(*result, self.width)
        return self._weighted(bags) | hashing | {"grad": grad, "pool_shape": np.array(shape)}

    def hashed_bag_max_grad(self):
        shape, size = np.array([self.rows, self.one_of([1, 3, 16])]), (self.count, self.width)
        winners = self.indices(shape.prod(), *size, low=-1).astype(np.int64)
        return {"grad": self.floats(*size), "pool_shape": shape, "max_indices": winners}

    def hashed_bag_dots(self):
        (shape, hashing), (bags, result) = self._pool(), self._bags(("sum", "single"))
        floats = {"weights": self.floats(*shape), "grad": self.floats(*result, self.width)}
        return bags | hashing | floats | {"Tdots": tf.as_dtype(self.wide)}

    resource_hashed_bag_dots = hashed_bag_dots

    def _sharded(self, call):
        pool = call["weights"]
        count = self.rng.integers(1, min(len(pool), 4) + 1)
        return call | {"weights": np.split(pool, len(pool) * np.arange(1, count) // count)}

    def sharded_hashed_bag(self):
        return self._sharded(self.resource_hashed_bag())

    def sharded_hashed_bag_dots(self):
        return self._sharded(self.hashed_bag_dots())

    def bag_sizes(self):
        return self._bags()[0]

    def hashed_positions(self):
        shape, hashing = self._pool()
        return self._ids(self.count) | hashing | {"pool_shape": np.array(shape)}


_positions_of_id = functools.lru_cache(4096)(reference.positions)


def hashed_positions(pool_shape, ids, padding_id, dim, hash, seed):
    rows, block = (*map(int, pool_shape), 1)[:2]
    dim = block if hash == "none" else dim
    positions = np.full((ids.size, dim), -1)
    for i, id_ in enumerate(ids.ravel().tolist()):
        if id_ in padding_id:
            continue
        if hash == "none":
            assert 0 <= id_ < rows
            positions[i] = id_ * block + np.arange(block)
        else:
            positions[i] = _positions_of_id(id_, (rows, block), dim, hash=hash, seed=seed % 2**64)
    return [positions.reshape(*ids.shape, dim)]


class _Bags:
    def __init__(self, ids, padding_id, offsets, combiner, per_id_weights=(), **hashing):
        if offsets:
            self.shape, lengths = offsets[0].shape, np.diff(offsets[0], append=ids.size)
        else:
            self.shape = ids.shape if combiner == "single" else ids.shape[:-1]
            lengths = 1 if combiner == "single" else ids.shape[-1]
        self.count = int(np.prod(self.shape))
        self.bag_of = np.repeat(np.arange(self.count), lengths)
        assert len(self.bag_of) == ids.size
        self.kept = ~np.isin(ids.ravel(), padding_id)
        weights = self.kept * (per_id_weights[0].ravel() if per_id_weights else 1.0)
        divisors = {"mean": self.sums(weights), "sqrtn": np.sqrt(self.sums(weights**2))}
        divisor = divisors.get(combiner, np.ones(self.count))[self.bag_of]
        self.shares = np.where(divisor == 0, 0, weights / divisor)[:, None]
        self._positions = functools.partial(
            hashed_positions, ids=ids.ravel(), padding_id=padding_id, **hashing
        )

    def positions(self, pool_shape):
        return self._positions(pool_shape)[0]

    def sums(self, per_id):
        return reduce_rows(per_id, self.bag_of, self.count)

    def for_each_id(self, grad):
        return grad.reshape(self.count, grad.shape[-1])[self.bag_of]


def _gather(pool, positions):
    return np.append(pool, 0)[positions]


def hashed_bag(weights, **arguments):
    bags = _Bags(**arguments)
    positions = bags.positions(weights.shape)
    vectors, dim = _gather(weights, positions), positions.shape[1]
    if arguments["combiner"] != "max":
        return bags.sums(bags.shares * vectors).reshape(*bags.shape, dim), np.zeros((0, dim))
    winners = np.full((bags.count, dim), -1)
    for bag in np.unique(bags.bag_of[bags.kept]):
        members = bags.kept & (bags.bag_of == bag)
        winners[bag] = positions[members][vectors[members].argmax(axis=0), np.arange(dim)]
    return _gather(weights, winners).reshape(*bags.shape, dim), winners


def hashed_bag_max_grad(grad, pool_shape, max_indices):
    block, used = (*pool_shape, 1)[1], max_indices.ravel() >= 0
    row_of, columns = np.divmod(max_indices.ravel()[used], block)
    rows, places = np.unique(row_of, return_inverse=True)
    values = np.zeros((len(rows), block))
    np.add.at(values, (places, columns), grad.ravel()[used])
    return rows, values


def hashed_bag_grad(grad, pool_shape, **arguments):
    bags = _Bags(**arguments)
    terms = bags.shares * bags.for_each_id(grad)
    return hashed_bag_max_grad(terms, pool_shape, bags.positions(pool_shape))


def hashed_bag_dots(weights, grad, **arguments):
    bags = _Bags(**arguments)
    return [(_gather(weights, bags.positions(weights.shape)) * bags.for_each_id(grad)).sum(axis=1)]


resource_hashed_bag, resource_hashed_bag_dots = hashed_bag, hashed_bag_dots


def sharded_hashed_bag(weights, **arguments):
    return hashed_bag(np.concatenate(weights), **arguments)


def sharded_hashed_bag_dots(weights, **arguments):
    return hashed_bag_dots(np.concatenate(weights), **arguments)


def bag_sizes(**arguments):
    bags = _Bags(**arguments)
    return bags.bag_of, bags.sums(bags.kept)
