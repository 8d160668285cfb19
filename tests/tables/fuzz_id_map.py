"""Random calls of the raw ops of dynamic tables, and their right results. See tests/fuzz."""

import collections

import numpy as np

from tests.fuzz.draw import Draw, NoRightResultError
from tests.tables.reference import slot

EXACT = True
_SIZES = [-1, 0, 1, 2, 300, 2**40]
CHOICES = {
    "is_training": [False, True],
    "padded": [False, True],
    "num_features": [0, 1, 2],
    **dict.fromkeys(["map_of", "padding_ids", "shared_rows", "admit_after"], _SIZES),
}


def _index_of(owners):
    index = np.zeros(2 * len(owners), np.int32)
    for row in np.flatnonzero(owners[:, 1]):
        place = slot(owners[row, 0], 0, len(index), seed=1)
        while index[place]:
            place = (place + 1) % len(index)
        index[place] = row + 1
    return index


class Calls(Draw):
    def _map(self):
        rows = self.rng.integers(1, 7)
        owners = np.stack([self.rng.permutation(12)[:rows] - 3, self.rng.integers(4, size=rows)], 1)
        owners[owners[:, 1] == 0] = 0
        return owners, _index_of(owners), np.array([2, 0, self.one_of([0, 1])])

    def _features(self):
        maps, count = [self._map() for _ in range(self.one_of([1, 2]))], self.one_of([0, 1, 3])
        owners, index, clocks = map(list, zip(*maps, strict=True))
        shapes = [(self.count,), (2, self.count)]
        return clocks, {
            "owners": owners,
            "index": index,
            "ids": [self.indices(9, *self.one_of(shapes), low=-3) for _ in range(count)],
            "num_features": count,
            "map_of": self.rng.integers(len(maps), size=count).tolist(),
            "padding_ids": [0] * count,
            "padded": [self.one_of([False, True]) for _ in range(count)],
            "shared_rows": [self.one_of([0, 3]) for _ in maps],
        }

    def find_ids(self):
        return self._features()[1]

    def admit_ids(self):
        clocks, call = self._features()
        admit_after = [self.one_of([1, 2, 3, 300]) for _ in clocks]
        counters = [
            (least - self.rng.integers(3, size=9)).astype(np.uint16 if least > 255 else np.uint8)
            for least in admit_after
            if least > 1
        ]
        own = {"clocks": clocks, "counters": counters, "admit_after": admit_after}
        return call | own | {"is_training": self.one_of([False, True])}

    def evict_ids(self):
        state = dict(zip(("owners", "index", "clocks"), self._map(), strict=True))
        return state | {"unseen_for": np.array(self.rng.integers(4))}


def _rows_by_id(owners, index):
    rows = {int(owners[row, 0]): row for row in np.flatnonzero(owners[:, 1])}
    if len(rows) < np.count_nonzero(owners[:, 1]) or np.any(index != _index_of(owners)):
        raise NoRightResultError
    return rows


def _real_ids(call, feature):
    ids = call["ids"][feature].reshape(-1).tolist()
    return [
        None if call["padded"][feature] and id_ == call["padding_ids"][feature] else id_
        for id_ in ids
    ]


def _rows(maps, owners, call):
    for feature, m in enumerate(call["map_of"]):
        shared = call["shared_rows"][m]
        rows = [
            maps[m].get(
                id_,
                len(owners[m]) + slot(id_, 0, shared, seed=3) if shared and id_ is not None else -1,
            )
            for id_ in _real_ids(call, feature)
        ]
        yield np.reshape(rows, call["ids"][feature].shape)


def find_ids(owners, index, **call):
    return list(_rows(list(map(_rows_by_id, owners, index)), owners, call))


def admit_ids(owners, index, clocks, counters, admit_after, **call):
    maps, sketches, newly_refuse = list(map(_rows_by_id, owners, index)), iter(counters), []
    for m, rows in enumerate(maps):
        features = (f for f, own in enumerate(call["map_of"]) if own == m)
        counts = collections.Counter(id_ for f in features for id_ in _real_ids(call, f))
        waiting = sorted(counts.keys() - {None, *rows})
        if admit_after[m] > 1:
            sketch = next(sketches)
            for id_ in waiting:
                counts[id_] += min(int(sketch[slot(id_, j, len(sketch), seed=2)]) for j in range(6))
        earned = [id_ for id_ in waiting if counts[id_] >= admit_after[m]]
        free = [row for row in np.flatnonzero(owners[m][:, 1] == 0) if row >= clocks[m][1]]
        rows |= dict(zip(earned, free, strict=False))
        newly_refuse.append(len(earned) > len(free) and not clocks[m][2])
    return [*_rows(maps, owners, call), newly_refuse]


def evict_ids(owners, index, clocks, unseen_for):
    stamps = owners[:, 1].astype(object)
    return [np.flatnonzero((stamps != 0) & (stamps <= int(clocks[0]) + 1 - int(unseen_for)))]
