// The softmax's exponential, in place, a vector at a time. Threads share ranges of the values. The
// engine's reductions find each node's maximum and sum.
#include "cc/engine/edge_softmax.h"
#include "cc/cpu/device.h"
#include "cc/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/edge_softmax.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/simd/exp-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

void ExponentiateNonPositive(Device& device, Matrix values) {
  Visit<float, double>(values.dtype, [&](auto element) {
    using A = decltype(element);
    A* data = values.Row<A>(0);
    device.ForEachRange(values.size(), 1, [=](int, int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t i = begin; i < end; i += kLanes<A>) {
        StoreNarrow(Exp<A>(LoadWide(data + i, end - i)), data + i, end - i);
      }
    });
  });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void ExponentiateNonPositive(Device& device, Matrix values) {
  TSO_DISPATCH(ExponentiateNonPositive)(device, values);
}

const Implement<EdgeSoftmaxArgs> kEdgeSoftmax(engine::Run);
const Implement<EdgeSoftmaxGradArgs> kEdgeSoftmaxGrad(engine::Run);

}  // namespace tso::cpu
#endif
