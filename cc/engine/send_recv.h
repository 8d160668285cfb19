// Messages of one operand, and their gradients. A device supplies SumMatching.
#pragma once

#include "cc/core/send_recv.h"
#include "cc/engine/edges.h"

namespace tso::engine {

template <class Device>
void Run(Device& device, const SendRecvArgs& args) {
  const Inbox inbox = GroupByReceiver(device, args.edges);
  device.Reduce({inbox.runs, inbox.senders, args.x}, args.reduction, args.out);
  if (int32_t* counts = args.counts) {
    device.ForEach(inbox.runs.count,
                   [=] TSO_ON_DEVICE(int64_t node) { counts[node] = inbox.runs.Length(node); });
  }
}

// Each edge's share of its sender, in the order of `senders`.
template <class A, class Device>
const A* EdgeShares(Device& device, const Endpoints& from, const uint32_t* senders) {
  const uint32_t* starts = Words(from.lists.starts);
  const uint32_t* degrees = starts ? nullptr : device.Count(from.index, from.num_nodes);
  return Tabulate<A>(device, from.index.size, [=] TSO_ON_DEVICE(int64_t e) {
    const uint32_t node = senders[e];
    return A(1) / (starts ? starts[node + 1] - starts[node] : degrees[node]);
  });
}

template <class Device>
void Run(Device& device, const SendSharesArgs& args) {
  // The degrees come from the senders' own groups or index, which the receivers' groups bypass.
  if (args.edges.from.grouped()) {
    GivenRuns(device, args.edges.from);
  } else if (args.edges.to.grouped()) {
    RequireNodes(device, args.edges.from);
  }
  const Inbox inbox = GroupByReceiver(device, args.edges);
  Gather gather{inbox.runs, inbox.senders, args.x};
  VisitFloat(args.x.dtype, [&](auto element) {
    gather.weights = EdgeShares<Accum<decltype(element)>>(device, args.edges.from, inbox.senders);
  });
  device.Reduce(gather, Reduction::kSum, args.out);
}

template <class Device>
void Run(Device& device, const SendMatchingArgs& args) {
  const Inbox inbox = GroupByReceiver(device, args.edges);
  SumMatching(device, {inbox.runs, inbox.senders, args.x}, args.sender_keys, args.receiver_keys,
              args.out);
}

}  // namespace tso::engine
