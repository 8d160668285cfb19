"""Random calls of the raw ops of dynamic tables, and their right results. See tests/fuzz."""

import collections

import numpy as np

from tests.fuzz.draw import Draw, NoRightResultError
from tests.tables.reference import slot

EXACT = True
_SIZES = [-1, 0, 1, 2, 300, 2**40]
CHOICES = {
    "is_training": [False, True],
    "is_exact": [True],
    "padded": [False, True],
    "replaces": [False, True],
    "num_fresh": [0, 1, 2],
    "num_features": [0, 1, 2],
    **dict.fromkeys(["map_of", "padding_ids", "shared_rows", "admit_after"], _SIZES),
    **dict.fromkeys(["first_shared", "max_rows"], _SIZES),
}
# Places in a clock, from cc/core/id_map.h.
CALLS, FIRST_FREE, HAS_REFUSED, SIZE, SEED, OLDER, QUEUE_SIZE, NUM_FRESH = 0, 1, 2, 3, 7, 9, 12, 14
HEAD = 15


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
        clock = np.zeros(HEAD, np.int64)
        clock[[CALLS, HAS_REFUSED, SEED]] = 2, self.one_of([0, 1]), self.one_of([5, -5])
        clock[SIZE] = self.one_of([-1, np.count_nonzero(owners[:, 1])])
        return owners, _index_of(owners), clock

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
            "first_shared": [int(self.rng.integers(len(each))) + 1 for each in owners],
        }

    def find_ids(self):
        return self._features()[1]

    def _waiting(self):
        clocks, call = self._features()
        admit_after = [self.one_of([1, 2, 3, 300]) for _ in clocks]
        counters = [
            (least - self.rng.integers(3, size=9)).astype(np.uint16 if least > 255 else np.uint8)
            for least in admit_after
            if least > 1
        ]
        repeats = [self.rng.integers(1, 3, size=ids.shape) for ids in call["ids"]]
        return call | {
            "clocks": clocks,
            "counters": counters,
            "admit_after": admit_after,
            "repeats": self.one_of([[], repeats]),
            "replaces": [self.one_of([False, True]) for _ in clocks],
        }

    def plan_ids(self):
        call = self._waiting()
        max_rows = [len(each) + self.one_of([0, 2, 99]) for each in call["owners"]]
        return call | {"max_rows": max_rows, "names": ["t"] * len(max_rows), "is_exact": True}

    def admit_ids(self):
        call = self._waiting() | {"is_training": self.one_of([False, True])}
        if self.rng.random() < 0.3:  # As in a SavedModel of 0.2.
            clocks = [clock[:3] for clock in call["clocks"]]
            return call | {"clocks": clocks, "plan": [], "num_fresh": 0, "first_shared": []}
        capacities = np.array([len(each) + self.one_of([0, 2]) for each in call["owners"]])
        return call | {"plan": [capacities, capacities], "num_fresh": len(capacities)}

    def take_fresh_rows(self):
        clocks, call = self._features()
        for m, owners in enumerate(call["owners"]):
            clocks[m][NUM_FRESH] = self.count
            clocks[m] = np.concatenate([clocks[m], self.rng.integers(len(owners), size=self.count)])
        return {"clocks": clocks} | {k: call[k] for k in ("owners", "shared_rows", "first_shared")}

    def free_rows(self):
        state = dict(zip(("owners", "index", "clocks"), self._map(), strict=True))
        return state | {"rows": self.rng.integers(len(state["owners"]), size=self.count)}

    def index_of_ids(self):
        return {"owners": self._map()[0]}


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


def _in_table(row, m, call):
    return row + call["shared_rows"][m] * (row >= call["first_shared"][m])


def _rows(maps, call):
    for feature, m in enumerate(call["map_of"]):
        first, shared = call["first_shared"][m], call["shared_rows"][m]
        rows = [
            _in_table(maps[m][id_], m, call)
            if id_ in maps[m]
            else first + slot(id_, 0, shared, seed=3)
            if shared and id_ is not None
            else -1
            for id_ in _real_ids(call, feature)
        ]
        yield np.reshape(rows, call["ids"][feature].shape)


def _with_first_shared(call, owners):
    return call | {"first_shared": call["first_shared"] or list(map(len, owners))}


def _check_clock(clock, owners):
    """A clock that a fault has made disagree with its map means nothing."""
    is_taken = owners[:, 1] != 0
    if len(clock) < HEAD:
        return
    if clock[SIZE] not in (-1, is_taken.sum()) or clock[FIRST_FREE] or any(clock[OLDER - 1 : HEAD]):
        raise NoRightResultError


def find_ids(owners, index, **call):
    return list(_rows(list(map(_rows_by_id, owners, index)), _with_first_shared(call, owners)))


def _earners(maps, counters, admit_after, repeats, **call):
    """For each map, the ids that earn a row, and all that are read."""
    sketches = iter(counters)
    for m, rows in enumerate(maps):
        counts = collections.Counter()
        for f in (f for f, own in enumerate(call["map_of"]) if own == m):
            for i, id_ in enumerate(_real_ids(call, f)):
                counts[id_] += max(int(repeats[f].flat[i]), 1) if repeats else 1
        waiting = sorted(counts.keys() - {None, *rows})
        if admit_after[m] > 1:
            sketch = next(sketches)
            for id_ in waiting:
                counts[id_] += min(int(sketch[slot(id_, j, len(sketch), seed=2)]) for j in range(6))
        yield [id_ for id_ in waiting if counts[id_] >= admit_after[m]], set(counts)


def plan_ids(owners, index, clocks, max_rows, **call):
    maps, results = list(map(_rows_by_id, owners, index)), []
    for m, (earned, _) in enumerate(_earners(maps, **call)):
        _check_clock(clocks[m], owners[m])
        rows, needed = len(owners[m]), len(maps[m]) + len(earned)
        grown = max(rows, min(max_rows[m], max(needed, rows * 3 // 2)))
        results.append((grown if needed > rows else rows, len(maps[m]), len(earned)))
    return list(zip(*results, strict=True))


def _oldest_unread(rows, stamps, read, now):
    unread = (row for id_, row in rows.items() if id_ not in read and 0 < stamps[row] < now)
    return sorted(unread, key=lambda row: (stamps[row], row))


def admit_ids(owners, index, clocks, plan, replaces, **call):
    maps, call = list(map(_rows_by_id, owners, index)), _with_first_shared(call, owners)
    newly_refuse, fresh = [], []
    for m, (earned, read) in enumerate(list(_earners(maps, **call))):
        _check_clock(clock := clocks[m], owners[m])
        added = max(plan[0][m] - len(owners[m]), 0) if plan else 0
        stamps, rows = np.pad(owners[m][:, 1], (0, added)), maps[m]
        free = [row for row in np.flatnonzero(stamps == 0) if row >= clock[FIRST_FREE]]
        oldest = []
        if plan:
            free = free[: max(int(plan[1][m]) - len(rows), 0)]
            if replaces and replaces[m] and len(rows) + len(free) >= plan[1][m]:
                oldest = _oldest_unread(rows, stamps, read, clock[CALLS] + call["is_training"] + 1)
        given = dict(zip(earned, free + oldest, strict=False))
        maps[m] = {id_: row for id_, row in rows.items() if row not in given.values()} | given
        newly_refuse.append(len(earned) > len(given) and not plan and not clock[HAS_REFUSED])
        if plan:
            ready = [row for row in free if clock[SEED] < 0 and row < call["first_shared"][m]]
            pairs = [
                (-1, 0) if row in ready else (_in_table(row, m, call), id_ ^ clock[SEED])
                for id_, row in given.items()
            ]
            fresh.append(np.reshape(pairs, [-1, 2]))
    return [*_rows(maps, call), newly_refuse, *fresh]


def take_fresh_rows(owners, clocks, **call):
    for m, clock in enumerate(clocks):
        rows = clock[HEAD + clock[QUEUE_SIZE] :][: clock[NUM_FRESH]]
        in_table = _in_table(rows, m, _with_first_shared(call, owners))
        yield np.column_stack([in_table, owners[m][rows, 0] ^ clock[SEED]])


def free_rows(owners, index, clocks, rows):
    """Closing a gap leaves the index as if the id had never come."""
    kept, clock = owners.copy(), clocks.copy()
    freed = [row for row in set(rows.tolist()) if owners[row, 1]]
    size = len(_rows_by_id(owners, index)) if clock[SIZE] < 0 else clock[SIZE]
    kept[freed] = 0
    clock[FIRST_FREE], clock[SIZE] = min([clock[FIRST_FREE], *freed]), size - len(freed)
    clock[SIZE + 1] += len(freed)
    return [kept, _index_of(kept), clock]


def index_of_ids(owners):
    return [_index_of(owners)]
