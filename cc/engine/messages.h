// Messages of two operands. A device supplies ReduceMessages and WriteMessages.
#pragma once

#include "cc/engine/edges.h"

namespace tso::engine {

template <class Device>
void Run(Device& device, const SendUeRecvArgs& args) {
  const InEdges in_edges =
      GroupByReceiver(device, args.reversed ? args.edges.Reversed() : args.edges, true);
  const bool y_is_like_out = args.y.dtype == args.out.dtype && args.y.cols == args.out.cols;
  if (!args.winners.given && args.op == MessageOp::kLeft) {
    device.Reduce({in_edges.runs, in_edges.senders, args.x}, args.reduction, args.out);
  } else if (!args.winners.given && args.op == MessageOp::kRight && y_is_like_out) {
    device.Reduce({in_edges.runs, in_edges.edges, args.y}, args.reduction, args.out);
  } else if (args.out.size() > 0) {
    ReduceMessages(device, in_edges, args);
  }
}

template <class Device>
void Run(Device& device, const SendUvArgs& args) {
  SendUvArgs safe = args;
  safe.edges = InBounds(device, args.edges);
  if (args.out.size() > 0) WriteMessages(device, safe);
}

}  // namespace tso::engine
