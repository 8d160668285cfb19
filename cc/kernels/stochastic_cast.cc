#include "cc/kernels/kernel.h"

namespace tso::kernels {
namespace {

Philox ReadPhilox(const Call& call) {
  const Tensor& key = CheckShape("key", call.Input("key"), {1});
  const Tensor& counter = call.Input("counter", 1);
  const int64_t length = counter.NumElements();
  Check(length == 1 || length == 2, "`counter` must have shape [1] or [2], but has shape ",
        counter.shape());
  const auto* words = static_cast<const uint64_t*>(counter.data());
  return {*static_cast<const uint64_t*>(key.data()), words[0], length == 2 ? words[1] : 0};
}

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
    const Philox random = kStochastic ? ReadPhilox(call) : Philox{};
    const int64_t size = x.NumElements();
    call.backend().Run(CastArgs{Reshaped(x, 1, size), Reshaped(call.Output(0, x.shape()), 1, size),
                                kStochastic, random});
  }
};

const Registration kRegistrations[] = {
    {"Tso>StochasticCast", Make<Cast<true>>, {"key", "counter"}},
    {"Tso>NearestCast", Make<Cast<false>>},
};

}  // namespace
}  // namespace tso::kernels
