// Which worker owns each id of a collection whose tables are spread over several.
#pragma once

#include "cc/core/collection.h"

namespace tso {

// Checkpoints depend on these two. docs/distributed.md states them.
struct Ownership {
  uint32_t workers;
  SlotHash hash{HashKind::kMix, 5, workers};

  TSO_HOST_DEVICE uint32_t OfId(int64_t id) const { return hash(id, 0); }

  // Each block of as many rows as there are workers is turned by a hash of its number, which is
  // then the row's number on its owner. So neither an order nor a stride favours a worker.
  TSO_HOST_DEVICE uint32_t OfRow(uint32_t row) const {
    return (row % workers + hash(row / workers, 0)) % workers;
  }
};

struct DistinctIds {
  int64_t* ids;
  int64_t* repeats;
};

// For each table, lists what its features read, without repeats and in the order of the owners.
// That is the row on its owner, or for a table that is `by_id` the id. Each feature's `rows` gets
// the places of its ids in that list, or -1.
struct SplitIdsArgs {
  Collection collection;
  std::vector<bool> by_id;
  int workers;
  int64_t* counts;  // [workers, tables], on the host.
  std::function<DistinctIds(int table, int64_t count)> allocate;
};

}  // namespace tso
