// Copies, and the report of a call's checks.
#include "cuda/backend.h"
#include "cuda/device.cuh"

namespace tso::cuda {
namespace {

// A copy to pageable memory is a wait of its own, so results land here first. Pinning is slow, and
// so each thread keeps its buffer.
char* PinnedBuffer(size_t bytes) {
  thread_local std::shared_ptr<void> buffer;
  thread_local size_t capacity = 0;
  if (bytes > capacity) {
    const size_t wanted = RoundUp(bytes, 1 << 16);
    void* memory;
    ThrowIfFailed(cudaHostAlloc(&memory, wanted, cudaHostAllocPortable));
    buffer.reset(memory, cudaFreeHost);
    capacity = wanted;
  }
  return static_cast<char*>(buffer.get());
}

struct Parcel {
  static constexpr int64_t kBytes = 4000;  // A kernel's parameters may take 4 KB.

  char bytes[kBytes];
};

__global__ void UnpackKernel(const Parcel parcel, int size, char* to) {
  for (int i = threadIdx.x; i < size; i += kBlockThreads) to[i] = parcel.bytes[i];
}

}  // namespace

std::unique_ptr<Backend> MakeBackend(ScratchAllocator& scratch, void* stream) {
  return std::make_unique<Device>(scratch, static_cast<cudaStream_t>(stream));
}

void ThrowIfFailed(cudaError_t status) {
  if (status != cudaSuccess)
    throw std::runtime_error(Message("CUDA: ", cudaGetErrorString(status)));
}

void Device::Copy(const void* from, void* to, int64_t bytes) {
  ThrowIfFailed(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream_));
}

// The driver may drain the stream before a copy from pageable memory, and pinned memory would have
// to outlive the call. A kernel's parameters are copied at once.
void Device::Send(const void* from, void* to, int64_t bytes) {
  for (int64_t first = 0; first < bytes; first += Parcel::kBytes) {
    const int size = Min(Parcel::kBytes, bytes - first);
    Parcel parcel{};
    std::memcpy(parcel.bytes, static_cast<const char*>(from) + first, size);
    Launch(UnpackKernel, 1, 1, parcel, size, static_cast<char*>(to) + first);
  }
}

void Device::ReadBack(const std::vector<Transfer>& transfers) {
  if (transfers.empty()) return;
  size_t total = 0;
  for (const Transfer& each : transfers) total += each.bytes;
  char* const pinned = PinnedBuffer(total);
  char* next = pinned;
  for (const Transfer& each : transfers) {
    ThrowIfFailed(cudaMemcpyAsync(next, each.from, each.bytes, cudaMemcpyDeviceToHost, stream_));
    next += each.bytes;
  }
  ThrowIfFailed(cudaStreamSynchronize(stream_));
  next = pinned;
  for (const Transfer& each : transfers) {
    std::memcpy(each.to, next, each.bytes);
    next += each.bytes;
  }
}

Report* Device::report() {
  if (!report_) {
    report_ = scratch_.Allocate<Report>(1);
    ThrowIfFailed(cudaMemsetAsync(report_, 0xFF, sizeof(Report), stream_));
  }
  return report_;
}

int64_t Device::Confirm(const uint32_t* count) {
  const std::vector<uint32_t> counts = ConfirmCounts(count, count != nullptr);
  return count ? counts[0] : 0;
}

std::vector<uint32_t> Device::ConfirmCounts(const uint32_t* counts, int64_t size) {
  std::vector<uint32_t> copy(size);
  Report report{Report::kNoFault};
  std::vector<Transfer> transfers;
  if (!unconfirmed_.empty()) transfers.push_back({report_, &report, sizeof(report)});
  if (size > 0) transfers.push_back({counts, copy.data(), size * sizeof(*counts)});
  ReadBack(transfers);
  if (report.fault != Report::kNoFault) {
    const auto& describe = unconfirmed_[report.fault >> Report::kPositionBits];
    throw InvalidArgument(describe(report.fault % (1ull << Report::kPositionBits)));
  }
  unconfirmed_.clear();
  return copy;
}

}  // namespace tso::cuda
