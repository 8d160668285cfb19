// What a backward pass of attention sums for a node, and where those sums go.
#if defined(TSO_CPU_BACK_STATE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TSO_CPU_BACK_STATE_INL_H_
#undef TSO_CPU_BACK_STATE_INL_H_
#else
#define TSO_CPU_BACK_STATE_INL_H_
#endif

#include "cc/core/attention.h"
#include "cc/cpu/kernels/reduce-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

// For each head, the state has two sums in whole vectors. The first is the gradient of the node's
// query or key, without the factor `attention`. The second is that of `attention` at a
// destination, and of the value at a source.
template <class A>
struct BackState {
  int64_t second_start, second_size, stride, size;

  explicit BackState(const AttentionPass& pass) {
    const Attention& a = pass.args.attention;
    second_start = RoundUp(a.depth, kLanes<A>);
    second_size = pass.messages.at_src ? a.width : a.in.attention ? a.depth : 0;
    stride = second_start + RoundUp(second_size, kLanes<A>);
    size = a.heads * stride;
  }

  void Merge(const A* later, A* state) const { AddRow(later, state, size); }
};

template <class A, class MakeFold>
void AttendBackWith(Device& device, const AttentionPass& pass, MakeFold make_fold) {
  const Attention& a = pass.args.attention;
  const AttentionTensors<void*>& grads = pass.args.grads;
  A* firsts = static_cast<A*>(pass.messages.at_src ? grads.key : grads.query);
  A* seconds = static_cast<A*>(pass.messages.at_src ? grads.value : pass.attention_parts);
  const A* attention = static_cast<const A*>(a.in.attention);
  const BackState<A> layout(pass);
  const int64_t stride = layout.stride, start = layout.second_start, size = layout.second_size;
  ReduceRuns<A>(device, pass.messages.runs, a.heads * stride, make_fold,
                [&](int64_t node, A* state) HWY_ATTR {
                  for (int64_t h = 0, slice = node * a.heads; h < a.heads;
                       ++h, ++slice, state += stride) {
                    for (int64_t c = 0; c < a.depth; ++c) {
                      firsts[slice * a.depth + c] =
                          attention ? state[c] * attention[h * a.depth + c] : state[c];
                    }
                    if (size > 0) ConvertRow(state + start, seconds + slice * size, size);
                  }
                });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
