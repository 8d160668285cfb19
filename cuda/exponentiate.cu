#include "cuda/device.cuh"

namespace tso::cuda {
namespace {

template <class A>
struct Exponentiate {
  A* values;

  __device__ void operator()(int64_t i) const { values[i] = std::exp(values[i]); }
};

}  // namespace

void Device::ExponentiateNonPositive(Matrix values) {
  Visit<float, double>(values.dtype, [&](auto element) {
    using A = decltype(element);
    ForEach(values.size(), Exponentiate<A>{values.Row<A>(0)});
  });
}

}  // namespace tso::cuda
