// The map from ids to the rows of a dynamic table. It lies in plain arrays, which are saved, so its
// layout and hashes never change. docs/dynamic_tables.md states them.
#pragma once

#include "cc/core/fresh_rows.h"
#include "cc/core/hashed_bag.h"

namespace tso {

inline constexpr int kIndexSlotsPerRow = 2;
inline constexpr int kCountersPerId = 6;
inline constexpr int64_t kMaxAdmitAfter = UINT16_MAX;

struct Owner {
  int64_t id;
  int64_t last_read;  // One more than `calls` was then, or 0 for a free row.
};

// What trains the table, and so must follow when rows are added or change their ids.
enum class Trainer : int64_t { kNone, kFollows, kCannotFollow };

// The head of a map's `clock`. In the same array, the queue and then the fresh rows come after it.
struct MapClock {
  int64_t calls;
  int64_t first_free;  // No row below it is free.
  int64_t has_refused;
  // A SavedModel of 0.2 has only the three above.
  int64_t size;  // The ids that have a row, or -1 until they are counted.
  int64_t evicted, turned_away;
  int64_t first_rows;  // The capacity that it was made with.
  int64_t seed;        // Of the values of fresh rows.
  Trainer trainer;
  int64_t older_counters;  // So many of the counters are the older generation.
  int64_t waited;          // The ids that the newer generation has counted.
  int64_t queue_stamp, queue_size, queue_next;
  int64_t num_fresh;

  // The rows that had been read longest ago at `queue_stamp`, the oldest first.
  int64_t* queue() { return reinterpret_cast<int64_t*>(this + 1); }
  // The rows that have got an id since the optimizer last asked.
  int64_t* fresh() { return queue() + queue_size; }
};

inline constexpr int64_t kClockHead = sizeof(MapClock) / sizeof(int64_t);

struct IdMap {
  int64_t rows;
  int64_t shared_rows;
  int64_t first_shared;  // In the table. Rows that came by growth lie after the shared ones.
  Owner* owners;
  uint32_t* index;  // Linear probing. A slot holds one more than its row, or 0.
  MapClock* clock = nullptr;
  int64_t admit_after = 1;
  void* counters = nullptr;  // Count-min sketches, of two bytes where one cannot hold a count.
  int64_t num_counters = 0;
  int64_t limit = 0;  // The most ids that it may hold.
  bool replaces = false;

  int64_t slots() const { return kIndexSlotsPerRow * rows; }
  bool HasWideCounters() const { return admit_after > UINT8_MAX; }
  int64_t InTable(int64_t row) const { return row < first_shared ? row : row + shared_rows; }

  SlotHash SlotOfId() const { return {HashKind::kMix, 1, uint32_t(slots())}; }
  SlotHash SharedRowOfId() const { return {HashKind::kMix, 3, uint32_t(shared_rows)}; }
};

inline SlotHash CounterOfId(int64_t counters) { return {HashKind::kMix, 2, uint32_t(counters)}; }

// `rows` gets each id's own row, or else its shared one, or else -1.
struct MappedIds {
  BagIds ids;
  int map;
  int64_t* rows;
  const int64_t* repeats = nullptr;  // How often each id counts, if not once.
};

struct FindIdsArgs {
  std::vector<IdMap> maps;
  std::vector<MappedIds> features;
};

// How many ids a training call would give a row. It changes nothing. Unless `is_exact`, it may
// give 0 where the answer decides nothing.
struct CountNewIdsArgs : FindIdsArgs {
  bool is_exact;
  int64_t *sizes, *new_ids;  // For each map.
};

// Where an admission gets more memory. Each function keeps the old contents, and may throw.
struct MapMemory {
  std::function<MapClock*(int map, int64_t at_least)> clock;
  std::function<void*(int map, int64_t size)> counters;
  std::function<FreshRow*(int map, int64_t count)> fresh_rows;
};

// First counts the ids that have no row, and gives rows to those that have earned one: the lowest
// free row to the lowest id, and then the rows that were read longest ago. So the result does not
// depend on the order of the ids.
struct AdmitIdsArgs : FindIdsArgs {
  bool is_training;    // Otherwise the clocks stand still.
  bool* newly_refuse;  // For each map, whether this call is the first to find it full.
  MapMemory memory;    // Without it counts never age, and no row is replaced or reported.
};

// Fills an index that holds only zeros.
struct BuildIndexArgs {
  IdMap map;
};

// Takes their ids from these rows of the map. A row that is free stays so.
struct FreeRowsArgs {
  IdMap map;
  Indices rows;
};

}  // namespace tso
