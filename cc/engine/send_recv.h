// Messages of one operand, and their gradients. A device supplies SumMatching.
#pragma once

#include "cc/core/send_recv.h"
#include "cc/engine/edges.h"

namespace tso::engine {

template <class Device>
void Run(Device& device, const SendRecvArgs& args) {
  const InEdges in_edges = GroupByReceiver(device, args.edges);
  device.Reduce({in_edges.runs, in_edges.senders, args.x}, args.reduction, args.out);
  if (int32_t* counts = args.counts) {
    device.ForEach(in_edges.runs.count,
                   [=] TSO_ON_DEVICE(int64_t node) { counts[node] = in_edges.runs.Length(node); });
  }
}

// Each edge's share of its sender, in the order of `senders`.
template <class A, class Device>
const A* EdgeShares(Device& device, const Endpoints& from, const uint32_t* senders) {
  const uint32_t* starts = Words(from.lists.starts);
  const uint32_t* degrees = starts ? nullptr : device.Count(from.index, from.num_nodes);
  const auto failed = device.Failed();
  return Tabulate<A>(device, from.index.size, [=] TSO_ON_DEVICE(int64_t e) {
    if (failed()) return A(0);
    const uint32_t node = senders[e];
    return A(1) / (starts ? starts[node + 1] - starts[node] : degrees[node]);
  });
}

// The same products, made once for each sender of a Graph and not for each of its edges.
template <class Device>
ConstMatrix DividedAmongEdges(Device& device, ConstMatrix x, const uint32_t* starts) {
  const float* shares = Tabulate<float>(device, x.rows, [=] TSO_ON_DEVICE(int64_t node) {
    return 1.f / (starts[node + 1] - starts[node]);
  });
  const Matrix divided =
      MatrixOf(device.scratch().template Allocate<float>(x.size()), x.rows, x.cols);
  device.ForEachCell(x.rows, x.cols, [=] TSO_ON_DEVICE(int64_t node, int64_t col) {
    divided.Row<float>(node)[col] = shares[node] * x.Row<float>(node)[col];
  });
  return divided;
}

template <class Device>
void Run(Device& device, const SendSharesArgs& args) {
  // The degrees come from the senders' own groups or index, which the receivers' groups bypass.
  if (args.edges.from.grouped()) {
    GivenRuns(device, args.edges.from);
  } else if (args.edges.to.grouped()) {
    RequireNodes(device, args.edges.from);
  }
  const InEdges in_edges = GroupByReceiver(device, args.edges);
  if (!args.edges.from.grouped()) device.Confirm();
  Gather gather{in_edges.runs, in_edges.senders, args.x};
  const Endpoints& from = args.edges.from;
  if (from.grouped() && args.x.dtype == DType::kFloat32 && args.x.size() < 8 * from.index.size) {
    gather.table = DividedAmongEdges(device, args.x, Words(from.lists.starts));
  } else {
    VisitFloat(args.x.dtype, [&](auto element) {
      gather.weights = EdgeShares<Accum<decltype(element)>>(device, from, in_edges.senders);
    });
  }
  device.Reduce(gather, Reduction::kSum, args.out);
}

template <class Device>
void Run(Device& device, const SendMatchingArgs& args) {
  const InEdges in_edges = GroupByReceiver(device, args.edges);
  SumMatching(device, {in_edges.runs, in_edges.senders, args.x}, args.sender_keys,
              args.receiver_keys, args.out);
}

}  // namespace tso::engine
