// Messages made of two operands: reduced at the nodes, or written for each edge.
#include "cc/engine/messages.h"
#include "cuda/reduce.cuh"

namespace tso::cuda {
namespace {

template <class T>
__device__ bool Counts(const Winners& winners, int64_t src, int64_t edge, int64_t dst, int64_t col,
                       int64_t edge_col) {
  using A = Accum<T>;
  return !winners.given ||
         Apply(winners.op, winners.x.Row<A>(src)[col], Widen(winners.y.Row<T>(edge)[edge_col])) ==
             winners.result.Row<A>(dst)[col];
}

template <class T, int kSize, class Reducer>
struct MessageFold : PackFold<Accum<T>, kSize, Reducer> {
  Inbox inbox;
  SendUeRecvArgs args;
  uint32_t span;

  __device__ auto Load(int64_t run, int64_t entry, uint32_t col) const {
    const int64_t sender = inbox.senders[entry], edge = inbox.edges[entry];
    auto values = LoadWide<kSize>(args.x.Row<Accum<T>>(sender) + col);
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      const uint32_t edge_col = (col + i) / span;
      values[i] = Apply(args.op, values[i], Widen(args.y.Row<T>(edge)[edge_col]));
      if (std::is_same_v<Reducer, SumReducer> &&
          !Counts<T>(args.winners, args.reversed ? run : sender, edge, args.reversed ? sender : run,
                     col + i, edge_col)) {
        values[i] = 0;
      }
    }
    return values;
  }
};

// A team takes one span of one edge.
template <class T>
__global__ void WriteMessagesKernel(Teams teams, SendUvArgs args) {
  using A = Accum<T>;
  const int64_t cell = teams.Task(), span = teams.packs;
  const bool active = cell < args.out.size();
  A sum = 0;
  if (active) {
    const int64_t edge = cell / args.out.cols, edge_col = cell % args.out.cols;
    const int64_t src = args.edges.from.index[edge], dst = args.edges.to.index[edge];
    for (int64_t k = teams.FirstPack(); k < span; k += teams.size()) {
      const int64_t col = edge_col * span + k;
      if (!Counts<T>(args.winners, src, edge, dst, col, edge_col)) continue;
      const A message = Apply(args.op, args.x.Row<A>(src)[col], args.y.Row<A>(dst)[col]);
      sum = span == 1 ? message : sum + message;  // A lone negative zero keeps its sign.
    }
  }
  sum = teams.Sum(sum);
  if (active && teams.FirstPack() == 0) args.out.Row<T>(0)[cell] = Narrow<T>(sum);
}

}  // namespace

void ReduceMessages(Device& device, const Inbox& inbox, const SendUeRecvArgs& args) {
  VisitFloat(args.y.dtype, [&](auto element) {
    using T = decltype(element);
    const int64_t width = args.out.cols;
    VisitPackSize<Accum<T>>({width}, {args.x.data, args.out.data}, [&](auto size) {
      VisitReducer(args.reduction, [&](auto reducer) {
        using Fold = MessageFold<T, decltype(size)::value, decltype(reducer)>;
        ReduceRuns(device, inbox.runs, width, Fold{{}, inbox, args, uint32_t(width / args.y.cols)},
                   StoreRun<Accum<T>>{inbox.runs, args.reduction == Reduction::kMean, args.out});
      });
    });
  });
}

void WriteMessages(Device& device, const SendUvArgs& args) {
  const Teams teams(args.x.cols / args.out.cols);
  VisitFloat(args.out.dtype, [&](auto element) {
    device.Launch(WriteMessagesKernel<decltype(element)>, teams.BlocksFor(args.out.size()), 1,
                  teams, args);
  });
}

const Implement<SendUeRecvArgs> kSendUeRecv(engine::Run);
const Implement<SendUvArgs> kSendUv(engine::Run);

}  // namespace tso::cuda
