// As much of CUDA as our kernels use, on the host, so that tests can run them with no GPU.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <tuple>

#define __global__
#define __device__
#define __host__
#define __launch_bounds__(...)
#define __shared__ static  // Blocks run one after another.

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

extern dim3 threadIdx, blockIdx, gridDim;

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorMemoryAllocation,
  cudaErrorNotReady,
  cudaErrorInsufficientDriver,
  cudaErrorNoKernelImageForDevice,
  cudaErrorUnsupportedPtxVersion
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
using cudaEvent_t = struct EmulatedEvent*;
using cudaStream_t = struct EmulatedStream*;

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

namespace emulation {

// What a rig may set and read.
struct Controls {
  // Each thread runs as far as it can before the next starts, so a missing barrier gives a wrong
  // result in one order or the other.
  bool reverse_order = false;
  int waits = 0;     // Calls that may hold the host until the stream has drained.
  int launches = 0;  // A call of CUB counts as one.
  int launches_before_wait = 0;
  int copies = 0;  // And fills.
  int64_t threads = 0;
  cudaError_t launch_status = cudaSuccess;
};
extern Controls controls;

// Runs `work` while device memory is reachable.
cudaError_t OnDevice(const std::function<void()>& work);

cudaError_t RunGrid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

// Every thread in `mask` gives a value, and gets that of `source_lane`.
uint64_t Exchange(unsigned mask, uint64_t value, unsigned source_lane);

}  // namespace emulation

void __syncthreads();

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = emulation::Exchange(mask, bits, (threadIdx.x ^ lane_mask) % 32);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

// Integers only: a floating-point atomic would not be deterministic, and does not compile here.
inline void atomicAdd(uint32_t* to, uint32_t value) { *to += value; }
inline void atomicMin(unsigned long long* to, unsigned long long value) {
  *to = std::min(*to, value);
}

template <class... Params, class... Args>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Params...),
                               Args&&... args) {
  static_assert((std::is_trivially_copyable_v<Params> && ...), "parameters are copied as bytes");
  const std::tuple<Params...> params(args...);
  return emulation::RunGrid(*config, [&] { std::apply(kernel, params); });
}

inline constexpr unsigned cudaHostAllocPortable = 1, cudaEventDisableTiming = 2;

// These are in shim/memory.cc.
cudaError_t cudaMalloc(void** memory, size_t bytes);
cudaError_t cudaFree(void* memory);
cudaError_t cudaMemGetInfo(size_t* free, size_t* total);
cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind);
cudaError_t cudaMemset(void* to, int value, size_t bytes);
cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned flags);
cudaError_t cudaFreeHost(void* memory);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t);
cudaError_t cudaEventQuery(cudaEvent_t event);
cudaError_t cudaEventSynchronize(cudaEvent_t event);

inline cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t) {
  ++emulation::controls.copies;
  return emulation::OnDevice([&] { std::memset(to, value, bytes); });
}

// Only the rig calls this, so it is not counted.
inline cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }

inline cudaError_t cudaDriverGetVersion(int*) { return cudaSuccess; }
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "invalid argument"; }
