#pragma once

#include "cc/engine/steps.h"

namespace tso::engine {

template <class Device>
void CheckRankTable(Device& device, RankTable table) {
  CheckLimit("the size of `rank_offset`", table.cells.size);
  device.Require(
      table.cells.size,
      [=] TSO_ON_DEVICE(uint32_t cell) {
        const uint32_t col = cell % uint32_t(table.width());
        const int64_t value = table.cells[cell];
        if (col == 0 || col % 2 == 1) return value <= table.max_rank;
        const bool used = table.cells[cell - col] >= 1 && table.cells[cell - 1] >= 1;
        return !used || (value >= 0 && value < table.items);
      },
      [=, &device](int64_t cell) {
        const int64_t col = cell % table.width();
        return Message("`rank_offset[", cell / table.width(), ", ", col,
                       "]` = ", Fetch(device, table.cells, cell),
                       col == 0 || col % 2 == 1
                           ? Message(" is a rank above `max_rank` = ", table.max_rank)
                           : Message(" is not in [0, ", table.items, ")"));
      });
  device.Confirm();
}

// Groups the pairs in use by the tile of rows that they write to, then by block.
template <class Device>
PairRuns GroupPairs(Device& device, RankTable table, int64_t tile_rows, bool by_neighbour) {
  CheckRankTable(device, table);
  const int64_t num_keys = Max<int64_t>(CeilDiv(table.items, tile_rows), 1) * table.blocks();
  CheckLimit("the number of tiles times `max_rank` squared", num_keys);
  const int64_t size = table.pairs();
  const uint32_t* keys = Tabulate<uint32_t>(device, size, [=] TSO_ON_DEVICE(int64_t pair) {
    const int64_t block = table.Block(pair);
    if (block < 0) return num_keys;
    const int64_t target = by_neighbour ? table.Neighbour(pair) : table.Item(pair);
    return target / tile_rows * table.blocks() + block;
  });
  const Groups pairs = device.Group(IndicesOf(keys, size), num_keys, /*values=*/{});
  return {pairs.runs,
          Tabulate<uint32_t>(device, size,
                             [=] TSO_ON_DEVICE(int64_t e) { return table.Item(pairs.values[e]); }),
          Tabulate<uint32_t>(device, size, [=] TSO_ON_DEVICE(int64_t e) {
            return table.Neighbour(pairs.values[e]);
          })};
}

template <class Device>
void Run(Device& device, const RankAttentionArgs& args) {
  device.MultiplyPairs(GroupPairs(device, args.table, Device::kPairTileRows, args.transposed),
                       args);
}

template <class Device>
void Run(Device& device, const RankBlocksGradArgs& args) {
  device.SumOuterProducts(GroupPairs(device, args.table, /*tile_rows=*/kMaxEntries, false), args);
}

}  // namespace tso::engine
