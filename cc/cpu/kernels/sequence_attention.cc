// Attention within sequences. One thread owns a head of a sequence, and takes its queries through
// its keys a tile at a time. Backward, it works the weights out again.
#include "cc/engine/sequence_attention.h"
#include "cc/cpu/device.h"
#include "cc/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/sequence_attention.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/simd/scores-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {
namespace {

// Narrower than a tile can be, since a causal mask wastes half of each square on the diagonal.
constexpr int64_t kQueries = 32;

// Gives `hidden` to each key that comes after its query. `lead` is the first key's place minus the
// first query's.
template <class A>
HWY_INLINE void HideLaterKeys(ScoreTile<A>& tile, int64_t lead, A hidden) {
  const Tag<A> d;
  for (int64_t lane = 0; lane < tile.lanes(); lane += kLanes<A>) {
    for (int64_t key = Max<int64_t>(lane - lead + 1, 0); key < tile.keys(); ++key) {
      const auto is_earlier = hn::FirstN(d, Min(key + lead - lane, kLanes<A>));
      tile.Set(key, lane, hn::IfThenElse(is_earlier, hn::Set(d, hidden), tile.At(key, lane)));
    }
  }
}

template <class A>
HWY_INLINE Vec<A> Sigmoid(Vec<A> x) {
  const Vec<A> one = hn::Set(Tag<A>(), 1), small = Exp<A>(hn::Neg(hn::Abs(x)));
  return hn::IfNegativeThenElse(x, small, one) / (one + small);
}

template <class A>
HWY_INLINE void ScaleRow(A* row, int64_t width, A factor) {
  ForEachVector<A>(width, [=](int64_t col, auto count) HWY_ATTR {
    StoreNarrow(LoadWide(row + col, count) * hn::Set(Tag<A>(), factor), row + col, count);
  });
}

template <class A>
HWY_INLINE A Dot(const A* a, const A* b, int64_t width) {
  Vec<A> sums = hn::Zero(Tag<A>());
  ForEachVector<A>(width, [&](int64_t col, auto count) HWY_ATTR {
    sums = hn::MulAdd(LoadWide(a + col, count), LoadWide(b + col, count), sums);
  });
  return hn::ReduceSum(Tag<A>(), sums);
}

template <class A>
HWY_NOINLINE void Attend(const SequenceAttentionArgs& args, SequenceHead own, int64_t first,
                         A* room) {
  const SequenceInputs& in = args.in;
  const bool is_softmax = in.activation == Activation::kSoftmax;
  const Block<const A> lanes =
      InLanes<A>(own.Of<A>(in.query).Rows(first, kQueries), room, in.scale);
  const Block<A> out = own.Of<A>(args.out).Rows(first, kQueries);
  const int64_t seen = in.causal ? first + out.rows : own.length;
  const Block<const A> keys = own.Of<A>(in.key).Rows(0, seen);
  const Block<const A> values = own.Of<A>(in.value).Rows(0, seen);
  RunningSoftmax<A> softmax;
  for (int64_t key = 0; key < seen; key += kTileKeys) {
    ScoreTile<A> tile(keys.Rows(key, kTileKeys), lanes);
    if (in.causal) HideLaterKeys<A>(tile, key - first, is_softmax ? -INFINITY : 0);
    if (is_softmax) {
      softmax.Absorb(tile);
      for (int64_t q = 0; key > 0 && q < out.rows; ++q) {
        ScaleRow(out[q], out.cols, softmax.shrinkage[q]);
      }
    } else {
      tile.Transform([](int64_t, int64_t, Vec<A> x) HWY_ATTR { return x * Sigmoid<A>(x); });
    }
    tile.AddToQueries(values.Rows(key, kTileKeys), out);
  }
  const Block<A> log_sums = own.Of<A>(args.log_sums).Rows(first, kQueries);
  for (int64_t q = 0; is_softmax && q < out.rows; ++q) {
    ScaleRow(out[q], out.cols, 1 / softmax.sums[q]);
    *log_sums[q] = softmax.LogSum(q);
  }
}

// Turns scores into weights, and the weights' gradients into those of the unscaled scores.
template <class A>
HWY_INLINE void Differentiate(const SequenceInputs& in, const A* log_sums, const A* mean_grads,
                              ScoreTile<A>& weights, ScoreTile<A>& grads) {
  const Tag<A> d;
  const Vec<A> scale = hn::Set(d, in.scale), one = hn::Set(d, 1);
  if (in.activation == Activation::kSoftmax) {
    weights.Transform([&](int64_t key, int64_t lane, Vec<A> x) HWY_ATTR {
      const Vec<A> share = Exp<A>(x - hn::Load(d, log_sums + lane));
      grads.Set(key, lane, scale * share * (grads.At(key, lane) - hn::Load(d, mean_grads + lane)));
      return share;
    });
  } else {
    weights.Transform([&](int64_t key, int64_t lane, Vec<A> x) HWY_ATTR {
      const Vec<A> sigmoid = Sigmoid<A>(x), slope = sigmoid * hn::MulAdd(x, one - sigmoid, one);
      grads.Set(key, lane, scale * slope * grads.At(key, lane));
      return x * sigmoid;
    });
  }
}

template <class A>
HWY_NOINLINE void AddGrads(const SequenceAttentionGradArgs& args, SequenceHead own, int64_t first,
                           A* room) {
  const SequenceInputs& in = args.in;
  const auto own_rows = [&](auto matrix) { return own.Of<A>(matrix).Rows(first, kQueries); };
  const Block<const A> query = own_rows(in.query), grad = own_rows(args.grad);
  const Block<const A> out = own_rows(args.out), given_log_sums = own_rows(args.log_sums);
  const Block<const A> query_lanes = InLanes<A>(query, room, in.scale);
  const Block<const A> grad_lanes = InLanes(grad, room + kQueries * query.cols);
  HWY_ALIGN A log_sums[kQueries] = {}, mean_grads[kQueries] = {};
  for (int64_t q = 0; q < query.rows; ++q) {
    log_sums[q] = *given_log_sums[q];
    mean_grads[q] = Dot(grad[q], out[q], out.cols);
  }
  const int64_t seen = in.causal ? first + query.rows : own.length;
  for (int64_t key = 0; key < seen; key += kTileKeys) {
    const auto key_rows = [&](auto matrix) {
      return own.Of<A>(matrix).Rows(key, Min(kTileKeys, seen - key));
    };
    ScoreTile<A> weights(key_rows(in.key), query_lanes), grads(key_rows(in.value), grad_lanes);
    Differentiate(in, log_sums, mean_grads, weights, grads);
    if (in.causal) {
      HideLaterKeys<A>(weights, key - first, 0);
      HideLaterKeys<A>(grads, key - first, 0);
    }
    weights.AddToKeys(grad, key_rows(args.of_value));
    grads.AddToKeys(query, key_rows(args.of_key));
    grads.AddToQueries(key_rows(in.key), own_rows(args.of_query));
  }
}

// Calls `visit(head, first query, room)` for the tiles of each head, in order.
template <class A, class Visitor>
void ForEachQueryTile(Device& device, const Runs& sequences, const SequenceInputs& in,
                      Visitor visit) {
  const int64_t width = (in.query.cols + in.value.cols) / in.heads;
  const double length = double(sequences.max_entries) / sequences.count;
  const auto rooms = device.AllocatePerWorker<A>(kQueries * width);
  device.ForEachRange(sequences.count * in.heads, (length + 32) * length * (width + 16) / 16,
                      [&](int worker, int64_t begin, int64_t end) {
                        for (int64_t i = begin; i < end; ++i) {
                          const SequenceHead own(sequences, i / in.heads, i % in.heads, in.heads);
                          for (int64_t first = 0; first < own.length; first += kQueries) {
                            visit(own, first, rooms[worker]);
                          }
                        }
                      });
}

}  // namespace

template <class A>
void AttendWithin(Device& device, const Runs& sequences, const SequenceAttentionArgs& args) {
  ForEachQueryTile<A>(device, sequences, args.in, [&](auto... tile) { Attend(args, tile...); });
}

template <class A>
void AddSequenceGrads(Device& device, const Runs& sequences,
                      const SequenceAttentionGradArgs& args) {
  ForEachQueryTile<A>(device, sequences, args.in, [&](auto... tile) { AddGrads(args, tile...); });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

template <class A>
void AttendWithin(Device& device, const Runs& sequences, const SequenceAttentionArgs& args, A) {
  TSO_DISPATCH(AttendWithin<A>)(device, sequences, args);
}

template <class A>
void AddSequenceGrads(Device& device, const Runs& sequences, const SequenceAttentionGradArgs& args,
                      A) {
  TSO_DISPATCH(AddSequenceGrads<A>)(device, sequences, args);
}

const Implement<SequenceAttentionArgs> kSequenceAttention(engine::Run);
const Implement<SequenceAttentionGradArgs> kSequenceAttentionGrad(engine::Run);

}  // namespace tso::cpu
#endif
