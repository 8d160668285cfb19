// The softmax's exponential, in place, with a thread for each value. The engine's reductions find
// each node's maximum and sum.
#include "cc/engine/edge_softmax.h"
#include "cuda/device.cuh"

namespace tso::cuda {
namespace {

template <class A>
struct Exponentiate {
  A* values;

  __device__ void operator()(int64_t i) const { values[i] = std::exp(values[i]); }
};

}  // namespace

void ExponentiateNonPositive(Device& device, Matrix values) {
  Visit<float, double>(values.dtype, [&](auto element) {
    using A = decltype(element);
    device.ForEach(values.size(), Exponentiate<A>{values.Row<A>(0)});
  });
}

const Implement<EdgeSoftmaxArgs> kEdgeSoftmax(engine::Run);
const Implement<EdgeSoftmaxGradArgs> kEdgeSoftmaxGrad(engine::Run);

}  // namespace tso::cuda
