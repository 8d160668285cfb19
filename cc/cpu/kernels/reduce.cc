// Reduces gathered rows by sum, mean, max or min, which serves message passing and most gradients.
// Threads share the runs, and a long run is cut into fixed chunks, as reduce-inl.h describes.
#include "cc/cpu/device.h"
#include "cc/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/reduce.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/kernels/reduce-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {
namespace {

template <class T>
struct ReadWeighted : ReadRow<T> {
  const Accum<T>* weights;

  template <class Count>
  HWY_INLINE Vec<T> operator()(int64_t, int64_t entry, int64_t offset, int64_t col,
                               Count count) const {
    return hn::Mul(hn::Set(Tag<T>(), weights[entry]), LoadWide(this->table + offset + col, count));
  }
};

}  // namespace

void Reduce(Device& device, const Gather& gather, Reduction reduction, Matrix out) {
  const bool mean = reduction == Reduction::kMean;
  Visit<Float16, BFloat16, float, double, int32_t, int64_t>(out.dtype, [&](auto element) {
    using T = decltype(element);
    const ReadRow<T> read{gather.table.Row<T>(0)};
    if constexpr (!std::is_integral_v<T>) {
      if (const auto* weights = static_cast<const Accum<T>*>(gather.weights)) {
        return ReduceAndStore<T, SumReducer>(device, gather, ReadWeighted<T>{read, weights}, mean,
                                             out);
      }
    }
    VisitReducer(reduction, [&](auto reducer) {
      ReduceAndStore<T, decltype(reducer)>(device, gather, read, mean, out);
    });
  });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void Device::Reduce(const Gather& gather, Reduction reduction, Matrix out) {
  TSO_DISPATCH(Reduce)(*this, gather, reduction, out);
}

}  // namespace tso::cpu
#endif
