// Pinning memory is slow, so each thread keeps what it has pinned.
#include "cuda/transfers.cuh"

#include <cstring>
#include <deque>

#include "cc/core/views.h"

namespace tso::cuda {
namespace {

constexpr size_t kBlockBytes = 1 << 15, kAlignment = 64;

const char* CureFor(cudaError_t status) {
  switch (status) {
    case cudaErrorInsufficientDriver:
      return "Update the driver, or install tf_sparse_ops again with NVCC naming an nvcc 12.";
    case cudaErrorNoKernelImageForDevice:
      return "Install tf_sparse_ops again with this GPU's compute capability in TSO_CUDA_ARCHS, "
             "such as 70 for a V100.";
    case cudaErrorUnsupportedPtxVersion:
      return "Update the driver, or install tf_sparse_ops again with this GPU's compute capability "
             "in TSO_CUDA_ARCHS.";
    default:
      return nullptr;
  }
}

Event RecordedOn(cudaStream_t stream) {
  cudaEvent_t created;
  ThrowIfFailed(cudaEventCreateWithFlags(&created, cudaEventDisableTiming));
  const Event event(created, cudaEventDestroy);
  ThrowIfFailed(cudaEventRecord(created, stream));
  return event;
}

bool HasPassed(const Event& event) {
  const cudaError_t status = cudaEventQuery(event.get());
  if (status != cudaErrorNotReady) return ThrowIfFailed(status), true;
  cudaGetLastError();  // Or CUB would take it for a failure of its own.
  return false;
}

struct PinnedBlock {
  std::shared_ptr<void> memory;
  size_t capacity = 0;

  char* Reserve(size_t bytes) {
    if (bytes > capacity) {
      const size_t wanted = RoundUp(bytes, kBlockBytes);
      void* block;
      ThrowIfFailed(cudaHostAlloc(&block, wanted, cudaHostAllocPortable));
      memory.reset(block, cudaFreeHost);
      capacity = wanted;
    }
    return static_cast<char*>(memory.get());
  }
};

}  // namespace

void ThrowIfFailed(cudaError_t status) {
  if (status == cudaSuccess) return;
  const std::string problem = Message("CUDA: ", cudaGetErrorString(status));
  const char* cure = CureFor(status);
  throw std::runtime_error(
      cure ? Message(problem, ". ", cure, " TSO_PORTABLE=1 does without our kernels.") : problem);
}

void* Uploads::Add(const void* from, size_t bytes) {
  const size_t padded = RoundUp(bytes, kAlignment);
  if (unsent_.size() + padded > room_) {
    Send();
    const size_t size = Max(padded, kBlockBytes);
    destination_ = static_cast<char*>(blocks_.emplace_back(scratch_.AllocateShared(size)).get());
    room_ = size;
  }
  const size_t offset = unsent_.size();
  unsent_.resize(offset + padded);
  if (bytes > 0) std::memcpy(unsent_.data() + offset, from, bytes);
  return destination_ + offset;
}

void Uploads::Send() {
  if (unsent_.empty()) return;
  // The op may return before the copy starts, so a block is not used again until its event passes.
  thread_local std::deque<std::pair<PinnedBlock, Event>> in_use;
  PinnedBlock block;
  if (!in_use.empty() && HasPassed(in_use.front().second)) {
    block = in_use.front().first;
    in_use.pop_front();
  }
  const size_t bytes = unsent_.size();
  const void* pinned = std::memcpy(block.Reserve(bytes), unsent_.data(), bytes);
  ThrowIfFailed(cudaMemcpyAsync(destination_, pinned, bytes, cudaMemcpyHostToDevice, stream_));
  in_use.emplace_back(block, RecordedOn(stream_));
  destination_ += bytes;
  room_ -= bytes;
  unsent_.clear();
}

Download::Download(std::vector<Part> parts, cudaStream_t stream) : parts_(std::move(parts)) {
  if (parts_.empty()) return;
  thread_local PinnedBlock block;
  size_t total = 0;
  for (const Part& part : parts_) total += part.bytes;
  char* next = pinned_ = block.Reserve(total);
  for (const Part& part : parts_) {
    ThrowIfFailed(cudaMemcpyAsync(next, part.from, part.bytes, cudaMemcpyDeviceToHost, stream));
    next += part.bytes;
  }
  done_ = RecordedOn(stream);
}

void Download::Wait() const {
  if (parts_.empty()) return;
  ThrowIfFailed(cudaEventSynchronize(done_.get()));
  const char* next = pinned_;
  for (const Part& part : parts_) {
    std::memcpy(part.to, next, part.bytes);
    next += part.bytes;
  }
}

}  // namespace tso::cuda
