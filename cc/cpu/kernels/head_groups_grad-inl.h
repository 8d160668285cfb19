// Attention's backward passes, four heads at a time.
#if defined(TSO_CPU_HEAD_GROUPS_GRAD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TSO_CPU_HEAD_GROUPS_GRAD_INL_H_
#undef TSO_CPU_HEAD_GROUPS_GRAD_INL_H_
#else
#define TSO_CPU_HEAD_GROUPS_GRAD_INL_H_
#endif

#include "cc/cpu/kernels/back_state-inl.h"
#include "cc/cpu/kernels/head_groups-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

// A score's gradient is `share * (keep * grad . value - total)`, and one side of that dot product
// is the near end's. With scalar keys, the far ends' rows can be summed first, and multiplied once.
class ScalarKeysBackFold : public BackState<float> {
 public:
  static int64_t BufferSize(const Attention& a) {
    return 2 * kHeadGroup * RoundUp(a.width, kLanes<float>);
  }

  ScalarKeysBackFold(const AttentionPass& pass, float* buffer)
      : BackState(pass),
        pass_(pass),
        a_(pass.args.attention),
        messages_(a_, pass.messages),
        buffer_(buffer) {}

  HWY_NOINLINE void operator()(int64_t node, int64_t begin, int64_t end, float* state) {
    const bool at_src = pass_.messages.at_src;
    const int64_t padded = RoundUp(a_.width, kLanes<float>);
    const auto* near = static_cast<const float*>(at_src ? a_.in.value : pass_.args.grad);
    messages_.Take(node, begin, end);  // All of the chunk.
    for (int64_t head = 0; head < a_.heads; head += kHeadGroup) {
      at_src ? Score<true>(node, head) : Score<false>(node, head);
      alignas(16) float less[2][kHeadGroup];
      Weigh(head, less);
      float* const rows[] = {buffer_, buffer_ + kHeadGroup * padded};
      std::fill_n(buffer_, BufferSize(a_), 0);
      messages_.AddWeighted</*kFetches=*/true>(at_src ? pass_.args.grad : a_.in.value, a_.width,
                                               head, weights_, rows, padded);
      for (int h = 0; h < kHeadGroup; ++h, state += stride) {
        const float* own = near + (node * a_.heads + head + h) * a_.width;
        const auto dot = [&](int set) HWY_ATTR {
          return messages_.count ? Dot(own, rows[set] + h * padded) - less[set][h] : 0;
        };
        hn::Store(hn::Set(Tag<float>(), dot(0)), Tag<float>(), state);
        if (at_src) ConvertRow(rows[1] + h * padded, state + second_start, padded);
        if (!at_src) hn::Store(hn::Set(Tag<float>(), dot(1)), Tag<float>(), state + second_start);
      }
    }
  }

 private:
  // Leaves the logarithms of the shares, and the sums of query and key, in `weights_`.
  template <bool kAtSrc>
  HWY_INLINE void Score(int64_t node, int64_t head) {
    const HeadGroup factor = messages_.At(a_.in.attention, 0, head),
                    own = messages_.At(kAtSrc ? a_.in.key : a_.in.query, node, head);
    const void *others = kAtSrc ? a_.in.query : a_.in.key, *log_sums = pass_.args.log_sums,
               *totals = pass_.totals;
    const int count = messages_.count;
    for (int message = 0; message < count; ++message) {
      const auto at_dst = [&](const void* tensor) HWY_ATTR {
        return kAtSrc ? messages_.AtFarEnd(tensor, message, head)
                      : messages_.At(tensor, node, head);
      };
      const HeadGroup sum = own + messages_.AtFarEnd(others, message, head);
      weights_[0].Set(message, factor * LeakyRelu<float>(sum) - FiniteShifts(at_dst(log_sums)));
      weights_[1].Set(message, sum);
      totals_.Set(message, at_dst(totals));
    }
    weights_[0].Pad(count, -INFINITY), weights_[1].Pad(count, 0), totals_.Pad(count, 0);
  }

  // Gives each message its weight in the two sums, and says what the totals take from those.
  HWY_INLINE void Weigh(int64_t head, float (&less)[2][kHeadGroup]) {
    const Tag<float> d;
    const HeadGroupMessages::GroupScores* keep = messages_.Keep(head);
    const bool at_src = pass_.messages.at_src;
    Vec<float> of_first = hn::Zero(d), of_second = hn::Zero(d);
    for (int i = 0, size = messages_.count * kHeadGroup; i < size; i += kLanes<float>) {
      const Vec<float> shares = Exp<float>(weights_[0].Load(i)), sums = weights_[1].Load(i);
      const Vec<float> first = shares * LeakySlope<float>(sums),
                       second = at_src ? shares : first * sums;
      of_first = hn::MulAdd(first, totals_.Load(i), of_first);
      of_second = hn::MulAdd(second, totals_.Load(i), of_second);
      weights_[0].Store(i, keep ? first * keep->Load(i) : first);
      weights_[1].Store(i, keep ? second * keep->Load(i) : second);
    }
    hn::Store(AcrossMessages(SumReducer{}, of_first), HeadGroupTag(), less[0]);
    hn::Store(AcrossMessages(SumReducer{}, of_second), HeadGroupTag(), less[1]);
  }

  HWY_INLINE float Dot(const float* row, const float* sums) const {
    const Tag<float> d;
    Vec<float> dot = hn::Zero(d);
    ForEachVector<float>(a_.width, [&](int64_t col, auto count) HWY_ATTR {
      dot = hn::MulAdd(LoadWide(row + col, count), LoadWide(sums + col, count), dot);
    });
    return hn::ReduceSum(d, dot);
  }

  const AttentionPass& pass_;
  const Attention& a_;
  HeadGroupMessages messages_;
  float* buffer_;
  HeadGroupMessages::GroupScores weights_[2], totals_;
};

// For keys that are rows, as those of GATv2 and of dot products are.
class HeadGroupBackFold : public BackState<float> {
 public:
  explicit HeadGroupBackFold(const AttentionPass& pass)
      : BackState(pass), pass_(pass), a_(pass.args.attention), messages_(a_, pass.messages) {}

  HWY_NOINLINE void operator()(int64_t node, int64_t begin, int64_t end, float* state) {
    std::fill_n(state, size, 0);
    while (begin < end) {
      messages_.Take(node, begin, end);
      for (int64_t head = 0; head < a_.heads; head += kHeadGroup)
        AddBatch(node, head, state + head * stride);
    }
  }

 private:
  HWY_INLINE void AddBatch(int64_t node, int64_t head, float* firsts) {
    const bool at_src = pass_.messages.at_src;
    const void *near = a_.in.value, *far = pass_.args.grad;
    if (!at_src) std::swap(near, far);
    messages_.Score(head, weights_);
    messages_.Dots(near, far, a_.width, head, scores_grad_);
    Differentiate(node, head);
    float* seconds = firsts + second_start;
    if (!a_.in.attention) {
      messages_.AddWeighted<false>(messages_.FarScored(), a_.depth, head, &scores_grad_, {firsts},
                                   stride);
    } else if (at_src) {
      AddSlopes(head, {firsts});
    } else {
      AddSlopes(head, {firsts, seconds});
    }
    if (at_src) messages_.AddWeighted<false>(far, a_.width, head, &weights_, {seconds}, stride);
  }

  // Turns the scores into weights, and the dot products into the gradients of the scores.
  HWY_INLINE void Differentiate(int64_t node, int64_t head) {
    const int count = messages_.count;
    const void *log_sums = pass_.args.log_sums, *totals = pass_.totals;
    const auto run = [&](auto log_sums_at, auto totals_at) HWY_ATTR {
      const HeadGroupMessages::GroupScores* keep = messages_.Keep(head);
      for (int i = 0; i < count * kHeadGroup; i += kLanes<float>) {
        const Vec<float> shares = Exp<float>(weights_.Load(i) - FiniteShifts(log_sums_at(i)));
        const Vec<float> kept = keep ? keep->Load(i) : hn::Set(Tag<float>(), 1);
        weights_.Store(i, shares * kept);
        scores_grad_.Store(i, shares * (kept * scores_grad_.Load(i) - totals_at(i)));
      }
    };
    scores_grad_.Pad(count, 0);
    if (!pass_.messages.at_src) {
      const Vec<float> log_sum = Repeated(messages_.At(log_sums, node, head)),
                       total = Repeated(messages_.At(totals, node, head));
      return run([=](int) HWY_ATTR { return log_sum; }, [=](int) HWY_ATTR { return total; });
    }
    for (int message = 0; message < count; ++message) {
      log_sums_.Set(message, messages_.AtFarEnd(log_sums, message, head));
      totals_.Set(message, messages_.AtFarEnd(totals, message, head));
    }
    log_sums_.Pad(count, 0), totals_.Pad(count, 0);
    run([&](int i) HWY_ATTR { return log_sums_.Load(i); },
        [&](int i) HWY_ATTR { return totals_.Load(i); });
  }

  template <int kSets>
  HWY_INLINE void AddSlopes(int64_t head, float* const (&sums)[kSets]) const {
    const auto own = messages_.Near(messages_.NearScored(), a_.depth);
    messages_.AddMessages<false>(
        messages_.FarScored(), a_.depth, head, sums, stride,
        [own, this](Vec<float> far, int64_t col, auto lanes, int64_t i, Vec<float>* totals)
            HWY_ATTR {
              const Tag<float> d;
              const Vec<float> sum = own(col, lanes) + far, steep = scores_grad_.Broadcast(i);
              const Vec<float> slope =
                  hn::IfThenElse(sum > hn::Zero(d), steep, steep * hn::Set(d, kLeakySlope));
              totals[0] += slope;
              if constexpr (kSets > 1) totals[1] = hn::MulAdd(slope, sum, totals[1]);
            });
  }

  const AttentionPass& pass_;
  const Attention& a_;
  HeadGroupMessages messages_;
  HeadGroupMessages::GroupScores weights_, scores_grad_, log_sums_, totals_;
};

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
