// Attention's forward pass. A node's messages are one run, which is folded in batches with a
// running maximum and sum of the scores, so no score is stored. Threads share the runs, and a long
// run is cut into fixed chunks, as reduce-inl.h describes.
#include "cc/engine/attention.h"

#include <utility>

#include "cc/core/fast_paths.h"
#include "cc/cpu/device.h"
#include "cc/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/attention.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/kernels/head_groups-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {
namespace {

// For each head, the state has the weighted sum of the values in whole vectors. Then it has each
// head's largest score so far, and the sum of the exponentials, both sums relative to that score.
template <class A>
class SoftmaxState {
 public:
  explicit SoftmaxState(const Attention& a) : heads_(a.heads), stride_(Stride(a)) {}

  static int64_t Stride(const Attention& a) { return RoundUp(a.width, kLanes<A>); }
  static int64_t StateSize(const Attention& a) { return a.heads * (Stride(a) + 2); }

  void Merge(const A* later, A* state) const {
    for (int64_t h = 0, at = heads_ * stride_; h < heads_; ++h, ++at) {
      const A largest = Max(state[at], later[at]), shift = FiniteShift(largest);
      const A own = std::exp(state[at] - shift), other = std::exp(later[at] - shift);
      for (int64_t c = h * stride_; c < (h + 1) * stride_; ++c)
        state[c] = state[c] * own + later[c] * other;
      state[at + heads_] = state[at + heads_] * own + later[at + heads_] * other;
      state[at] = largest;
    }
  }

 protected:
  int64_t heads_, stride_;
};

template <class A>
class AttendFold : public SoftmaxState<A> {
 public:
  AttendFold(const AttentionArgs& args, const MessagesAtNodes& messages)
      : SoftmaxState<A>(args.attention),
        args_(args),
        batch_(args.attention, messages, args.attention.in.value, args.shares) {}

  HWY_NOINLINE void operator()(int64_t node, int64_t begin, int64_t end, A* state) {
    A *largest = state + heads_ * stride_, *sums = largest + heads_;
    std::fill(state, sums + heads_, 0);
    std::fill_n(largest, heads_, -INFINITY);
    while (batch_.Take(node, begin, end)) {
      for (int64_t h = 0; h < heads_; ++h) AddBatch(h, state + h * stride_, largest[h], sums[h]);
    }
  }

 private:
  using SoftmaxState<A>::heads_, SoftmaxState<A>::stride_;

  HWY_INLINE void AddBatch(int64_t head, A* values, A& largest, A& sum) {
    const Tag<A> d;
    const Attention& a = args_.attention;
    batch_.Prefetch(head);
    batch_.Score(head);
    if (args_.shares) batch_.Scatter(batch_.scores, head, args_.shares);
    Vec<A> best = hn::Set(d, largest);
    for (int k = 0; k < batch_.padded; k += kLanes<A>) best = hn::Max(best, batch_.scores.Load(k));
    const A before = std::exchange(largest, hn::ReduceMax(d, best));
    const Vec<A> shift = hn::Set(d, FiniteShift(largest));
    const bool rescales = before != largest && before != -INFINITY;
    const A scale = rescales ? hn::GetLane(Exp<A>(hn::Set(d, before) - shift)) : 1;

    PerMessage<A> weights;
    const PerMessage<A>* keep = batch_.Keep(head);
    Vec<A> total = hn::Zero(d);
    for (int k = 0; k < batch_.padded; k += kLanes<A>) {
      const Vec<A> powers = Exp<A>(batch_.scores.Load(k) - shift);
      total += powers;
      weights.Store(k, keep ? powers * keep->Load(k) : powers);
    }
    sum = sum * scale + hn::ReduceSum(d, total);
    AddWeighted(batch_, head * a.width, a.width, weights, batch_.Carried(), values, scale);
    if (a.in.edge_value)
      AddWeighted(batch_, head * a.width, a.width, weights, batch_.EdgeValues(), values);
  }

  const AttentionArgs& args_;
  MessageBatch<A> batch_;
};

// The same, four heads at a time.
class HeadGroupFold : public SoftmaxState<float> {
 public:
  HeadGroupFold(const AttentionArgs& args, const MessagesAtNodes& messages)
      : SoftmaxState(args.attention), a_(args.attention), messages_(a_, messages) {}

  HWY_NOINLINE void operator()(int64_t node, int64_t begin, int64_t end, float* state) {
    float *largest = state + heads_ * stride_, *sums = largest + heads_;
    std::fill(state, sums + heads_, 0);
    std::fill_n(largest, heads_, -INFINITY);
    for (bool is_first = true; begin < end; is_first = false) {
      messages_.Take(node, begin, end);
      for (int64_t h = 0; h < heads_; h += kHeadGroup)
        AddBatch(h, is_first, state + h * stride_, largest + h, sums + h);
    }
  }

 private:
  HWY_INLINE void AddBatch(int64_t head, bool is_first, float* values, float* largest,
                           float* sums) {
    const HeadGroupTag group;
    const int size = messages_.count * kHeadGroup;
    messages_.Score(head, scores_);
    const Vec<float> before = hn::LoadDup128(Tag<float>(), largest);
    Vec<float> best = before;
    for (int i = 0; i < size; i += kLanes<float>) best = hn::Max(best, scores_.Load(i));
    const HeadGroup after = AcrossMessages(MaxReducer{}, best);
    const Vec<float> shift = Repeated(FiniteShifts(after));
    hn::StoreU(after, group, largest);
    if (!is_first) Rescale(Exp<float>(before - shift), values, sums);

    const HeadGroupMessages::GroupScores* keep = messages_.Keep(head);
    Vec<float> total = hn::Zero(Tag<float>());
    for (int i = 0; i < size; i += kLanes<float>) {
      const Vec<float> powers = Exp<float>(scores_.Load(i) - shift);
      total += powers;
      scores_.Store(i, keep ? powers * keep->Load(i) : powers);
    }
    hn::StoreU(hn::LoadU(group, sums) + AcrossMessages(SumReducer{}, total), group, sums);
    if (a_.in.value == a_.in.key && !HasScalarKeys(a_)) {
      messages_.AddWeighted</*kFetches=*/false>(a_.in.value, a_.width, head, &scores_, {values},
                                                stride_);
    } else {
      messages_.AddWeighted</*kFetches=*/true>(a_.in.value, a_.width, head, &scores_, {values},
                                               stride_);
    }
  }

  HWY_INLINE void Rescale(Vec<float> by_message, float* values, float* sums) const {
    const Tag<float> d;
    HWY_ALIGN float scales[kLanes<float>];
    hn::Store(by_message, d, scales);
    for (int h = 0; h < kHeadGroup; ++h) {
      sums[h] *= scales[h];
      for (float* end = values + stride_; values < end; values += kLanes<float>)
        hn::Store(hn::Load(d, values) * hn::Set(d, scales[h]), d, values);
    }
  }

  const Attention a_;
  HeadGroupMessages messages_;
  HeadGroupMessages::GroupScores scores_;
};

template <class A, class Fold>
void AttendWith(Device& device, const AttentionArgs& args, const MessagesAtNodes& messages) {
  const Attention& a = args.attention;
  const int64_t stride = Fold::Stride(a);
  ReduceRuns<A>(
      device, messages.runs, Fold::StateSize(a), [&](int) HWY_ATTR { return Fold(args, messages); },
      [&](int64_t node, A* state) HWY_ATTR {
        const A *largest = state + a.heads * stride, *sums = largest + a.heads;
        for (int64_t h = 0, slice = node * a.heads; h < a.heads; ++h, ++slice) {
          StoreQuotient(state + h * stride, sums[h], static_cast<A*>(args.out) + slice * a.width,
                        a.width);
          static_cast<A*>(args.log_sums)[slice] = largest[h] + std::log(sums[h]);
        }
      });
}

}  // namespace

void Attend(Device& device, const AttentionArgs& args, const MessagesAtNodes& messages) {
  if (FitsHeadGroups(args.attention) && !args.shares) {
    return AttendWith<float, HeadGroupFold>(device, args, messages);
  }
  Visit<float, double>(args.attention.dtype, [&](auto element) {
    using A = decltype(element);
    AttendWith<A, AttendFold<A>>(device, args, messages);
  });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void Attend(Device& device, const AttentionArgs& args, const MessagesAtNodes& messages) {
  TSO_DISPATCH(Attend)(device, args, messages);
}

const Implement<AttentionArgs> kAttention(engine::Run);

}  // namespace tso::cpu
#endif
