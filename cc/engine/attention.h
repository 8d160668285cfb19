// Fused attention. A device supplies Attend, which leaves the scores in `shares`, and AttendBack.
#pragma once

#include "cc/core/attention.h"
#include "cc/engine/edges.h"

namespace tso::engine {

// Checks one end's groups. As with EmptyIfForged, only the loops are left of forged ones.
template <class Device>
MessagesAtNodes MessagesAt(Device& device, const Attention& a, bool at_src) {
  const InEdges in_edges =
      GivenInEdges(device, at_src ? a.edges.Reversed() : a.edges, /*numbered=*/true);
  const Runs given = in_edges.runs;
  const uint32_t loops = a.NumMessages() - a.edges.size();
  const auto failed = device.Failed();
  const uint32_t* starts =
      Tabulate<uint32_t>(device, given.count + 1, [=] TSO_ON_DEVICE(int64_t node) {
        return (failed() ? 0 : given.starts[node]) + Min<int64_t>(node, loops);
      });
  return {{starts, given.count, a.NumMessages()},
          in_edges.senders,
          in_edges.edges,
          at_src,
          uint32_t(a.edges.size()),
          loops,
          a.self_loops};
}

// The two ends of a message, from its number.
struct MessageEnds {
  Indices src, dst;

  TSO_HOST_DEVICE int64_t Src(int64_t message) const {
    return message < src.size ? src[message] : message - src.size;
  }
  TSO_HOST_DEVICE int64_t Dst(int64_t message) const {
    return message < dst.size ? dst[message] : message - dst.size;
  }
};

template <class A, class Device>
void Fill(Device& device, void* array, int64_t size, A value) {
  device.ForEach(array ? size : 0,
                 [=] TSO_ON_DEVICE(int64_t i) { static_cast<A*>(array)[i] = value; });
}

template <class A, class Device>
void AttentionOf(Device& device, const AttentionArgs& args) {
  const Attention& a = args.attention;
  const MessagesAtNodes messages = MessagesAt(device, a, /*at_src=*/false);
  const Endpoints to = args.shares ? InBounds(device, a.edges.to) : a.edges.to;
  Fill(device, args.shares, a.NumMessages() * a.heads, -A(INFINITY));
  Attend(device, args, messages);

  A* shares = static_cast<A*>(args.shares);
  const A* log_sums = static_cast<const A*>(args.log_sums);
  const MessageEnds ends{a.edges.from.index, to.index};
  const int64_t heads = a.heads;
  device.ForEachCell(
      shares ? a.NumMessages() : 0, heads, [=] TSO_ON_DEVICE(int64_t message, int64_t h) {
        A& share = shares[message * heads + h];
        share = std::exp(share - FiniteShift(log_sums[ends.Dst(message) * heads + h]));
      });
}

template <class Device>
void Run(Device& device, const AttentionArgs& args) {
  Visit<float, double>(args.attention.dtype,
                       [&](auto element) { AttentionOf<decltype(element)>(device, args); });
}

template <class A, class Device>
void EdgeDataGrads(Device& device, const AttentionPass& pass, const Edges& edges) {
  const Attention a = pass.args.attention;
  const MessageEnds ends{edges.from.index, edges.to.index};
  const auto *scores_grad = static_cast<const A*>(pass.scores_grad),
             *weights = static_cast<const A*>(pass.weights);
  const auto* grad = static_cast<const A*>(pass.args.grad);
  A* of_keys = static_cast<A*>(pass.args.grads.edge_key);
  A* of_values = static_cast<A*>(pass.args.grads.edge_value);
  const int64_t slices = a.NumMessages() * a.heads;
  device.ForEachCell(of_keys ? slices : 0, a.depth, [=] TSO_ON_DEVICE(int64_t slice, int64_t c) {
    const int64_t message = slice / a.heads, h = slice % a.heads, cell = slice * a.depth + c;
    A slope = static_cast<const A*>(a.in.query)[(ends.Dst(message) * a.heads + h) * a.depth + c];
    if (const A* attention = static_cast<const A*>(a.in.attention)) {
      const A key =
          static_cast<const A*>(a.in.key)[(ends.Src(message) * a.heads + h) * a.depth + c] +
          static_cast<const A*>(a.in.edge_key)[cell];
      slope = attention[h * a.depth + c] * LeakySlopeAt(slope + key);
    }
    of_keys[cell] = scores_grad[slice] * slope;
  });
  device.ForEachCell(of_values ? slices : 0, a.width, [=] TSO_ON_DEVICE(int64_t slice, int64_t c) {
    const int64_t at_dst = ends.Dst(slice / a.heads) * a.heads + slice % a.heads;
    of_values[slice * a.width + c] = weights[slice] * grad[at_dst * a.width + c];
  });
}

template <class A, class Device>
void AttentionGradOf(Device& device, const AttentionGradArgs& args) {
  const Attention& a = args.attention;
  const AttentionTensors<void*>& grads = args.grads;
  const MessagesAtNodes at_dst = MessagesAt(device, a, /*at_src=*/false),
                        at_src = MessagesAt(device, a, /*at_src=*/true);
  const Edges edges = grads.edge_key || grads.edge_value ? InBounds(device, a.edges) : a.edges;

  const int64_t num_dst = a.edges.to.num_nodes, slices = a.NumMessages() * a.heads, width = a.width;
  const auto *out = static_cast<const A*>(args.out), *grad = static_cast<const A*>(args.grad);
  const auto* shares_totals = static_cast<const A*>(args.shares_totals);
  const A* totals = Tabulate<A>(device, num_dst * a.heads, [=] TSO_ON_DEVICE(int64_t slice) {
    A total = shares_totals ? shares_totals[slice] : 0;
    for (int64_t c = slice * width; c < (slice + 1) * width; ++c) total += grad[c] * out[c];
    return total;
  });
  const auto scratch = [&](bool wanted, int64_t size) {
    return wanted ? device.scratch().template Allocate<A>(size) : nullptr;
  };
  const int64_t row = a.heads * a.depth;
  const AttentionPass first{args,
                            at_dst,
                            totals,
                            scratch(a.in.attention, num_dst * row),
                            grads.bias ? grads.bias : scratch(grads.edge_key, slices),
                            scratch(grads.edge_value, slices)};
  Fill(device, first.scores_grad, slices, A(0));
  Fill(device, first.weights, slices, A(0));
  AttendBack(device, first);
  AttendBack(device, AttentionPass{args, at_src, totals});
  EdgeDataGrads<A>(device, first, edges);
  if (!a.in.attention) return;
  const uint32_t* one_run = device.Upload(std::vector<uint32_t>{0, uint32_t(num_dst)});
  device.Reduce({{one_run, 1, num_dst},
                 Iota(device, num_dst),
                 {first.attention_parts, a.dtype, num_dst, row}},
                Reduction::kSum, {grads.attention, a.dtype, 1, row});
}

template <class Device>
void Run(Device& device, const AttentionGradArgs& args) {
  Visit<float, double>(args.attention.dtype,
                       [&](auto element) { AttentionGradOf<decltype(element)>(device, args); });
}

}  // namespace tso::engine
