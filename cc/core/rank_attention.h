#pragma once

#include "cc/core/runs.h"

namespace tso {

// The `rank_offset` table. Pair p is neighbour number p % max_rank of item p / max_rank.
struct RankTable {
  Indices cells;
  int64_t items;
  int64_t max_rank;

  TSO_HOST_DEVICE int64_t width() const { return 2 * max_rank + 1; }
  TSO_HOST_DEVICE int64_t pairs() const { return items * max_rank; }
  TSO_HOST_DEVICE int64_t blocks() const { return max_rank * max_rank; }

  TSO_HOST_DEVICE uint32_t Item(uint32_t pair) const { return pair / uint32_t(max_rank); }
  TSO_HOST_DEVICE int64_t RankCell(int64_t pair) const { return 2 * pair + Item(pair) + 1; }
  TSO_HOST_DEVICE int64_t Neighbour(int64_t pair) const { return cells[RankCell(pair) + 1]; }

  // The pair's weight block, or -1 if either item is absent.
  TSO_HOST_DEVICE int64_t Block(int64_t pair) const {
    const int64_t own = cells[Item(pair) * width()];
    const int64_t other = cells[RankCell(pair)];
    return own < 1 || other < 1 ? -1 : (own - 1) * max_rank + (other - 1);
  }
};

// Transposed, each item sends its row back to its neighbours, which is the gradient of `x`.
struct RankAttentionArgs {
  RankTable table;
  ConstMatrix x;
  ConstMatrix blocks;
  bool transposed;
  Matrix out;
};

struct RankBlocksGradArgs {
  RankTable table;
  ConstMatrix x;
  ConstMatrix grad;
  Matrix out;
};

// The pairs in use, grouped so that those of one run share a block.
struct PairRuns {
  Runs runs;
  const uint32_t* items;
  const uint32_t* neighbours;
};

}  // namespace tso
