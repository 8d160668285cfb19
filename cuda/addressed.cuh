// The finish of a sum whose result has an address of its own.
#pragma once

#include "cuda/reduce.cuh"

namespace tso::cuda {

struct StoreAddressed {
  const uint32_t* widths;
  AddressedSums out;

  template <class A, int kSize>
  __device__ void operator()(int64_t run, int64_t col, const Pack<A, kSize>& sum) const {
    if (col >= widths[run]) return;
    const A divisor = out.divisors ? static_cast<const A*>(out.divisors)[run] : 1;
    void* row = out.rows[run];
    if constexpr (std::is_same_v<A, float>) {
      if (out.dtype == DType::kFloat16) {
        return StoreQuotient(sum, divisor, static_cast<Float16*>(row) + col);
      }
      if (out.dtype == DType::kBFloat16) {
        return StoreQuotient(sum, divisor, static_cast<BFloat16*>(row) + col);
      }
    }
    StoreQuotient(sum, divisor, static_cast<A*>(row) + col);
  }
};

}  // namespace tso::cuda
