// Writes a message for each edge, a batch at a time, so that narrow rows still fill vectors.
// Threads share ranges of the edges.
#include "cc/cpu/device.h"
#include "cc/cpu/simd/dispatch.h"
#include "cc/engine/messages.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/send_uv.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/kernels/messages-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {
namespace {

// Replaces `count` spans of values by their sums. Adding neighbours in pairs uses every lane,
// however short the spans are. Two vectors past the values must be readable.
template <class A>
HWY_NOINLINE void SumSpans(A* values, int64_t count, int64_t span) {
  const Tag<A> d;
  for (; span > 0 && span % 2 == 0; span /= 2) {
    for (int64_t i = 0; i < count * span / 2; i += kLanes<A>) {
      const Vec<A> low = hn::Load(d, values + 2 * i),
                   high = hn::Load(d, values + 2 * i + kLanes<A>);
      hn::Store(hn::ConcatEven(d, high, low) + hn::ConcatOdd(d, high, low), d, values + i);
    }
  }
  for (int64_t i = 0; span != 1 && i < count; ++i) {
    Vec<A> sum = hn::Zero(d);
    for (int64_t col = 0; col < span; col += kLanes<A>) {
      sum += LoadWide(values + i * span + col, span - col);
    }
    values[i] = hn::ReduceSum(d, sum);
  }
}

// Stores whole vectors: each row overwrites what the one before wrote past its end.
template <class A, class Op, class Keep>
HWY_NOINLINE void MakeMessages(const SendUvArgs& args, Op op, const Keep keep, int64_t begin,
                               int64_t end, A* HWY_RESTRICT messages) {
  constexpr int kPrefetchEdges = 12;
  const Indices src = args.edges.from.index, dst = args.edges.to.index;
  const ConstMatrix x = args.x, y = args.y;
  const int64_t width = x.cols, prefetched = std::min<int64_t>(width, 128);
  for (int64_t e = begin; e < end; ++e, messages += width) {
    const int64_t ahead = std::min(e + kPrefetchEdges, src.size - 1), s = src[e], d = dst[e];
    PrefetchTile(x.Row<A>(src[ahead]), prefetched);
    PrefetchTile(y.Row<A>(dst[ahead]), prefetched);
    ForEachVector<A>(width, [&](int64_t col, auto count) HWY_ATTR {
      const Vec<A> message =
          ApplyLanes(op, LoadWide(x.Row<A>(s) + col, count), LoadWide(y.Row<A>(d) + col, count));
      hn::StoreU(keep(message, s, e, d, col, count), Tag<A>(), messages + col);
    });
  }
}

template <class T, class Op, class Keep>
void WriteBatches(Device& device, const SendUvArgs& args, Op op, const Keep& keep) {
  using A = Accum<T>;
  constexpr int64_t kBatchValues = 2048;
  const int64_t width = std::max(args.x.cols, args.out.cols), span = args.x.cols / args.out.cols;
  const int64_t batch = CeilDiv(kBatchValues, width), edges = args.out.rows;
  const auto buffers = device.AllocatePerWorker<A>(batch * width + 2 * kLanes<A>);
  device.ForEachRange(
      edges, 8 + width / 2.0, [&](int worker, int64_t first, int64_t last) HWY_ATTR {
        for (int64_t begin = first; begin < last; begin += batch) {
          const int64_t end = std::min(begin + batch, last), count = (end - begin) * args.out.cols;
          MakeMessages(args, op, keep, begin, end, buffers[worker]);
          SumSpans(buffers[worker], count, span);
          ConvertRow(buffers[worker], args.out.Row<T>(begin), count);
        }
      });
}

}  // namespace

void WriteMessages(Device& device, const SendUvArgs& args) {
  VisitFloat(args.out.dtype, [&](auto element) {
    using T = decltype(element);
    if (args.winners.given) {
      WriteBatches<T>(device, args, args.op,
                      KeepWinners<T>{args.winners, {device, args.winners.y, args.x.cols}});
    } else if (args.op == Product{}) {
      WriteBatches<T>(device, args, Product{}, KeepAll{});
    } else {
      WriteBatches<T>(device, args, args.op, KeepAll{});
    }
  });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void WriteMessages(Device& device, const SendUvArgs& args) {
  TSO_DISPATCH(WriteMessages)(device, args);
}

const Implement<SendUvArgs> kSendUv(engine::Run);

}  // namespace tso::cpu
#endif
