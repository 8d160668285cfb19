// The primitives of cc/cpu/device.h, which describes them, on a CUDA stream.
#pragma once

#include <cuda_runtime.h>

#include <functional>
#include <vector>

#include "cc/core/backend.h"
#include "cc/engine/steps.h"
#include "cuda/transfers.cuh"

namespace tso::cuda {

inline constexpr int kBlockThreads = 256;
inline constexpr int kWarpThreads = 32;

__device__ inline int64_t ThreadNumber() {
  return int64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
}

// A fault is a check's number above a position, so the least is the one that the CPU would have met
// first.
struct Report {
  static constexpr int kPositionBits = 40;
  static constexpr unsigned long long kNoFault = ~0ull;

  unsigned long long fault;
};

template <class Predicate>
struct ReportFault {
  Predicate holds;
  unsigned long long check;
  Report* report;

  __device__ void operator()(int64_t i) const {
    if (!holds(i)) atomicMin(&report->fault, check << Report::kPositionBits | i);
  }
};

struct HasFault {
  const Report* report;

  TSO_HOST_DEVICE bool operator()() const { return report && report->fault != Report::kNoFault; }
};

template <class Visitor>
__global__ void ForEachKernel(HasFault stopped, int64_t size, Visitor visit) {
  if (stopped()) return;
  for (int64_t i = ThreadNumber(); i < size; i += int64_t{gridDim.x} * kBlockThreads) visit(i);
}

template <class Visitor>
struct ByCell {
  int64_t cols;
  Visitor visit;

  __device__ void operator()(int64_t i) const { visit(i / cols, i % cols); }
};

template <class Part, class Visitor>
struct ByPart {
  const Part* parts;
  Runs runs;
  Visitor visit;

  __device__ void operator()(int64_t entry) const {
    const int64_t run = runs.Find(entry);
    visit(parts[run], entry - runs.starts[run], entry);
  }
};

template <class Fill, class Predicate>
struct AfterFilling {
  Fill fill;
  Predicate holds;

  __device__ bool operator()(int64_t i) const {
    fill(i);
    return holds(i);
  }
};

class Device final : public Backend {
 public:
  static constexpr DeviceKind kKind = DeviceKind::kGpu;

  Device(ScratchAllocator& scratch, cudaStream_t stream)
      : Backend(kKind), scratch_(scratch), stream_(stream), uploads_(scratch, stream) {}

  ScratchAllocator& scratch() { return scratch_; }

  template <class Visitor>
  void ForEach(int64_t size, Visitor visit) {
    constexpr int64_t kMaxBlocks = 1 << 20;
    Launch(ForEachKernel<Visitor>, Min(CeilDiv(size, kBlockThreads), kMaxBlocks), 1, stopped_, size,
           visit);
  }

  template <class Visitor>
  void ForEachCell(int64_t rows, int64_t cols, Visitor visit) {
    ForEach(rows * cols, ByCell<Visitor>{cols, visit});
  }

  template <class Part, class Visitor>
  void ForEachInParts(const Part* parts, const Runs& runs, Visitor visit) {
    ForEach(runs.max_entries, ByPart<Part, Visitor>{parts, runs, visit});
  }

  template <class Predicate, class Describe>
  void Require(int64_t size, Predicate holds, Describe describe) {
    if (size == 0) return;
    ForEach(size, ReportFault<Predicate>{holds, unconfirmed_.size(), report()});
    unconfirmed_.emplace_back(describe);
  }

  template <class Part, class Visitor, class Predicate, class Describe>
  void FillAndRequire(const Part* parts, const Runs& runs, Visitor fill, Predicate holds,
                      Describe describe) {
    using Both = AfterFilling<ByPart<Part, Visitor>, Predicate>;
    Require(runs.max_entries, Both{{parts, runs, fill}, holds}, describe);
  }

  HasFault Failed() const { return {report_}; }

  void StopIfFailed() { stopped_ = Failed(); }

  void ConfirmWhile(const std::function<void()>& work);

  int64_t AtMost(const uint32_t*, int64_t bound) const { return bound; }

  int64_t Confirm(const uint32_t* count = nullptr);
  std::vector<uint32_t> ConfirmCounts(const uint32_t* counts, int64_t size);

  template <class T>
  const T* Upload(const std::vector<T>& values) {
    return static_cast<const T*>(uploads_.Add(values.data(), values.size() * sizeof(T)));
  }

  template <class T>
  T Fetch(const T* value) {
    T copy;
    Download({{value, &copy, sizeof(T)}}, stream()).Wait();
    return copy;
  }

  void Copy(const void* from, void* to, int64_t bytes) override;

  template <class T>
  void Clear(T* values, int64_t size) {
    if (size > 0) ThrowIfFailed(cudaMemsetAsync(values, 0, size * sizeof(T), stream()));
  }

  Groups Group(Indices keys, int64_t num_keys, Indices values);
  Sorted Sort(Indices keys, uint32_t num_keys);
  const uint32_t* Count(Indices keys, int64_t num_keys);
  const uint32_t* RunOfEachEntry(const Runs& runs);
  RunOfEntry RunFinder(const Runs& runs) const { return {runs, nullptr}; }

  template <class Predicate>
  Selection Select(int64_t size, Predicate chosen) {
    uint32_t* flags = engine::Tabulate<uint32_t>(
        *this, size + 1, [=] TSO_ON_DEVICE(int64_t i) { return i < size && chosen(i); });
    return SelectFlagged(flags, size);
  }

  void Reduce(const Gather& gather, Reduction reduction, Matrix out);
  void Reduce(const AddressedRows& rows, const AddressedSums& sums);

  // What follows is for the GPU's own kernels.

  // With all uploads queued on it.
  cudaStream_t stream() {
    uploads_.Send();
    return stream_;
  }

  // A kernel that may follow StopIfFailed asks this first.
  HasFault stopped() const { return stopped_; }

  // Launches blocks of kBlockThreads. The kernel must stride over what passes the limit of y.
  template <class... Params, class... Args>
  void Launch(void (*kernel)(Params...), int64_t blocks_x, int64_t blocks_y, const Args&... args) {
    if (blocks_x == 0 || blocks_y == 0) return;
    CheckLimit("the number of thread blocks", blocks_x);
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(blocks_x, Min<int64_t>(blocks_y, 65535));
    config.blockDim = dim3(kBlockThreads);
    config.stream = stream();
    ThrowIfFailed(cudaLaunchKernelEx(&config, kernel, args...));
  }

  template <class T>
  T* AllocateZeros(int64_t size) {
    T* zeros = scratch_.Allocate<T>(size);
    Clear(zeros, size);
    return zeros;
  }

  // `flags` has one more element than `size`, and is overwritten.
  Selection SelectFlagged(uint32_t* flags, int64_t size);

 private:
  Report* report();
  void ThrowFault(const Report& report);
  Sorted SortPairs(Indices keys, Indices values, uint32_t max_key);

  ScratchAllocator& scratch_;
  cudaStream_t stream_;
  Uploads uploads_;
  Report* report_ = nullptr;
  HasFault stopped_{};
  std::vector<std::function<std::string(int64_t)>> unconfirmed_;
};

// The engine's RunEdges, as one call of CUB.
Selection RunEdges(Device& device, Sorted sorted, int64_t size, uint32_t num_keys);

template <class Args>
using Implement = Implementation<Device, Args>;

}  // namespace tso::cuda
