// The map from ids to the rows of a dynamic table. It lies in plain arrays, which are saved, so its
// layout and hashes never change. docs/dynamic_tables.md states them.
#pragma once

#include "cc/core/hashed_bag.h"

namespace tso {

inline constexpr int kIndexSlotsPerRow = 2;
inline constexpr int kCountersPerId = 6;
inline constexpr int64_t kMaxAdmitAfter = UINT16_MAX;

struct Owner {
  int64_t id;
  int64_t last_read;  // One more than `calls` was then, or 0 for a free row.
};

struct MapClock {
  int64_t calls;
  int64_t first_free;  // No row below it is free.
  int64_t has_refused;
};

struct IdMap {
  int64_t rows;
  int64_t shared_rows;
  Owner* owners;
  uint32_t* index;  // Linear probing. A slot holds one more than its row, or 0.
  MapClock* clock = nullptr;
  int64_t admit_after = 1;
  void* counters = nullptr;  // A count-min sketch, of two bytes each where one cannot hold a count.
  int64_t num_counters = 0;

  int64_t slots() const { return kIndexSlotsPerRow * rows; }
  bool HasWideCounters() const { return admit_after > UINT8_MAX; }

  SlotHash SlotOfId() const { return {HashKind::kMix, 1, uint32_t(slots())}; }
  SlotHash CounterOfId() const { return {HashKind::kMix, 2, uint32_t(num_counters)}; }
  SlotHash SharedRowOfId() const { return {HashKind::kMix, 3, uint32_t(shared_rows)}; }
};

// `rows` gets each id's own row, or else its shared one, or else -1.
struct MappedIds {
  BagIds ids;
  int map;
  int64_t* rows;
};

struct FindIdsArgs {
  std::vector<IdMap> maps;
  std::vector<MappedIds> features;
};

// First counts the ids that have no row, and gives free rows to those that have earned one, the
// lowest row to the lowest id. So the result does not depend on the order of the ids.
struct AdmitIdsArgs : FindIdsArgs {
  bool is_training;    // Otherwise the clocks stand still.
  bool* newly_refuse;  // For each map, whether this call is the first to find it full.
};

// Frees the rows that none of the last `unseen_for` calls has read, and lists them.
struct EvictIdsArgs {
  IdMap map;
  int64_t unseen_for;
  std::function<int64_t*(int64_t count)> allocate;
};

}  // namespace tso
