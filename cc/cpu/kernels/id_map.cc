// Finds, admits and evicts the ids of dynamic tables. Threads share the ids for finding, and the
// maps for admitting, so one thread changes a map. No content of a map's arrays can lead out of
// bounds or into an endless loop.
#include "cc/core/id_map.h"

#include "cc/cpu/device.h"
#include "cc/engine/steps.h"

namespace tso::cpu {
namespace {

constexpr int64_t kNoRow = -1;

// The row that a slot holds. For an empty slot it is past the last.
uint32_t RowIn(const IdMap& map, int64_t slot) { return map.index[slot] - 1; }

int64_t NextSlot(const IdMap& map, int64_t slot) { return slot + 1 == map.slots() ? 0 : slot + 1; }

int64_t FindFrom(const IdMap& map, int64_t slot, int64_t id) {
  for (int64_t left = map.slots(); left > 0; --left, slot = NextSlot(map, slot)) {
    const uint32_t row = RowIn(map, slot);
    if (row >= map.rows) break;
    if (map.owners[row].id == id) return row;
  }
  return kNoRow;
}

void AddToIndex(const IdMap& map, int64_t slot, int64_t row) {
  for (int64_t left = map.slots(); left > 0; --left, slot = NextSlot(map, slot)) {
    if (RowIn(map, slot) < map.rows) continue;
    map.index[slot] = row + 1;
    return;
  }
}

// Threads may stamp one row together. Most find it done, and so leave its cache line shared.
void Stamp(Owner& owner, int64_t now) {
  if (__atomic_load_n(&owner.last_read, __ATOMIC_RELAXED) == now) return;
  __atomic_store_n(&owner.last_read, now, __ATOMIC_RELAXED);
}

// A lookup is two misses in a row, so a block of ids takes each of them together.
void FindRange(const IdMap map, const MappedIds feature, int64_t begin, int64_t end, bool stamps) {
  constexpr int64_t kBlock = 64;
  const SlotHash slot_of = map.SlotOfId();
  const int64_t now = stamps ? map.clock->calls + 1 : 0;
  for (; begin < end; begin += kBlock) {
    const int64_t count = std::min(kBlock, end - begin);
    uint32_t slots[kBlock];
    for (int64_t k = 0; k < count; ++k) {
      slots[k] = slot_of(feature.ids.values[begin + k], 0);
      __builtin_prefetch(map.index + slots[k]);
    }
    for (int64_t k = 0; k < count; ++k) {
      __builtin_prefetch(map.owners + Min<int64_t>(RowIn(map, slots[k]), map.rows));
      __builtin_prefetch(map.owners + Min<int64_t>(RowIn(map, NextSlot(map, slots[k])), map.rows));
    }
    for (int64_t k = 0, i = begin; k < count; ++k, ++i) {
      const int64_t row =
          feature.ids.IsPadding(i) ? kNoRow : FindFrom(map, slots[k], feature.ids.values[i]);
      if (stamps && row != kNoRow) Stamp(map.owners[row], now);
      feature.rows[i] = row;
    }
  }
}

// Calls `visit(i, id)` for each id that is no padding, and has no row so far.
template <class Visitor>
void ForEachMissing(const MappedIds& feature, int64_t begin, int64_t end, Visitor visit) {
  for (int64_t i = begin; i < end; ++i) {
    if (feature.rows[i] == kNoRow && !feature.ids.IsPadding(i)) visit(i, feature.ids.values[i]);
  }
}

void ShareRange(const IdMap& map, const MappedIds& feature, int64_t begin, int64_t end) {
  if (map.shared_rows == 0) return;
  const SlotHash shared_row_of = map.SharedRowOfId();
  ForEachMissing(feature, begin, end,
                 [&](int64_t i, int64_t id) { feature.rows[i] = map.rows + shared_row_of(id, 0); });
}

template <class Work>
void ForEachRangeOfIds(Device& device, const FindIdsArgs& args, Work work) {
  engine::Stretches ids("the number of `ids`");
  for (const MappedIds& feature : args.features) ids.Append(feature.ids.values.size);
  device.ForEachRangeInRuns(ids.OnHost(), /*cost=*/30, [&](int64_t f, int64_t begin, int64_t end) {
    work(args.maps[args.features[f].map], args.features[f], begin, end);
  });
}

void Find(Device& device, const FindIdsArgs& args) {
  ForEachRangeOfIds(device, args,
                    [](const IdMap& map, const MappedIds& f, int64_t begin, int64_t end) {
                      FindRange(map, f, begin, end, /*stamps=*/false);
                      ShareRange(map, f, begin, end);
                    });
}

struct Waiting {
  int64_t id;
  int64_t count;
};

// Sorts the ids and merges repeats. Returns the new end.
Waiting* Tally(Waiting* begin, Waiting* end) {
  if (begin == end) return end;
  std::sort(begin, end, [](const Waiting& a, const Waiting& b) { return a.id < b.id; });
  Waiting* last = begin;
  for (const Waiting* next = begin + 1; next < end; ++next) {
    next->id == last->id ? void(++last->count) : void(*++last = *next);
  }
  return last + 1;
}

// Adds what earlier calls counted. A counter rises only to the largest count that it stands for,
// and all are read before any rises, so the ids of one call do not inflate each other.
template <class Counter>
void AddEarlierCounts(const IdMap& map, Waiting* begin, Waiting* end) {
  const SlotHash counter_of = map.CounterOfId();
  Counter* counters = static_cast<Counter*>(map.counters);
  for (Waiting* each = begin; each < end; ++each) {
    Counter earlier = std::numeric_limits<Counter>::max();
    for (int j = 0; j < kCountersPerId; ++j)
      earlier = Min(earlier, counters[counter_of(each->id, j)]);
    each->count = Min(each->count + earlier, map.admit_after);
  }
  for (const Waiting* each = begin; each < end; ++each) {
    for (int j = 0; j < kCountersPerId; ++j) {
      Counter& counter = counters[counter_of(each->id, j)];
      counter = Max<Counter>(counter, each->count);
    }
  }
}

// Returns whether any id got a row.
bool GiveRows(const IdMap& map, const Waiting* begin, const Waiting* end) {
  const SlotHash slot_of = map.SlotOfId();
  int64_t& row = map.clock->first_free;
  bool gave = false;
  for (const Waiting* each = begin; each < end; ++each) {
    if (each->count < map.admit_after) continue;
    while (row < map.rows && map.owners[row].last_read != 0) ++row;
    if (row == map.rows) {
      map.clock->has_refused = 1;
      break;
    }
    map.owners[row] = {each->id, map.clock->calls + 1};
    AddToIndex(map, slot_of(each->id, 0), row++);
    gave = true;
  }
  return gave;
}

// `waiting` has room for all the ids of the map's features.
void AdmitTo(const IdMap& map, const std::vector<MappedIds>& features, Waiting* waiting) {
  Waiting* end = waiting;
  for (const MappedIds& f : features) {
    ForEachMissing(f, 0, f.ids.values.size, [&](int64_t, int64_t id) { *end++ = {id, 1}; });
  }
  if (map.admit_after > 1 || map.clock->first_free < map.rows) end = Tally(waiting, end);
  if (map.admit_after > 1) {
    (map.HasWideCounters() ? AddEarlierCounts<uint16_t> : AddEarlierCounts<uint8_t>)(map, waiting,
                                                                                     end);
  }
  const bool gave = GiveRows(map, waiting, end);
  const SlotHash slot_of = map.SlotOfId();
  for (const MappedIds& f : features) {
    ForEachMissing(f, 0, gave ? f.ids.values.size : 0,
                   [&](int64_t i, int64_t id) { f.rows[i] = FindFrom(map, slot_of(id, 0), id); });
    ShareRange(map, f, 0, f.ids.values.size);
  }
}

void Admit(Device& device, const AdmitIdsArgs& args) {
  // Whatever can fail comes before the first write.
  std::vector<std::vector<MappedIds>> features_of(args.maps.size());
  for (const MappedIds& feature : args.features) features_of[feature.map].push_back(feature);
  engine::Stretches room("the number of `ids`");
  for (const std::vector<MappedIds>& features : features_of) {
    int64_t size = 0;
    for (const MappedIds& feature : features) size += feature.ids.values.size;
    room.Append(size);
  }
  Waiting* waiting = device.scratch().Allocate<Waiting>(room.total());

  for (const IdMap& map : args.maps) map.clock->calls += args.is_training;
  ForEachRangeOfIds(device, args,
                    [](const IdMap& map, const MappedIds& f, int64_t begin, int64_t end) {
                      FindRange(map, f, begin, end, /*stamps=*/true);
                    });
  const double cost = 8.0 * room.total() / args.maps.size();
  device.ForEachRange(args.maps.size(), cost, [&](int, int64_t begin, int64_t end) {
    for (int64_t m = begin; m < end; ++m) {
      const bool had_refused = args.maps[m].clock->has_refused;
      AdmitTo(args.maps[m], features_of[m], waiting + room.OnHost().starts[m]);
      args.newly_refuse[m] = !had_refused && args.maps[m].clock->has_refused;
    }
  });
}

// The index is built anew, so it holds no trace of the ids that have left, and does not age.
void Evict(Device& device, const EvictIdsArgs& args) {
  const IdMap& map = args.map;
  const int64_t newest_stale = map.clock->calls + 1 - args.unseen_for;
  const Selection stale = device.Select(map.rows, [=](int64_t row) {
    return map.owners[row].last_read != 0 && map.owners[row].last_read <= newest_stale;
  });
  int64_t* freed = args.allocate(*stale.count);
  if (*stale.count == 0) return;
  device.ForEach(*stale.count, [=](int64_t i) { map.owners[freed[i] = stale.positions[i]] = {}; });
  map.clock->first_free = 0;

  constexpr int64_t kAhead = 16;
  const SlotHash slot_of = map.SlotOfId();
  std::fill_n(map.index, map.slots(), 0);
  for (int64_t row = 0; row < map.rows; ++row) {
    __builtin_prefetch(map.index + slot_of(map.owners[Min(row + kAhead, map.rows - 1)].id, 0));
    if (map.owners[row].last_read != 0) AddToIndex(map, slot_of(map.owners[row].id, 0), row);
  }
}

const Implement<FindIdsArgs> kFindIds(Find);
const Implement<AdmitIdsArgs> kAdmitIds(Admit);
const Implement<EvictIdsArgs> kEvictIds(Evict);

}  // namespace
}  // namespace tso::cpu
