// Attention's backward passes, which work the scores out again.
#include "cc/cpu/device.h"
#include "cc/cpu/simd/dispatch.h"
#include "cc/engine/attention.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/attention_grad.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/kernels/links-inl.h"
#include "cc/cpu/kernels/quads-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {
namespace {

// For each head, the state has two sums in whole vectors. The first is the gradient of the node's
// query or key. The second is that of `attention` at a destination, and of the value at a source.
template <class A>
class BackFold {
 public:
  explicit BackFold(const AttentionPass& pass)
      : pass_(pass),
        a_(pass.args.attention),
        batch_(a_, pass.links, pass.links.at_src ? pass.args.grad : a_.in.value,
               pass.args.shares_grad || pass.scores_grad || pass.weights) {}

  static int64_t SecondSize(const AttentionPass& pass) {
    const Attention& a = pass.args.attention;
    return pass.links.at_src ? a.width : a.in.attention ? a.depth : 0;
  }
  static int64_t SecondStart(const AttentionPass& pass) {
    return RoundUp(pass.args.attention.depth, kLanes<A>);
  }
  static int64_t Stride(const AttentionPass& pass) {
    return SecondStart(pass) + RoundUp(SecondSize(pass), kLanes<A>);
  }

  HWY_NOINLINE void operator()(int64_t node, int64_t begin, int64_t end, A* state) {
    const int64_t stride = Stride(pass_), second = SecondStart(pass_);
    std::fill_n(state, a_.heads * stride, 0);
    while (batch_.Take(node, begin, end)) {
      for (int64_t h = 0; h < a_.heads; ++h) {
        A* sums = state + h * stride;
        batch_.Prefetch(h);
        Differentiate(node, h);
        AddToScored(h, sums, sums + second);
        if (pass_.links.at_src) {
          AddWeighted(batch_, h * a_.width, a_.width, weights_, batch_.Carried(), sums + second);
        }
      }
    }
  }

  void Merge(const A* later, A* state) const { AddRow(later, state, a_.heads * Stride(pass_)); }

 private:
  // A head's column of a `[num_dst, heads]` tensor, at each link.
  HWY_INLINE const PerLink<A>& AtDst(const void* tensor, int64_t node, int64_t head,
                                     HeadColumns<A>& columns, PerLink<A>& filled) {
    if (pass_.links.at_src) {
      if (head == 0) batch_.PrefetchAhead(tensor, 0, 1);
      return columns.Read(batch_, tensor, batch_.far, a_.heads, head);
    }
    std::fill_n(filled.values, kLinksInABatch,
                static_cast<const A*>(tensor)[node * a_.heads + head]);
    return filled;
  }

  // Fills in the weights, and the gradients of the scores.
  HWY_INLINE void Differentiate(int64_t node, int64_t head) {
    const Tag<A> d;
    PerLink<A> dots, filled[2];
    const PerLink<A>& log_sums = AtDst(pass_.args.log_sums, node, head, log_sums_, filled[0]);
    const PerLink<A>& totals = AtDst(pass_.totals, node, head, totals_, filled[1]);
    const PerLink<A>* keep = batch_.Keep(head);
    const void* given = pass_.args.shares_grad;
    const PerLink<A>* direct =
        given ? &direct_.Read(batch_, given, batch_.number, a_.heads, head) : nullptr;
    batch_.Score(head);
    const auto near = batch_.Near(pass_.links.at_src ? a_.in.value : pass_.args.grad, a_.width);
    batch_.Dots(head, a_.width, near, batch_.Carried(), batch_.EdgeValues(), a_.in.edge_value,
                dots);
    for (int k = 0, size = batch_.padded; k < size; k += kLanes<A>) {
      const Vec<A> shift =
          hn::IfThenZeroElse(log_sums.Load(k) == hn::Set(d, -INFINITY), log_sums.Load(k));
      const Vec<A> shares = Exp<A>(batch_.scores.Load(k) - shift),
                   kept = keep ? keep->Load(k) : hn::Set(d, 1);
      Vec<A> shares_grad = kept * dots.Load(k);
      if (direct) shares_grad += direct->Load(k);
      weights_.Store(k, shares * kept);
      scores_grad_.Store(k, shares * (shares_grad - totals.Load(k)));
    }
    if (pass_.scores_grad) batch_.Scatter(scores_grad_, head, pass_.scores_grad);
    if (pass_.weights) batch_.Scatter(weights_, head, pass_.weights);
  }

  // The factor `attention` is left for the finish.
  HWY_INLINE void AddToScored(int64_t head, A* of_own, A* of_attention) {
    const Tag<A> d;
    const bool at_src = pass_.links.at_src;
    const auto add = [&](auto row, A* sums) HWY_ATTR {
      AddWeighted(batch_, head * a_.depth, a_.depth, scores_grad_, row, sums);
    };
    if (batch_.HasScalarKeys()) {
      Vec<A> slopes = hn::Zero(d), values = hn::Zero(d);
      for (int k = 0; k < batch_.padded; k += kLanes<A>) {
        const Vec<A> terms = scores_grad_.Load(k) * LeakySlope<A>(batch_.summed.Load(k));
        slopes += terms;
        values = hn::MulAdd(terms, batch_.summed.Load(k), values);
      }
      *of_own += hn::ReduceSum(d, slopes);
      if (!at_src) *of_attention += hn::ReduceSum(d, values);
    } else if (a_.in.attention) {
      batch_.VisitSums([&](auto sum) HWY_ATTR {
        add([=](auto... at) HWY_ATTR { return LeakySlope<A>(sum(at...)); }, of_own);
        if (!at_src)
          add([=](auto... at) HWY_ATTR { return LeakyRelu<A>(sum(at...)); }, of_attention);
      });
    } else {
      add(batch_.FarScored(), of_own);
      if (a_.in.edge_key && !at_src) add(batch_.EdgeKeys(), of_own);
    }
  }

  const AttentionPass& pass_;
  const Attention& a_;
  LinkBatch<A> batch_;
  HeadColumns<A> log_sums_, totals_, direct_;
  PerLink<A> weights_, scores_grad_;
};

// The same state. A score's gradient is `share * (keep * grad . value - total)`, and one side of
// that dot product is the near end's. So the far ends' rows are summed first, and multiplied once.
class QuadBackFold {
 public:
  static int64_t BufferSize(const Attention& a) {
    return 2 * kQuad * RoundUp(a.width, kLanes<float>);
  }

  QuadBackFold(const AttentionPass& pass, float* buffer)
      : pass_(pass), a_(pass.args.attention), links_(a_, pass.links), buffer_(buffer) {}

  HWY_NOINLINE void operator()(int64_t node, int64_t begin, int64_t end, float* state) {
    const bool at_src = pass_.links.at_src;
    const int64_t stride = BackFold<float>::Stride(pass_),
                  second = BackFold<float>::SecondStart(pass_);
    const int64_t padded = RoundUp(a_.width, kLanes<float>);
    const auto* near = static_cast<const float*>(at_src ? a_.in.value : pass_.args.grad);
    links_.Find(node, begin, end);
    for (int64_t head = 0; head < a_.heads; head += kQuad) {
      at_src ? Score<true>(node, head) : Score<false>(node, head);
      alignas(16) float less[2][kQuad];
      Weigh(head, less);
      float* const rows[] = {buffer_, buffer_ + kQuad * padded};
      links_.SumRows(at_src ? pass_.args.grad : a_.in.value, head, weights_, rows, padded);
      for (int h = 0; h < kQuad; ++h, state += stride) {
        const float* own = near + (node * a_.heads + head + h) * a_.width;
        const auto dot = [&](int set) HWY_ATTR {
          return links_.count ? Dot(own, rows[set] + h * padded) - less[set][h] : 0;
        };
        hn::Store(hn::Set(Tag<float>(), dot(0)), Tag<float>(), state);
        if (at_src) ConvertRow(rows[1] + h * padded, state + second, padded);
        if (!at_src) hn::Store(hn::Set(Tag<float>(), dot(1)), Tag<float>(), state + second);
      }
    }
  }

  void Merge(const float* later, float* state) const {
    AddRow(later, state, a_.heads * BackFold<float>::Stride(pass_));
  }

 private:
  // Leaves the logarithms of the shares, and the sums of query and key, in `weights_`.
  template <bool kAtSrc>
  HWY_INLINE void Score(int64_t node, int64_t head) {
    const Quad factor = links_.At(a_.in.attention, 0, head),
               own = links_.At(kAtSrc ? a_.in.key : a_.in.query, node, head);
    const void *others = kAtSrc ? a_.in.query : a_.in.key, *log_sums = pass_.args.log_sums,
               *totals = pass_.totals;
    const int count = links_.count;
    for (int link = 0; link < count; ++link) {
      const auto at_dst = [&](const void* tensor) HWY_ATTR {
        return kAtSrc ? links_.AtFarEnd(tensor, link, head) : links_.At(tensor, node, head);
      };
      const Quad sum = own + links_.AtFarEnd(others, link, head), log_sum = at_dst(log_sums);
      const Quad shift = hn::IfThenZeroElse(log_sum == hn::Set(QuadTag(), -INFINITY), log_sum);
      weights_[0].Set(link, factor * LeakyRelu<float>(sum) - shift);
      weights_[1].Set(link, sum);
      totals_.Set(link, at_dst(totals));
    }
    weights_[0].Pad(count, -INFINITY), weights_[1].Pad(count, 0), totals_.Pad(count, 0);
  }

  // Gives each link its weight in the two sums, and says what the totals take from those.
  HWY_INLINE void Weigh(int64_t head, float (&less)[2][kQuad]) {
    const Tag<float> d;
    const QuadLinks::Quads* keep = links_.Keep(head);
    const bool at_src = pass_.links.at_src;
    Vec<float> of_first = hn::Zero(d), of_second = hn::Zero(d);
    for (int i = 0, size = links_.count * kQuad; i < size; i += kLanes<float>) {
      const Vec<float> shares = Exp<float>(weights_[0].Load(i)), sums = weights_[1].Load(i);
      const Vec<float> first = shares * LeakySlope<float>(sums),
                       second = at_src ? shares : first * sums;
      of_first = hn::MulAdd(first, totals_.Load(i), of_first);
      of_second = hn::MulAdd(second, totals_.Load(i), of_second);
      weights_[0].Store(i, keep ? first * keep->Load(i) : first);
      weights_[1].Store(i, keep ? second * keep->Load(i) : second);
    }
    hn::Store(SumOfQuads(of_first), QuadTag(), less[0]);
    hn::Store(SumOfQuads(of_second), QuadTag(), less[1]);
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
  QuadLinks links_;
  float* buffer_;
  QuadLinks::Quads weights_[2], totals_;
};

template <class A, class MakeFold>
void AttendBackWith(Device& device, const AttentionPass& pass, MakeFold make_fold) {
  const Attention& a = pass.args.attention;
  const AttentionTensors<void*>& grads = pass.args.grads;
  A* firsts = static_cast<A*>(pass.links.at_src ? grads.key : grads.query);
  A* seconds = static_cast<A*>(pass.links.at_src ? grads.value : pass.attention_parts);
  const A* attention = static_cast<const A*>(a.in.attention);
  const int64_t stride = BackFold<A>::Stride(pass), start = BackFold<A>::SecondStart(pass),
                size = BackFold<A>::SecondSize(pass);
  ReduceRuns<A>(
      device, pass.links.runs, a.heads * stride, make_fold, [&](int64_t node, A* state) HWY_ATTR {
        for (int64_t h = 0, slice = node * a.heads; h < a.heads; ++h, ++slice, state += stride) {
          for (int64_t c = 0; c < a.depth; ++c) {
            firsts[slice * a.depth + c] =
                attention ? state[c] * attention[h * a.depth + c] : state[c];
          }
          if (size > 0) ConvertRow(state + start, seconds + slice * size, size);
        }
      });
}

}  // namespace

void AttendBack(Device& device, const AttentionPass& pass) {
  const Attention& a = pass.args.attention;
  if (FitsQuads(a) && !pass.args.shares_grad) {
    const auto buffers = device.AllocatePerWorker<float>(QuadBackFold::BufferSize(a));
    return AttendBackWith<float>(
        device, pass, [&](int worker) HWY_ATTR { return QuadBackFold(pass, buffers[worker]); });
  }
  Visit<float, double>(a.dtype, [&](auto element) {
    using A = decltype(element);
    AttendBackWith<A>(device, pass, [&](int) HWY_ATTR { return BackFold<A>(pass); });
  });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void AttendBack(Device& device, const AttentionPass& pass) {
  TSO_DISPATCH(AttendBack)(device, pass);
}

const Implement<AttentionGradArgs> kAttentionGrad(engine::Run);

}  // namespace tso::cpu
#endif
