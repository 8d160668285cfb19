// Rank attention. A device supplies MultiplyPairs and SumOuterProducts.
#pragma once

#include "cc/core/rank_attention.h"
#include "cc/engine/steps.h"

namespace tso::engine {

template <class Device>
void CheckRankTable(Device& device, RankTable table) {
  device.Require(
      table.items, [=] TSO_ON_DEVICE(int64_t item) { return table.BadColumn(item) < 0; },
      [=, &device](int64_t item) {
        std::vector<int64_t> row;
        for (int64_t col = 0; col < table.width(); ++col) {
          row.push_back(Fetch(device, table.cells, item * table.width() + col));
        }
        const Indices on_host{row.data(), /*wide=*/true, table.width()};
        const int64_t col = RankTable{on_host, table.items, table.max_rank}.BadColumn(0);
        return Message("`rank_offset[", item, ", ", col, "]` = ", row[col],
                       col == 0 || col % 2 == 1
                           ? Message(" is a rank above `max_rank` = ", table.max_rank)
                           : Message(" is not in [0, ", table.items, ")"));
      });
  device.Confirm();
}

// Groups the pairs in use by the tile of rows that they write to, then by block.
template <int64_t kTileRows, class Device>
PairRuns GroupPairs(Device& device, RankTable table, bool by_neighbour) {
  CheckRankTable(device, table);
  const int64_t num_keys = Max<int64_t>(CeilDiv(table.items, kTileRows), 1) * table.blocks();
  CheckLimit("the number of tiles times `max_rank` squared", num_keys);
  const int64_t size = table.pairs();
  uint32_t* keys = device.scratch().template Allocate<uint32_t>(size);
  device.ForEachCell(table.items, table.max_rank, [=] TSO_ON_DEVICE(int64_t item, int64_t k) {
    const int64_t block = table.Block(item, k);
    const uint32_t target = by_neighbour ? table.Neighbour(item, k) : item;
    keys[item * table.max_rank + k] =
        block < 0 ? num_keys : target / kTileRows * table.blocks() + block;
  });
  const Groups pairs = device.Group(IndicesOf(keys, size), num_keys, /*values=*/{});
  uint32_t* items = device.scratch().template Allocate<uint32_t>(size);
  const uint32_t* neighbours = Tabulate<uint32_t>(device, size, [=] TSO_ON_DEVICE(int64_t e) {
    const uint32_t pair = pairs.values[e], max_rank = table.max_rank;
    items[e] = pair / max_rank;
    return table.Neighbour(pair / max_rank, pair % max_rank);
  });
  return {pairs.runs, items, neighbours, table.blocks()};
}

// The device sums kTileRows rows of the output at a time.
template <int64_t kTileRows, class Device>
void Run(Device& device, const RankAttentionArgs& args) {
  MultiplyPairs(device, GroupPairs<kTileRows>(device, args.table, args.products.transposed),
                args.products);
}

template <class Device>
void Run(Device& device, const RankBlocksGradArgs& args) {
  SumOuterProducts(device, GroupPairs<kMaxEntries>(device, args.table, false), args.products);
}

}  // namespace tso::engine
