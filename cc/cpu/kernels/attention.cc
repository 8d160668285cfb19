// Attention's forward pass, with a running maximum and sum.
#include "cc/engine/attention.h"

#include <utility>

#include "cc/cpu/device.h"
#include "cc/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/attention.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/kernels/links-inl.h"
#include "cc/cpu/kernels/reduce-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {
namespace {

// For each head, the state has the weighted sum of the values in whole vectors. Then it has each
// head's largest score so far, and the sum of the exponentials, both sums relative to that score.
template <class A>
class AttendFold {
 public:
  AttendFold(const AttentionArgs& args, const LinksAtNodes& links)
      : args_(args),
        heads_(args.attention.heads),
        stride_(Stride(args.attention)),
        batch_(args.attention, links, args.attention.in.value, args.shares) {}

  static int64_t Stride(const Attention& a) { return RoundUp(a.width, kLanes<A>); }
  static int64_t StateSize(const Attention& a) { return a.heads * (Stride(a) + 2); }

  HWY_NOINLINE void operator()(int64_t node, int64_t begin, int64_t end, A* state) {
    A *largest = state + heads_ * stride_, *sums = largest + heads_;
    std::fill(state, sums + heads_, 0);
    std::fill_n(largest, heads_, -INFINITY);
    while (batch_.Take(node, begin, end)) {
      for (int64_t h = 0; h < heads_; ++h) AddBatch(h, state + h * stride_, largest[h], sums[h]);
    }
  }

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

 private:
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

    PerLink<A> weights;
    const PerLink<A>* keep = batch_.Keep(head);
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
  int64_t heads_, stride_;
  LinkBatch<A> batch_;
};

}  // namespace

void Attend(Device& device, const AttentionArgs& args, const LinksAtNodes& links) {
  const Attention& a = args.attention;
  Visit<float, double>(a.dtype, [&](auto element) {
    using A = decltype(element);
    const int64_t stride = AttendFold<A>::Stride(a);
    ReduceRuns<A>(
        device, links.runs, AttendFold<A>::StateSize(a),
        [&](int) HWY_ATTR { return AttendFold<A>(args, links); },
        [&](int64_t node, A* state) HWY_ATTR {
          const A *largest = state + a.heads * stride, *sums = largest + a.heads;
          for (int64_t h = 0, slice = node * a.heads; h < a.heads; ++h, ++slice) {
            StoreQuotient(state + h * stride, sums[h], static_cast<A*>(args.out) + slice * a.width,
                          a.width);
            static_cast<A*>(args.log_sums)[slice] = largest[h] + std::log(sums[h]);
          }
        });
  });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void Attend(Device& device, const AttentionArgs& args, const LinksAtNodes& links) {
  TSO_DISPATCH(Attend)(device, args, links);
}

const Implement<AttentionArgs> kAttention(engine::Run);

}  // namespace tso::cpu
#endif
