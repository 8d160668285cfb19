// Finds the rows of a dynamic table that were read longest ago, and of those the lowest first.
// A pass over the map queues its oldest quarter. A row that is read later drops out of the queue,
// and no other row can become older, so the order is exact at a constant cost for each row.
#pragma once

#include <vector>

#include "cc/core/id_map.h"

namespace tso::cpu {

struct OldestRows {
  std::vector<int64_t> rows;
  int64_t queue_next;  // For the clock, once they have been replaced.
};

// At most `count` of them, and none that this call has read. It may move `map.clock`.
OldestRows FindOldest(IdMap& map, int64_t count, const std::function<MapClock*(int64_t)>& reserve);

}  // namespace tso::cpu
