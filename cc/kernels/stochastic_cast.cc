// The OpKernels of the two casts. They check shapes and allocate outputs, and leave the work and
// its threads to the device's back end.
#include "cc/core/stochastic_cast.h"
#include "cc/kernels/kernel.h"

namespace tso::kernels {
namespace {

template <bool kStochastic>
class Cast : public Kernel {
  using Kernel::Kernel;

  void Run(Call& call) const override {
    const Tensor& x = call.Input("x");
    const auto is_half = [](auto type) {
      return type == tensorflow::DT_HALF || type == tensorflow::DT_BFLOAT16;
    };
    Check(!is_half(x.dtype()) || !is_half(output_type(0)),
          "`x` must be float32 or float64 to be cast to a float type");
    const Philox random = kStochastic ? call.PhiloxInputs() : Philox{};
    const int64_t size = x.NumElements();
    call.backend().Run(CastArgs{Reshaped(x, 1, size), Reshaped(call.Output(0, x.shape()), 1, size),
                                kStochastic, random});
  }
};

const Registration kStochasticCastKernels[] = {
    {"Tso>StochasticCast", Make<Cast<true>>, {"key", "counter"}},
    {"Tso>NearestCast", Make<Cast<false>>},
};

}  // namespace
}  // namespace tso::kernels
