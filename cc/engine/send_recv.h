#pragma once

#include "cc/engine/steps.h"

namespace tso::engine {

// Checks the edges, and lists each receiving node's senders in edge order.
template <class Device>
Groups GroupByReceiver(Device& device, const Edges& edges) {
  CheckLimit("the number of edges", edges.to.index.size);
  for (const Endpoints& end : {edges.from, edges.to}) {
    CheckLimit("the number of nodes", end.num_nodes);
    RequireInRange(device, end.name, end.index, 0, end.num_nodes);
  }
  device.Confirm();
  return device.Group(edges.to.index, edges.to.num_nodes, edges.from.index);
}

template <class Device>
void Run(Device& device, const SendRecvArgs& args) {
  const Groups senders = GroupByReceiver(device, args.edges);
  device.Reduce({senders.runs, senders.values, args.x}, args.reduction, args.out);
  if (int32_t* counts = args.counts) {
    device.ForEach(senders.runs.count,
                   [=] TSO_ON_DEVICE(int64_t node) { counts[node] = senders.runs.Length(node); });
  }
}

// Each edge's share of its sender, in the order of `senders`.
template <class A, class Device>
const A* EdgeShares(Device& device, const Endpoints& from, const Groups& senders) {
  const uint32_t* degrees = device.Count(from.index, from.num_nodes);
  return Tabulate<A>(device, from.index.size,
                     [=] TSO_ON_DEVICE(int64_t e) { return A(1) / degrees[senders.values[e]]; });
}

template <class Device>
void Run(Device& device, const SendSharesArgs& args) {
  const Groups senders = GroupByReceiver(device, args.edges);
  Gather gather{senders.runs, senders.values, args.x};
  VisitFloat(args.x.dtype, [&](auto element) {
    gather.weights = EdgeShares<Accum<decltype(element)>>(device, args.edges.from, senders);
  });
  device.Reduce(gather, Reduction::kSum, args.out);
}

template <class Device>
void Run(Device& device, const SendMatchingArgs& args) {
  const Groups senders = GroupByReceiver(device, args.edges);
  device.SumMatching({senders.runs, senders.values, args.x}, args.sender_keys, args.receiver_keys,
                     args.out);
}

}  // namespace tso::engine
