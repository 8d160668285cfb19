// Plain versions of the CUB calls that our kernels make.
#pragma once

#include <cuda_runtime.h>

#include <numeric>
#include <utility>
#include <vector>

namespace cub {

template <class T>
struct DoubleBuffer {
  T* buffers[2];
  int selector = 0;

  DoubleBuffer(T* current, T* alternate) : buffers{current, alternate} {}
  T* Current() const { return buffers[selector]; }
};

// Like CUB, it only reports the size of its scratch when it is given none.
inline cudaError_t WithScratch(void* temporary, size_t& bytes, const std::function<void()>& work) {
  constexpr size_t kNeeded = 100;
  if (!temporary) {
    bytes = kNeeded;
    return cudaSuccess;
  }
  if (bytes < kNeeded) return cudaErrorInvalidValue;
  ++emulation::controls.launches;
  return emulation::OnDevice([&] {
    std::memset(temporary, 0xCB, bytes);
    work();
  });
}

struct DeviceRadixSort {
  static cudaError_t SortPairs(void* temporary, size_t& bytes, DoubleBuffer<uint32_t>& keys,
                               DoubleBuffer<uint32_t>& values, int size, int begin_bit, int end_bit,
                               cudaStream_t) {
    return WithScratch(temporary, bytes, [&] {
      const uint32_t *old_keys = keys.Current(), *old_values = values.Current();
      const auto digits = [&](int i) {
        return old_keys[i] % (uint64_t{1} << end_bit) >> begin_bit;
      };
      std::vector<int> order(size);
      std::iota(order.begin(), order.end(), 0);
      std::stable_sort(order.begin(), order.end(),
                       [&](int a, int b) { return digits(a) < digits(b); });
      keys.selector ^= 1;
      values.selector ^= 1;
      for (int i = 0; i < size; ++i) {
        keys.Current()[i] = old_keys[order[i]];
        values.Current()[i] = old_values[order[i]];
      }
    });
  }
};

struct DeviceSelect {
  template <class Input, class Predicate>
  static cudaError_t If(void* temporary, size_t& bytes, Input in, uint32_t* out, uint32_t* count,
                        int64_t size, Predicate chosen, cudaStream_t) {
    return WithScratch(temporary, bytes, [&] {
      *count = 0;
      for (int64_t i = 0; i < size; ++i) {
        if (chosen(in[i])) out[(*count)++] = in[i];
      }
    });
  }
};

struct DeviceScan {
  static cudaError_t ExclusiveSum(void* temporary, size_t& bytes, const uint32_t* in, uint32_t* out,
                                  int64_t size, cudaStream_t) {
    return WithScratch(temporary, bytes, [&] {
      for (uint32_t sum = 0; size-- > 0;) *out++ = std::exchange(sum, sum + *in++);
    });
  }
};

}  // namespace cub
