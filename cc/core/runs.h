// What grouping produces and reducing consumes.
#pragma once

#include "cc/core/views.h"

namespace tso {

// Run r is entries [starts[r], starts[r + 1]).
struct Runs {
  const uint32_t* starts;
  int64_t count;
  int64_t max_entries;  // At least starts[count], which the host may not be able to read.

  TSO_HOST_DEVICE int64_t Length(int64_t run) const { return starts[run + 1] - starts[run]; }

  // The last run that starts at or before `entry`. In range whatever `starts` holds.
  TSO_HOST_DEVICE int64_t Find(int64_t entry) const {
    int64_t low = 0;
    for (int64_t high = count; high - low > 1;) {
      const int64_t middle = (low + high) / 2;
      (starts[middle] <= entry ? low : high) = middle;
    }
    return low;
  }
};

// Reads a list if there is one, and otherwise searches.
struct RunOfEntry {
  Runs runs;
  const uint32_t* listed;

  TSO_HOST_DEVICE uint32_t operator[](int64_t entry) const {
    return listed ? listed[entry] : runs.Find(entry);
  }
};

// A long run is reduced as whole chunks, counted from its start, and a rest. Chunks never overlap,
// so `begin / kChunk` numbers them without a scan, and chunk c, if there is one, holds the last
// entry of the c-th stretch of kChunk entries.
struct Chunk {
  int64_t run;  // Negative if there is no such chunk.
  int64_t begin;
};

template <int kChunk>
TSO_HOST_DEVICE Chunk FindChunk(const Runs& runs, int64_t number) {
  const int64_t entry = (number + 1) * kChunk - 1;
  const int64_t run = runs.Find(entry);
  const int64_t begin = entry - (entry - runs.starts[run]) % kChunk;
  const bool whole = runs.Length(run) > kChunk && begin + kChunk <= runs.starts[run + 1];
  return {whole ? run : -1, begin};
}

// Values in the stable order of their keys, with one run per key.
struct Groups {
  Runs runs;
  const uint32_t* values;
};

// Keys in rising order, and where each stood before.
struct Sorted {
  const uint32_t* keys;
  const uint32_t* order;
};

// Positions in rising order. Their number lies on the device too.
struct Selection {
  const uint32_t* positions;
  const uint32_t* count;
};

// Entry e stands for row `rows[e]` of `table`, times `weights[e]` if there are weights.
struct Gather {
  Runs runs;
  const uint32_t* rows;
  ConstMatrix table;
  const void* weights = nullptr;  // In the table's Accum type; for sums only.
};

}  // namespace tso
