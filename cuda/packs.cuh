// A pack is the elements that one thread moves at once: 16 bytes where rows allow it, else one.
#pragma once

#include <cuda_runtime.h>

#include <initializer_list>

#include "cc/core/dtype.h"

namespace tso::cuda {

template <class T, int kSize>
struct alignas(Min<size_t>(sizeof(T) * kSize, 16)) Pack {
  T lanes[kSize];

  __device__ T& operator[](int i) { return lanes[i]; }
  __device__ const T& operator[](int i) const { return lanes[i]; }

  __device__ static Pack Filled(T value) {
    Pack pack;
    for (T& lane : pack.lanes) lane = value;
    return pack;
  }
};

template <int kSize, class T>
__device__ Pack<T, kSize> LoadPack(const T* from) {
  return *reinterpret_cast<const Pack<T, kSize>*>(from);
}

template <int kSize, class T>
__device__ Pack<Accum<T>, kSize> Widened(const Pack<T, kSize>& stored) {
  Pack<Accum<T>, kSize> wide;
  for (int i = 0; i < kSize; ++i) wide[i] = Widen(stored[i]);
  return wide;
}

template <int kSize, class T>
__device__ Pack<Accum<T>, kSize> LoadWide(const T* from) {
  return Widened(LoadPack<kSize>(from));
}

template <int kSize, class T>
__device__ void StoreNarrow(const Pack<Accum<T>, kSize>& wide, T* to) {
  Pack<T, kSize> stored;
  for (int i = 0; i < kSize; ++i) stored[i] = Narrow<T>(wide[i]);
  *reinterpret_cast<Pack<T, kSize>*>(to) = stored;
}

// Stores `wide / divisor`, or zeros if the divisor is zero.
template <int kSize, class T>
__device__ void StoreQuotient(Pack<Accum<T>, kSize> wide, Accum<T> divisor, T* to) {
  if (divisor != 1) {
    for (int i = 0; i < kSize; ++i) wide[i] = divisor == 0 ? 0 : wide[i] / divisor;
  }
  StoreNarrow(wide, to);
}

__host__ __device__ inline bool IsAligned(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % 16 == 0;
}

// Calls `visit(size)` with the size of pack, as a type, that suits all these widths and pointers.
template <class T, class Visitor>
void VisitPackSize(std::initializer_list<int64_t> widths,
                   std::initializer_list<const void*> pointers, Visitor visit) {
  constexpr int kFull = 16 / sizeof(T);
  bool fits = true;
  for (int64_t width : widths) fits &= width % kFull == 0;
  for (const void* pointer : pointers) fits &= IsAligned(pointer);
  fits ? visit(std::integral_constant<int, kFull>{}) : visit(std::integral_constant<int, 1>{});
}

}  // namespace tso::cuda
