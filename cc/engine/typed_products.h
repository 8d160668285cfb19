// Messages that are multiplied by the matrix of their edge's type, on rank attention's kernels.
#pragma once

#include "cc/core/block_products.h"
#include "cc/engine/edges.h"

namespace tso::engine {

// Groups the edges by the tile of rows that they write to, then by type.
template <int64_t kTileRows, class Device>
PairRuns GroupTyped(Device& device, const TypedEdges& pairs, bool by_sender) {
  RequireInRange(device, "edge_type", pairs.types, 0, pairs.num_types);
  CheckEdges(device, pairs.edges);
  const Endpoints &from = pairs.edges.from, &to = pairs.edges.to;
  const Indices src = from.index, dst = to.index, types = pairs.types;
  const int64_t size = types.size, num_types = pairs.num_types;
  const int64_t tiles = Max<int64_t>(CeilDiv((by_sender ? from : to).num_nodes, kTileRows), 1);
  CheckLimit("the number of tiles times that of types", tiles * num_types);
  const uint32_t* keys = Tabulate<uint32_t>(device, size, [=] TSO_ON_DEVICE(int64_t e) {
    return (by_sender ? src : dst)[e] / kTileRows * num_types + types[e];
  });
  const Groups groups = device.Group(IndicesOf(keys, size), tiles * num_types, /*values=*/{});
  return {groups.runs,
          Tabulate<uint32_t>(device, size,
                             [=] TSO_ON_DEVICE(int64_t e) { return dst[groups.values[e]]; }),
          Tabulate<uint32_t>(device, size,
                             [=] TSO_ON_DEVICE(int64_t e) { return src[groups.values[e]]; }),
          num_types};
}

template <int64_t kTileRows, class Device>
void Run(Device& device, const TypedProductsArgs& args) {
  MultiplyPairs(device, GroupTyped<kTileRows>(device, args.pairs, args.products.transposed),
                args.products);
}

template <class Device>
void Run(Device& device, const TypedBlocksGradArgs& args) {
  SumOuterProducts(device, GroupTyped<kMaxEntries>(device, args.pairs, false), args.products);
}

}  // namespace tso::engine
