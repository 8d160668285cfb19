"""Random calls of a collection's raw ops, and their right results. See tests/fuzz."""

import collections
import itertools

import numpy as np
import tensorflow as tf

from tests.fuzz.draw import HALVES, Draw
from tests.optim import fuzz as updates
from tests.tables import features_reference as reference
from tests.tables.fuzz_packed import tame_values
from tests.tables.reference import packed, slot

COMBINERS, MODES = ["sum", "mean", "sqrtn", "max", "single"], ["index", "index_or_skip", "hash"]
_SIZES, _FLAGS = [-1, 0, 1, 2, 5, 2**40], [False, True]
_NO_ROWS = reference.PADDING, reference.NO_ROW
CHOICES = {
    "rule": updates.CHOICES["rule"],
    "bits": [0, 4, 8, 16],
    "combiners": COMBINERS,
    "table_ids": MODES,
    **dict.fromkeys(
        ["concat", "keep_places", "padded", "ragged", "weighted", "table_frozen"], _FLAGS
    ),
    **dict.fromkeys(["table_grows", "by_id"], _FLAGS),
    **dict.fromkeys(["workers", "num_tables"], (1, 2, 5)),
    **dict.fromkeys(["table_of", "max_lengths", "padding_ids", "table_seeds"], _SIZES),
    **dict.fromkeys(["table_rows", "table_dims", "table_shards"], _SIZES),
    **dict.fromkeys(["num_vectors", "num_masks", "num_max", "num_shards", "num_features"], (1, 2)),
}


class Calls(Draw):
    def _features(self):
        tables, count = self.rng.integers(1, 4, size=2).tolist()
        rows = self.rng.integers(2, 7, size=tables).tolist()
        call = {name: [] for name in ("ids", "row_splits", "per_id_weights")} | {
            "concat": self.one_of(_FLAGS),
            "table_rows": rows,
            "table_dims": [self.one_of([1, 3, 16, self.width or 8]) for _ in rows],
            "table_shards": [self.one_of([1, 1, 2]) for _ in rows],
            "table_ids": [self.one_of(MODES) for _ in rows],
            "table_seeds": [self.one_of([0, -7]) for _ in rows],
        }
        examples = int(self.rng.integers(4))
        for number in range(count):
            for name, value in self._feature(call, examples).items():
                call.setdefault(name, []).append(value)
            call.setdefault("names", []).append(f"f{number}")
        return call

    def _feature(self, call, examples):
        table, combiner = int(self.rng.integers(len(call["table_rows"]))), self.one_of(COMBINERS)
        max_length = self.one_of([0, 1, 3]) * (combiner == "single")
        ragged = self.one_of(_FLAGS) and not (
            call["concat"] and combiner == "single" and not max_length
        )
        shape = self.one_of([(examples,), (examples, 0), (examples, 3), (examples, self.count)])
        feature = {}
        if ragged:
            shape = (self.count * (examples > 0),)
            inner = np.sort(self.indices(shape[0] + 1, max(examples - 1, 0)))
            feature["row_splits"] = np.array([0, *inner, shape[0]][: examples + 1], inner.dtype)
        if weighted := combiner != "max" and self.one_of(_FLAGS):
            feature["per_id_weights"] = self.floats(*shape, dtype=self.wide)
        beyond = 2 * (call["table_ids"][table] != "index")
        return feature | {
            "ids": self.indices(call["table_rows"][table] + beyond, *shape, low=-beyond),
            "table_of": table,
            "combiners": combiner,
            "max_lengths": max_length,
            "keep_places": self.one_of(_FLAGS),
            "padding_ids": 1,
            "padded": self.one_of(_FLAGS),
            "ragged": ragged,
            "weighted": weighted,
        }

    def _typed(self):
        call = self._features()
        vectors = self.dtype if self.dtype == np.float64 else self.one_of([*HALVES, np.float32])
        tables = [
            self.floats(rows * (s + 1) // count - rows * s // count, dim)
            for rows, dim, count in zip(
                call["table_rows"], call["table_dims"], call["table_shards"], strict=True
            )
            for s in range(count)
        ]
        return call | {"T": tf.as_dtype(self.dtype)}, tables, vectors

    def lookup_features(self):
        if bits := self.one_of([0, 0, 4, 8]):
            self.dtype = self.wide = np.float32
        call, tables, vectors = self._typed()
        bits *= "max" not in call["combiners"]
        return call | {
            "bits": bits,
            "tables": [packed(table, bits) for table in tables] if bits else tables,
            "Tvectors": tf.as_dtype(vectors),
            "num_vectors": 1 if call["concat"] else len(call["ids"]),
            "num_masks": 0 if call["concat"] else call["combiners"].count("single"),
            "num_max": call["combiners"].count("max"),
        }

    def lookup_fetched_features(self):
        while (call := self.lookup_features())["bits"]:
            pass
        return {name: value for name, value in call.items() if name != "T"}

    def lookup_features_grad(self):
        self.widen_long_sums_of_quotients()
        return self._gradient(*self._typed())

    def step_features(self):
        self.dtype = self.wide = np.float32
        call, tables, _ = self._typed()
        call, rule = self._gradient(call, tables, np.float32), self.one_of(CHOICES["rule"])
        call["table_frozen"][0] = False
        var = list(itertools.compress(tables, _trained_shards(call)))
        count, settings = updates.SLOTS_AND_SETTINGS[rule]
        axes = 1 if rule == "rowwise_adagrad" else 2
        return (
            call
            | self.philox()
            | {
                "var": var,
                "slots": [
                    abs(self.floats(*each.shape[:axes])) for each in var for _ in range(count)
                ],
                "lr": abs(self.floats(dtype=np.float64)),
                "settings": np.array(settings, np.float64),
                "decay": np.array(0.125),
                "streams": [0] * len(var),
                "rule": rule,
                # A sum that cancels may or may not round to zero.
                "skip_zero_rows": False,
            }
        )

    def _gradient(self, call, tables, vectors):
        results = lookup_features([table.astype(float) for table in tables], **call)
        count, winners = 1 if call["concat"] else len(call["ids"]), call["combiners"].count("max")
        return self._sized(call) | {
            "grads": [self.floats(*each.shape, dtype=vectors) for each in results[:count]],
            "max_indices": results[len(results) - winners :],
            "table_frozen": [self.one_of([False, False, True]) for _ in call["table_rows"]],
            "num_shards": len(tables),
        }

    def _sized(self, call):
        """A table that grows was made with fewer rows than it has by now."""
        rows, kinds = call["table_rows"], zip(call["table_ids"], call["table_shards"], strict=True)
        grows = [ids != "hash" and shards == 1 and self.one_of(_FLAGS) for ids, shards in kinds]
        first = [1 if grown else own for grown, own in zip(grows, rows, strict=True)]
        sizes = [np.array(rows)] * any(grows)
        return call | {"table_rows": first, "table_grows": grows, "sizes": sizes}

    def check_features(self):
        return self._sized(self._features())

    def feature_rows(self):
        call = self.check_features()
        return call | {"num_features": len(call["ids"])}

    def split_ids(self):
        call = self.feature_rows()
        by_id = [ids == "hash" and self.one_of(_FLAGS) for ids in call["table_ids"]]
        return call | {"by_id": by_id, "num_tables": len(by_id), "workers": self.one_of([1, 2, 3])}


def _as_grown(call):
    grows = call.get("table_grows") or [False] * len(call["table_rows"])
    rows = [
        int(call["sizes"][0][t]) if grows[t] else own for t, own in enumerate(call["table_rows"])
    ]
    return call | {"table_rows": rows}


def _each_feature(call):
    """Its table, combiner, weights and bags, and the shape of those."""
    call = _as_grown(call)
    all_splits, all_weights = iter(call["row_splits"]), iter(call["per_id_weights"])
    for f, ids in enumerate(call["ids"]):
        table, combiner, length = (
            call[name][f] for name in ("table_of", "combiners", "max_lengths")
        )
        how = [call[f"table_{name}"][table] for name in ("rows", "ids", "seeds")]
        padding_id = call["padding_ids"][f] if call["padded"][f] else None
        rows = [reference.row_of(int(id_), *how, padding_id) for id_ in ids.flat]
        dense = np.arange(len(ids) + 1) * int(np.prod(ids.shape[1:]))
        splits = next(all_splits) if call["ragged"][f] else dense
        weights = next(all_weights).reshape(-1) if call["weighted"][f] else None
        shape = (len(splits) - 1, *[length] * bool(length))
        shape = ids.shape if combiner == "single" and not length else shape
        keep_places = call["keep_places"] and call["keep_places"][f]
        bags = reference.bags_of(rows, splits, combiner, length, keep_places)
        yield table, combiner, weights, bags, shape


def _cuts(call):
    return np.cumsum([0, *call["table_shards"]])


def lookup_features(tables, bits=0, **call):
    wholes = [np.concatenate(tables[a:b]) for a, b in itertools.pairwise(_cuts(call))]
    if bits:
        wholes = list(map(tame_values, wholes, itertools.repeat(bits), call["table_dims"]))
    vectors, masks, max_indices = [], [], []
    for table, combiner, weights, bags, shape in _each_feature(call):
        found = reference.look_up(wholes[table], bags, weights, combiner)
        vectors.append(found.vectors.reshape(*shape, wholes[table].shape[1]))
        masks += [found.mask.reshape(shape)] * (combiner == "single" and not call["concat"])
        max_indices += [found.max_indices] * (combiner == "max")
    if call["concat"]:
        vectors = [
            np.hstack([each.reshape(len(each), np.prod(each.shape[1:])) for each in vectors])
        ]
    return [*vectors, *masks, *max_indices]


lookup_fetched_features = lookup_features


def lookup_features_grad(grads, max_indices, table_frozen, **call):
    features, winners, call = list(_each_feature(call)), iter(max_indices), _as_grown(call)
    if call["concat"]:
        widths = [call["table_dims"][f[0]] * int(np.prod(f[-1][1:])) for f in features]
        grads = np.split(grads[0], np.cumsum(widths)[:-1], axis=1)
    sums = [np.zeros(shape) for shape in zip(call["table_rows"], call["table_dims"], strict=True)]
    read = [set() for _ in sums]
    for (table, combiner, weights, bags, _), grad in zip(features, grads, strict=True):
        own = next(winners) if combiner == "max" else None
        reference.add_gradient(sums[table], bags, weights, combiner, own, grad)
        read[table] |= {row for bag in bags for _, row in bag if not table_frozen[table]}
    rows, values = [], []
    for whole, own, count in zip(sums, read, call["table_shards"], strict=True):
        for first, end in itertools.pairwise(len(whole) * np.arange(count + 1) // count):
            named = np.array(sorted(row for row in own if first <= row < end), int)
            rows.append(named - first)
            values.append(whole[named])
    return [*rows, *values]


def _trained_shards(call):
    return ~np.repeat(call["table_frozen"], call["table_shards"])


def step_features(var, slots, **call):
    names = "lr", "settings", "decay", "key", "counter", "streams", "rule", "skip_zero_rows"
    options = {name: call.pop(name) for name in names}
    results, trained = lookup_features_grad(**call), _trained_shards(call)
    rows, values = (
        list(itertools.compress(half, trained)) for half in (results, results[len(trained) :])
    )
    return updates.apply_rows(var, slots, values, rows, **options)


def check_features(**call):
    list(_each_feature(call))  # It asserts that each id is allowed.
    return []


def feature_rows(**call):
    """A sequence's first bag starts with its example, and its empty ones with the next."""
    all_rows, all_offsets, all_splits = [], [], iter(call["row_splits"])
    for f, (*_, bags, _) in enumerate(_each_feature(call)):
        ids, length = call["ids"][f], call["max_lengths"][f]
        all_rows.append(np.full(ids.size, -1))
        for i, row in itertools.chain(*bags):
            all_rows[-1][i] = row
        dense = np.arange(len(ids) + 1) * int(np.prod(ids.shape[1:]))
        splits = next(all_splits) if call["ragged"][f] else dense
        offsets = np.arange(ids.size) if call["combiners"][f] == "single" else splits[:-1]
        if length:
            offsets = [
                splits[b // length]
                if b % length == 0
                else bag.positions[0]
                if bag.positions
                else splits[b // length + 1]
                for b, bag in enumerate(bags)
            ]
        all_offsets.append(offsets)
    return [*all_rows, *all_offsets]


def _owner_and_entry(id_, row, by_id, workers):
    if by_id:
        return slot(id_, 0, workers, seed=5), id_
    return (row + slot(row // workers, 0, workers, seed=5)) % workers, row // workers


def split_ids(by_id, workers, **call):
    call, read = _as_grown(call), []
    for f, (table, *_) in enumerate(_each_feature(call)):
        how = [call[f"table_{name}"][table] for name in ("rows", "ids", "seeds")]
        padding_id = call["padding_ids"][f] if call["padded"][f] else None
        read.append([])
        for id_ in call["ids"][f].reshape(-1).tolist():
            row = reference.row_of(id_, *how, padding_id)
            reads = id_ != padding_id if by_id[table] else row not in _NO_ROWS
            read[f].append(_owner_and_entry(id_, row, by_id[table], workers) if reads else None)
    return _lists_of(read, by_id, workers, call)


def _lists_of(read, by_id, workers, call):
    """Among an owner's entries, rows ascend, and ids go by their sixth hash."""
    places, distinct, repeats, counts = list(read), [], [], np.zeros([workers, len(by_id)])
    keys = (2**32 - 2) // (len(by_id) * workers)
    for table, is_by_id in enumerate(by_id):
        features = [f for f, own in enumerate(call["table_of"]) if own == table]
        times = collections.Counter(pair for f in features for pair in read[f] if pair)
        rank = {pair: slot(pair[1], 0, keys, seed=6) if is_by_id else pair[1] for pair in times}
        order = sorted(times, key=lambda pair: (pair[0], rank[pair]))
        for f in features:
            own = [order.index(pair) if pair else -1 for pair in read[f]]
            places[f] = np.reshape(own, call["ids"][f].shape)
        distinct.append([entry for _, entry in order])
        repeats.append([times[pair] for pair in order])
        np.add.at(counts[:, table], [owner for owner, _ in order], 1)
    return [*places, *distinct, *repeats, counts]
