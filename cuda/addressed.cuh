// The finish of a sum whose result has an address of its own.
#pragma once

#include "cuda/reduce.cuh"

namespace tso::cuda {

struct StoreAddressed {
  const uint32_t* widths;
  AddressedSums out;
  Matrix matrix = {};  // In the Accum type. It takes the sums if `out` has no rows.

  template <class A, int kSize>
  __device__ void operator()(int64_t run, int64_t col, const Pack<A, kSize>& sum) const {
    if (col >= widths[run]) return;
    const A divisor = out.divisors ? static_cast<const A*>(out.divisors)[run] : 1;
    void* row = out.rows ? out.rows[run] : matrix.Row<A>(run);
    if constexpr (std::is_same_v<A, float>) {
      if (out.dtype == DType::kFloat16)
        return Store(sum, divisor, static_cast<Float16*>(row) + col);
      if (out.dtype == DType::kBFloat16)
        return Store(sum, divisor, static_cast<BFloat16*>(row) + col);
    }
    Store(sum, divisor, static_cast<A*>(row) + col);
  }

  // Beside a narrow feature a result may not be aligned, though its table's rows are.
  template <class T, int kSize>
  __device__ static void Store(const Pack<Accum<T>, kSize>& sum, Accum<T> divisor, T* to) {
    if (reinterpret_cast<uintptr_t>(to) % alignof(Pack<T, kSize>) == 0) {
      return StoreQuotient(sum, divisor, to);
    }
#pragma unroll
    for (int i = 0; i < kSize; ++i) StoreQuotient(Pack<Accum<T>, 1>{sum[i]}, divisor, to + i);
  }
};

void SumAddressed(Device& device, const AddressedRows& rows, const StoreAddressed& store);

}  // namespace tso::cuda
