// Attention's two backward passes, which work the scores out again: one over the messages into each
// node, and one over those out of it. Threads share the runs, and a long run is cut into fixed
// chunks, as reduce-inl.h describes.
#include "cc/core/fast_paths.h"
#include "cc/cpu/device.h"
#include "cc/cpu/simd/dispatch.h"
#include "cc/engine/attention.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/attention_grad.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/kernels/head_groups_grad-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {
namespace {

template <class A>
class BackFold : public BackState<A> {
 public:
  explicit BackFold(const AttentionPass& pass)
      : BackState<A>(pass),
        pass_(pass),
        a_(pass.args.attention),
        batch_(a_, pass.messages, pass.messages.at_src ? pass.args.grad : a_.in.value,
               pass.args.shares_grad || pass.scores_grad || pass.weights) {}

  HWY_NOINLINE void operator()(int64_t node, int64_t begin, int64_t end, A* state) {
    const int64_t stride = this->stride, second = this->second_start;
    std::fill_n(state, a_.heads * stride, 0);
    while (batch_.Take(node, begin, end)) {
      for (int64_t h = 0; h < a_.heads; ++h) {
        A* sums = state + h * stride;
        batch_.Prefetch(h);
        Differentiate(node, h);
        AddToScored(h, sums, sums + second);
        if (pass_.messages.at_src) {
          AddWeighted(batch_, h * a_.width, a_.width, weights_, batch_.Carried(), sums + second);
        }
      }
    }
  }

 private:
  // A head's column of a `[num_dst, heads]` tensor, at each message.
  HWY_INLINE const PerMessage<A>& AtDst(const void* tensor, int64_t node, int64_t head,
                                        HeadColumns<A>& columns, PerMessage<A>& filled) {
    if (pass_.messages.at_src) {
      if (head == 0) batch_.PrefetchAhead(tensor, 0, 1);
      return columns.Read(batch_, tensor, batch_.far, a_.heads, head);
    }
    std::fill_n(filled.values, kMessagesInABatch,
                static_cast<const A*>(tensor)[node * a_.heads + head]);
    return filled;
  }

  // Fills in the weights, and the gradients of the scores.
  HWY_INLINE void Differentiate(int64_t node, int64_t head) {
    const Tag<A> d;
    PerMessage<A> dots, filled[2];
    const PerMessage<A>& log_sums = AtDst(pass_.args.log_sums, node, head, log_sums_, filled[0]);
    const PerMessage<A>& totals = AtDst(pass_.totals, node, head, totals_, filled[1]);
    const PerMessage<A>* keep = batch_.Keep(head);
    const void* given = pass_.args.shares_grad;
    const PerMessage<A>* direct =
        given ? &direct_.Read(batch_, given, batch_.number, a_.heads, head) : nullptr;
    batch_.Score(head);
    const auto near = batch_.Near(pass_.messages.at_src ? a_.in.value : pass_.args.grad, a_.width);
    batch_.Dots(head, a_.width, near, batch_.Carried(), batch_.EdgeValues(), a_.in.edge_value,
                dots);
    for (int k = 0, size = batch_.padded; k < size; k += kLanes<A>) {
      const Vec<A> shares = Exp<A>(batch_.scores.Load(k) - FiniteShifts(log_sums.Load(k))),
                   kept = keep ? keep->Load(k) : hn::Set(d, 1);
      Vec<A> shares_grad = kept * dots.Load(k);
      if (direct) shares_grad += direct->Load(k);
      weights_.Store(k, shares * kept);
      scores_grad_.Store(k, shares * (shares_grad - totals.Load(k)));
    }
    if (pass_.scores_grad) batch_.Scatter(scores_grad_, head, pass_.scores_grad);
    if (pass_.weights) batch_.Scatter(weights_, head, pass_.weights);
  }

  HWY_INLINE void AddToScored(int64_t head, A* of_own, A* of_attention) {
    const Tag<A> d;
    const bool at_src = pass_.messages.at_src;
    const auto add = [&](auto row, A* sums) HWY_ATTR {
      AddWeighted(batch_, head * a_.depth, a_.depth, scores_grad_, row, sums);
    };
    if (HasScalarKeys(a_)) {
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
  MessageBatch<A> batch_;
  HeadColumns<A> log_sums_, totals_, direct_;
  PerMessage<A> weights_, scores_grad_;
};

}  // namespace

void AttendBack(Device& device, const AttentionPass& pass) {
  const Attention& a = pass.args.attention;
  if (FitsHeadGroups(a) && !pass.args.shares_grad) {
    if (!HasScalarKeys(a)) {
      return AttendBackWith<float>(device, pass,
                                   [&](int) HWY_ATTR { return HeadGroupBackFold(pass); });
    }
    const auto buffers = device.AllocatePerWorker<float>(ScalarKeysBackFold::BufferSize(a));
    return AttendBackWith<float>(device, pass, [&](int worker) HWY_ATTR {
      return ScalarKeysBackFold(pass, buffers[worker]);
    });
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
