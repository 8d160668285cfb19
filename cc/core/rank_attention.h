#pragma once

#include "cc/core/block_products.h"

namespace tso {

// The `rank_offset` table. Pair p is neighbour number p % max_rank of item p / max_rank.
struct RankTable {
  Indices cells;
  int64_t items;
  int64_t max_rank;

  TSO_HOST_DEVICE int64_t width() const { return 2 * max_rank + 1; }
  TSO_HOST_DEVICE int64_t pairs() const { return items * max_rank; }
  TSO_HOST_DEVICE int64_t blocks() const { return max_rank * max_rank; }

  TSO_HOST_DEVICE int64_t Neighbour(int64_t item, int64_t k) const {
    return cells[item * width() + 2 * k + 2];
  }

  // The pair's weight block, or -1 if either item is absent.
  TSO_HOST_DEVICE int64_t Block(int64_t item, int64_t k) const {
    const int64_t own = cells[item * width()], other = cells[item * width() + 2 * k + 1];
    return own < 1 || other < 1 ? -1 : (own - 1) * max_rank + (other - 1);
  }

  // The first column of this item's row that holds a bad rank or neighbour, or -1.
  TSO_HOST_DEVICE int64_t BadColumn(int64_t item) const {
    const int64_t first = item * width(), own = cells[first];
    if (own > max_rank) return 0;
    for (int64_t col = 1; col < width(); col += 2) {
      const int64_t rank = cells[first + col];
      if (rank > max_rank) return col;
      const bool outside = uint64_t(cells[first + col + 1]) >= uint64_t(items);
      if (outside & (own >= 1) & (rank >= 1)) return col + 1;
    }
    return -1;
  }
};

struct RankAttentionArgs {
  RankTable table;
  PairProducts products;
};

struct RankBlocksGradArgs {
  RankTable table;
  OuterProducts products;
};

// Only the CPU implements this. It refuses two items of a page that share a rank.
struct RankOffsetArgs {
  Indices page_ids;
  Indices ranks;
  int64_t max_rank;
  int32_t* table;  // [items, 2 * max_rank + 1]
};

}  // namespace tso
