// Element types: their run-time tags, and the wider types that sums are kept in.
#pragma once

#include <type_traits>

#include "cc/core/errors.h"
#include "cc/core/rounding.h"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

namespace tso {

enum class DType { kFloat16, kBFloat16, kFloat32, kFloat64, kInt8, kUInt8, kInt16, kInt32, kInt64 };

template <class T>
constexpr DType DTypeOf() {
  if (std::is_same_v<T, Float16>) return DType::kFloat16;
  if (std::is_same_v<T, BFloat16>) return DType::kBFloat16;
  if (std::is_same_v<T, float>) return DType::kFloat32;
  if (std::is_same_v<T, double>) return DType::kFloat64;
  if (std::is_same_v<T, int8_t>) return DType::kInt8;
  if (std::is_same_v<T, uint8_t>) return DType::kUInt8;
  if (std::is_same_v<T, int16_t>) return DType::kInt16;
  return std::is_same_v<T, int32_t> ? DType::kInt32 : DType::kInt64;
}

// Calls `visit` with a value of whichever of Types `dtype` stands for.
template <class... Types, class Visitor>
void Visit(DType dtype, Visitor visit) {
  const bool found = ((dtype == DTypeOf<Types>() && (visit(Types{}), true)) || ...);
  Check(found, "the op has no kernel for this element type");
}

template <class Visitor>
void VisitFloat(DType dtype, Visitor visit) {
  Visit<Float16, BFloat16, float, double>(dtype, visit);
}

inline int64_t FloatBytes(DType dtype) {
  return dtype == DType::kFloat64 ? 8 : dtype == DType::kFloat32 ? 4 : 2;
}

template <class T>
using Accum =
    std::conditional_t<kIsHalf<T>, float, std::conditional_t<std::is_integral_v<T>, int64_t, T>>;

template <class T>
TSO_HOST_DEVICE Accum<T> Widen(T x) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return BitCast<float>(uint32_t{x.bits} << 16);
  } else if constexpr (std::is_same_v<T, Float16>) {
#ifdef __CUDA_ARCH__
    return __half2float(__ushort_as_half(x.bits));
#else
    const uint32_t magnitude = x.bits & 0x7FFF;
    const uint32_t rebias = magnitude >= Format<Float16>::kInfinity ? 224 : 112;
    const float value = magnitude < 0x400 ? magnitude * 0x1p-24f
                                          : BitCast<float>((magnitude << 13) + (rebias << 23));
    return x.bits == magnitude ? value : -value;
#endif
  } else {
    return x;
  }
}

template <class T>
TSO_HOST_DEVICE T Narrow(Accum<T> x) {
  if constexpr (kIsHalf<T>) {
    return Round<T, /*kOverflow=*/true>(x, ToNearestEven{});
  } else {
    return static_cast<T>(x);
  }
}

}  // namespace tso
