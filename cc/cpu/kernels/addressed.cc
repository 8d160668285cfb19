// Sums from the rows of many matrices into the rows of many others.
#include "cc/cpu/device.h"
#include "cc/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/addressed.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/kernels/addressed-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

void Reduce(Device& device, const AddressedRows& rows, const AddressedSums& out) {
  VisitFloat(rows.dtype, [&](auto element) {
    using A = Accum<decltype(element)>;
    SumAddressed<decltype(element)>(device, rows, [=](int64_t run, A* sums) HWY_ATTR {
      const A divisor = out.divisors ? static_cast<const A*>(out.divisors)[run] : 1;
      const auto store = [&](auto stored) HWY_ATTR {
        StoreQuotient(sums, divisor, static_cast<decltype(stored)*>(out.rows[run]),
                      rows.widths[run]);
      };
      if constexpr (std::is_same_v<A, float>) {
        if (out.dtype == DType::kFloat16) return store(Float16{});
        if (out.dtype == DType::kBFloat16) return store(BFloat16{});
      }
      store(A{});
    });
  });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void Device::Reduce(const AddressedRows& rows, const AddressedSums& sums) {
  TSO_DISPATCH(Reduce)(*this, rows, sums);
}

}  // namespace tso::cpu
#endif
