// Messages made of two operands. Where they are reduced, the edges into a node are one run. A team
// of threads takes each run, a pack of columns to a thread, as reduce.cuh describes. Where they are
// written for each edge, a thread takes a pack, or a team the sum of a span.
#include "cc/engine/messages.h"
#include "cuda/reduce.cuh"

namespace tso::cuda {
namespace {

// The op is chosen once for all lanes.
template <class A, int kSize>
__device__ Pack<A, kSize> ApplyToPack(MessageOp op, Pack<A, kSize> left,
                                      const Pack<A, kSize>& right) {
  const auto apply = [&](MessageOp known) {
#pragma unroll
    for (int i = 0; i < kSize; ++i) left[i] = Apply(known, left[i], right[i]);
    return left;
  };
  if (op == MessageOp::kMul) return apply(MessageOp::kMul);
  if (op == MessageOp::kAdd) return apply(MessageOp::kAdd);
  if (op == MessageOp::kSub) return apply(MessageOp::kSub);
  if (op == MessageOp::kDiv) return apply(MessageOp::kDiv);
  return op == MessageOp::kLeft ? left : right;
}

// The edge data for a pack of a node's columns. Either each has its own, or they share one value.
template <class T, int kSize>
struct EdgePack {
  Pack<T, kSize> own;
  T shared;

  __device__ void Load(const T* row, uint32_t col, uint32_t span) {
    if (kSize > 1 && span == 1) {
      own = LoadPack<kSize>(row + col);
    } else {
      shared = row[col / span];
    }
  }

  __device__ Pack<Accum<T>, kSize> Values(uint32_t span) const {
    return kSize > 1 && span == 1 ? Widened(own) : Pack<Accum<T>, kSize>::Filled(Widen(shared));
  }
};

// Zeroes the lanes whose message did not win at `dst`.
template <class T, int kSize, class A = Accum<T>>
__device__ void KeepWinners(const Winners& winners, int64_t src, int64_t edge, int64_t dst,
                            uint32_t col, uint32_t span, Pack<A, kSize>& values) {
  EdgePack<T, kSize> y{};
  y.Load(winners.y.Row<T>(edge), col, span);
  const auto x = LoadPack<kSize>(winners.x.Row<A>(src) + col);
  const auto result = LoadPack<kSize>(winners.result.Row<A>(dst) + col);
  const auto messages = ApplyToPack(winners.op, x, y.Values(span));
  for (int i = 0; i < kSize; ++i) values[i] = messages[i] == result[i] ? values[i] : 0;
}

// A weighted sum, which most layers use, with no branch in its loop. A pack has kWeights of them.
template <class T, int kSize, int kWeights>
struct WeightedFold : PackFold<Accum<T>, kSize, SumReducer> {
  using A = Accum<T>;

  struct Entry {
    uint32_t sender, edge;
    Pack<A, kSize> x;
    Pack<T, kWeights> y;
  };

  InEdges in_edges;
  SendUeRecvArgs args;
  uint32_t span;

  __device__ void Index(Entry& e, int64_t, int64_t entry) const {
    e.sender = in_edges.senders[entry];
    e.edge = in_edges.edges[entry];
  }
  __device__ void Load(Entry& e, int64_t, uint32_t col) const {
    e.x = LoadPack<kSize>(args.x.Row<A>(e.sender) + col);
    e.y = LoadPack<kWeights>(args.y.Row<T>(e.edge) + col / span);
  }
  __device__ void Add(Pack<A, kSize>& state, const Entry& e, int64_t, int64_t) const {
    for (int i = 0; i < kSize; ++i) state[i] += e.x[i] * Widen(e.y[i % kWeights]);
  }
};

// Any op and reducer, an edge at a time: unrolled, their crossings take minutes to compile.
template <class T, int kSize, class Reducer>
struct MessageFold : PackFold<Accum<T>, kSize, Reducer> {
  using A = Accum<T>;
  static constexpr int kInFlight = 1;

  struct Entry {
    uint32_t sender, edge;
    Pack<A, kSize> x;
    EdgePack<T, kSize> y{};
  };

  InEdges in_edges;
  SendUeRecvArgs args;
  uint32_t span;

  __device__ void Index(Entry& e, int64_t, int64_t entry) const {
    e.sender = in_edges.senders[entry];
    e.edge = in_edges.edges[entry];
  }
  __device__ void Load(Entry& e, int64_t, uint32_t col) const {
    e.x = LoadPack<kSize>(args.x.Row<A>(e.sender) + col);
    e.y.Load(args.y.Row<T>(e.edge), col, span);
  }
  __device__ void Add(Pack<A, kSize>& state, const Entry& e, int64_t run, uint32_t col) const {
    auto values = ApplyToPack(args.op, e.x, e.y.Values(span));
    if (std::is_same_v<Reducer, SumReducer> && args.winners.given) {
      KeepWinners<T>(args.winners, args.reversed ? run : e.sender, e.edge,
                     args.reversed ? e.sender : run, col, span, values);
    }
    this->Merge(state, values);
  }
};

template <class T, int kSize, class A = Accum<T>>
__device__ Pack<A, kSize> MessageOf(const SendUvArgs& args, int64_t edge, uint32_t col,
                                    uint32_t span) {
  const int64_t src = args.edges.from.index[edge], dst = args.edges.to.index[edge];
  const auto x = LoadPack<kSize>(args.x.Row<A>(src) + col),
             y = LoadPack<kSize>(args.y.Row<A>(dst) + col);
  auto values = ApplyToPack(args.op, x, y);
  if (args.winners.given) KeepWinners<T>(args.winners, src, edge, dst, col, span, values);
  return values;
}

template <class T, int kSize>
struct WriteMessage {
  SendUvArgs args;

  __device__ void operator()(int64_t edge, int64_t pack) const {
    StoreNarrow(MessageOf<T, kSize>(args, edge, pack * kSize, 1),
                args.out.Row<T>(edge) + pack * kSize);
  }
};

// A team takes one span of one edge.
template <class T, int kSize>
__global__ void SumSpansKernel(Teams teams, SendUvArgs args) {
  const int64_t cell = teams.Task(), span = teams.packs * kSize;
  const bool active = cell < args.out.size();
  Accum<T> sum = 0;
  if (active) {
    const int64_t edge = cell / args.out.cols, first = (cell - edge * args.out.cols) * span;
#pragma unroll 1
    for (int64_t pack = teams.FirstPack(); pack < teams.packs; pack += teams.size()) {
      const auto values = MessageOf<T, kSize>(args, edge, first + pack * kSize, span);
      for (int i = 0; i < kSize; ++i) sum += values[i];
    }
  }
  sum = teams.Sum(sum);
  if (active && teams.FirstPack() == 0) args.out.Row<T>(0)[cell] = Narrow<T>(sum);
}

}  // namespace

void ReduceMessages(Device& device, const InEdges& in_edges, const SendUeRecvArgs& args) {
  const Winners& winners = args.winners;
  const int64_t width = args.out.cols, span = width / args.y.cols;
  const bool is_weighted_sum =
      args.op == MessageOp::kMul && !winners.given &&
      (args.reduction == Reduction::kSum || args.reduction == Reduction::kMean);
  VisitFloat(args.y.dtype, [&](auto element) {
    using T = decltype(element);
    const auto reduce = [&](auto fold) {
      ReduceRuns(device, in_edges.runs, width, decltype(fold){{}, in_edges, args, uint32_t(span)},
                 StoreRun<Accum<T>>{in_edges.runs, args.reduction == Reduction::kMean, args.out});
    };
    VisitPackSize<Accum<T>>({span == 1 ? width : span},
                            {args.x.data, args.y.data, args.out.data, winners.x.data,
                             winners.y.data, winners.result.data},
                            [&](auto size) {
                              constexpr int kSize = decltype(size)::value;
                              if (is_weighted_sum) {
                                return span == 1 ? reduce(WeightedFold<T, kSize, kSize>{})
                                                 : reduce(WeightedFold<T, kSize, 1>{});
                              }
                              VisitReducer(args.reduction, [&](auto reducer) {
                                reduce(MessageFold<T, kSize, decltype(reducer)>{});
                              });
                            });
  });
}

void WriteMessages(Device& device, const SendUvArgs& args) {
  const Winners& winners = args.winners;
  const int64_t width = args.x.cols, span = width / args.out.cols;
  VisitFloat(args.out.dtype, [&](auto element) {
    using T = decltype(element);
    VisitPackSize<Accum<T>>(
        {span == 1 ? width : span},
        {args.x.data, args.y.data, args.out.data, winners.x.data, winners.y.data,
         winners.result.data},
        [&](auto size) {
          constexpr int kSize = decltype(size)::value;
          if (span == 1)
            return device.ForEachCell(args.out.rows, width / kSize, WriteMessage<T, kSize>{args});
          const Teams teams(span / kSize);
          device.Launch(SumSpansKernel<T, kSize>, teams.BlocksFor(args.out.size()), 1, teams, args);
        });
  });
}

const Implement<SendUeRecvArgs> kSendUeRecv(engine::Run);
const Implement<SendUvArgs> kSendUv(engine::Run);

}  // namespace tso::cuda
