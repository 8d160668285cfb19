// Counts how often the ids that have no row were seen, in two generations of a count-min sketch.
// When the newer is full, the older is forgotten, so an endless stream never saturates them.
#pragma once

#include <algorithm>
#include <cstring>
#include <limits>
#include <vector>

#include "cc/core/id_map.h"

namespace tso::cpu {

struct Waiting {
  int64_t id;
  int64_t count;
};

// A generation that is full takes about one new id in 180 for one that it knows.
inline constexpr int64_t kCountersForAWaitingId = 11;

template <class Counter>
class Sketch {
 public:
  Sketch(Counter* counters, int64_t size) : counters_(counters), hash_(CounterOfId(size)) {}

  int64_t CountOf(int64_t id) const {
    if (hash_.rows() == 0) return 0;
    Counter least = std::numeric_limits<Counter>::max();
    for (int j = 0; j < kCountersPerId; ++j) least = Min(least, counters_[hash_(id, j)]);
    return least;
  }

  // A counter rises only to the largest count that it stands for.
  void Raise(Waiting waiting) const {
    for (int j = 0; j < kCountersPerId; ++j) {
      Counter& counter = counters_[hash_(waiting.id, j)];
      counter = Max<Counter>(counter, waiting.count);
    }
  }

 private:
  Counter* counters_;
  SlotHash hash_;
};

// Calls `visit(older, newer)`.
template <class Visitor>
void VisitSketches(const IdMap& map, Visitor visit) {
  const auto with_type = [&](auto* counters) {
    const int64_t older = map.clock->older_counters;
    visit(Sketch(counters, older), Sketch(counters + older, map.num_counters - older));
  };
  map.HasWideCounters() ? with_type(static_cast<uint16_t*>(map.counters))
                        : with_type(static_cast<uint8_t*>(map.counters));
}

// Returns how many are new to the newer generation. All are read before any is written, so the ids
// of one call do not inflate each other.
inline int64_t AddEarlierCounts(const IdMap& map, Waiting* begin, Waiting* end) {
  int64_t newcomers = 0;
  VisitSketches(map, [&](auto older, auto newer) {
    for (Waiting* each = begin; each < end; ++each) {
      const int64_t recent = newer.CountOf(each->id);
      newcomers += recent == 0;
      each->count = Min(each->count + Max(recent, older.CountOf(each->id)), map.admit_after);
    }
  });
  return newcomers;
}

inline void StoreCounts(const IdMap& map, const Waiting* begin, const Waiting* end) {
  VisitSketches(map, [&](auto, auto newer) {
    for (const Waiting* each = begin; each < end; ++each) newer.Raise(*each);
  });
}

inline bool HasRoomToCount(const IdMap& map, int64_t newcomers) {
  const int64_t room = (map.num_counters - map.clock->older_counters) / kCountersForAWaitingId;
  return map.clock->waited + newcomers <= room;
}

// The new generation has room for the table's rows, and for two calls like this one.
inline void StartGeneration(IdMap& map, int64_t ids, const std::function<void*(int64_t)>& resize) {
  const int64_t kept = map.num_counters - map.clock->older_counters;
  const int64_t wanted = Min(kCountersForAWaitingId * Max(map.rows, 2 * ids), kMaxTableRows);
  if (kept + wanted > map.num_counters) {
    map.counters = resize(kept + wanted);
    map.num_counters = kept + wanted;
  }
  const int64_t size = map.HasWideCounters() ? 2 : 1;
  char* bytes = static_cast<char*>(map.counters);
  std::memmove(bytes, bytes + map.clock->older_counters * size, kept * size);
  std::fill(bytes + kept * size, bytes + map.num_counters * size, 0);
  map.clock->older_counters = kept;
  map.clock->waited = 0;
}

}  // namespace tso::cpu
