// Reduces messages that are made, in registers, of node data and edge data. The edges into a node
// are one run. Threads share the runs, and a long run is cut into fixed chunks, as reduce-inl.h
// describes.
#include "cc/cpu/device.h"
#include "cc/cpu/simd/dispatch.h"
#include "cc/engine/messages.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/send_ue_recv.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/kernels/messages-inl.h"
#include "cc/cpu/kernels/reduce-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {
namespace {

template <class T, class Op, class Keep>
struct ReadMessage {
  // An op that is chosen at run time makes too much code to unroll.
  static constexpr int kMaxVectors = std::is_same_v<Op, Product> ? 4 : 1;

  InEdges in_edges;
  const Accum<T>* x;
  SpreadEdges<T> y;
  Op op;
  Keep keep;
  bool reversed;

  HWY_INLINE void Prefetch(int64_t entry, int64_t offset, int64_t col, int64_t width) const {
    PrefetchTile(x + offset + col, width);
    y.Prefetch(in_edges.edges[entry], col);
  }

  template <class Count>
  HWY_INLINE Vec<T> operator()(int64_t run, int64_t entry, int64_t offset, int64_t col,
                               Count count) const {
    const int64_t edge = in_edges.edges[entry], sender = in_edges.senders[entry];
    return keep(ApplyLanes(op, LoadWide(x + offset + col, count), y(edge, col)),
                reversed ? run : sender, edge, reversed ? sender : run, col, count);
  }
};

template <class T>
void ReduceMessagesOf(Device& device, const InEdges& in_edges, const SendUeRecvArgs& args) {
  using A = Accum<T>;
  const auto reduce = [&](auto reducer, auto op, auto keep) {
    const ReadMessage<T, decltype(op), decltype(keep)> read{
        in_edges, args.x.Row<A>(0), {device, args.y, args.x.cols}, op, keep, args.reversed};
    ReduceAndStore<A, decltype(reducer)>(device, {in_edges.runs, in_edges.senders, args.x}, read,
                                         args.reduction == Reduction::kMean, args.out);
  };
  if (args.winners.given) {
    return reduce(SumReducer{}, args.op,
                  KeepWinners<T>{args.winners, {device, args.winners.y, args.x.cols}});
  }
  VisitReducer(args.reduction, [&](auto reducer) {
    if constexpr (std::is_same_v<decltype(reducer), SumReducer>) {
      if (args.op == Product{}) return reduce(reducer, Product{}, KeepAll{});
    }
    reduce(reducer, args.op, KeepAll{});
  });
}

}  // namespace

void ReduceMessages(Device& device, const InEdges& in_edges, const SendUeRecvArgs& args) {
  VisitFloat(args.y.dtype,
             [&](auto element) { ReduceMessagesOf<decltype(element)>(device, in_edges, args); });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void ReduceMessages(Device& device, const InEdges& in_edges, const SendUeRecvArgs& args) {
  TSO_DISPATCH(ReduceMessages)(device, in_edges, args);
}

const Implement<SendUeRecvArgs> kSendUeRecv(engine::Run);

}  // namespace tso::cpu
#endif
