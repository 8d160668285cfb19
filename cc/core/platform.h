// The little that code shared by the host and a GPU cannot take from the standard library.
#pragma once

#include <cstdint>
#include <cstring>

// Lambdas take TSO_ON_DEVICE, never TSO_HOST_DEVICE. nvcc copies a host-device lambda through
// function pointers that are private to a file, which crashes when two files share its template.
#ifdef __CUDACC__
#define TSO_HOST_DEVICE __host__ __device__
#define TSO_ON_DEVICE __device__
#else
#define TSO_HOST_DEVICE
#define TSO_ON_DEVICE
#endif

namespace tso {

template <class To, class From>
TSO_HOST_DEVICE To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <class T>
TSO_HOST_DEVICE constexpr T Min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
TSO_HOST_DEVICE constexpr T Max(T a, T b) {
  return a < b ? b : a;
}

TSO_HOST_DEVICE constexpr int64_t CeilDiv(int64_t a, int64_t b) { return a / b + (a % b != 0); }

TSO_HOST_DEVICE constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

}  // namespace tso
