// Attention over each node's incoming edges, with nothing wider than the heads kept for an edge.
#pragma once

#include <cmath>

#include "cc/core/edges.h"
#include "cc/core/runs.h"

namespace tso {

inline constexpr double kLeakySlope = 0.2;

// An edge's score is `query . key + bias`. With `attention`, it is
// `attention . leaky_relu(query + key) + bias`. Whatever is optional may be null.
template <class Pointer>
struct AttentionTensors {
  Pointer query;       // [num_dst, heads, depth]
  Pointer key;         // [num_src, heads, depth]
  Pointer value;       // [num_src, heads, width]
  Pointer attention;   // [heads, depth]
  Pointer bias;        // [messages, heads]
  Pointer edge_key;    // [messages, heads, depth], added to the key
  Pointer edge_value;  // [messages, heads, width], added to the value
};

// The messages are the edges, and with `self_loops` then a loop for each destination. Those take
// the place of any loops among the edges. All tensors are float32, or all are float64.
struct Attention {
  Edges edges;  // Grouped at both ends.
  bool self_loops;
  DType dtype;
  int64_t heads, depth, width;
  AttentionTensors<const void*> in;
  const void* keep;  // [messages, heads]: dropout's factors on the shares, or null.

  int64_t NumMessages() const { return edges.size() + (self_loops ? edges.to.num_nodes : 0); }
};

struct AttentionArgs {
  Attention attention;
  void* out;       // [num_dst, heads, width]
  void* log_sums;  // [num_dst, heads]
  void* shares;    // [messages, heads], before dropout, or null.
};

struct AttentionGradArgs {
  Attention attention;
  const void* out;
  const void* log_sums;
  const void* grad;
  const void* shares_grad;  // Null, or [messages, heads]. Then `shares_totals` is its weighted sum
  const void* shares_totals;  // at each destination.
  AttentionTensors<void*> grads;
};

struct EdgeMessage {
  uint32_t src, dst, number;
  bool counts;  // False for a loop that has been replaced.
};

// The messages at each destination, or at each source. A node's own loop comes last.
struct MessagesAtNodes {
  Runs runs;
  const uint32_t* neighbours;
  const uint32_t* edges;
  bool at_src;
  uint32_t num_edges;
  uint32_t num_loops;
  bool drops_loops;

  TSO_HOST_DEVICE EdgeMessage At(int64_t node, int64_t entry) const {
    const bool is_own_loop = node < num_loops && entry + 1 == runs.starts[node + 1];
    const int64_t place = entry - Min<int64_t>(node, num_loops);
    const uint32_t own = node, other = is_own_loop ? own : neighbours[place];
    return {at_src ? own : other, at_src ? other : own,
            is_own_loop ? num_edges + own : edges[place],
            is_own_loop || !drops_loops || other != own};
  }
};

// What the two passes of the gradient take. One runs over the messages at destinations, and writes
// the gradient of the queries. The other runs over those at sources, and writes the keys' and
// values'.
struct AttentionPass {
  AttentionGradArgs args;
  MessagesAtNodes messages;
  const void* totals;  // [num_dst, heads]: the weighted mean of the gradients of a node's shares.

  // The first pass writes these too, where they are not null.
  void* attention_parts;  // [num_dst, heads, depth]
  void* scores_grad;      // [messages, heads]
  void* weights;          // [messages, heads]: the shares after dropout.
};

template <class A>
TSO_HOST_DEVICE A LeakySlopeAt(A x) {
  return x > 0 ? 1 : A(kLeakySlope);
}

// A node whose messages are all masked has no largest score to subtract.
template <class A>
TSO_HOST_DEVICE A FiniteShift(A largest) {
  return largest == -A(INFINITY) ? 0 : largest;
}

}  // namespace tso
