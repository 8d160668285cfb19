// Copies, and the report of a call's checks.
#include "cuda/backend.h"
#include "cuda/device.cuh"

namespace tso::cuda {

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

void Device::ReadBack(const void* from, void* to, int64_t bytes) {
  ThrowIfFailed(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream_));
  ThrowIfFailed(cudaStreamSynchronize(stream_));
}

Report* Device::report() {
  if (!report_) {
    report_ = scratch_.Allocate<Report>(1);
    ThrowIfFailed(cudaMemsetAsync(report_, 0xFF, sizeof(Report), stream_));
  }
  return report_;
}

int64_t Device::Confirm(const uint32_t* count) {
  if (unconfirmed_.empty()) return count ? Fetch(count) : 0;
  if (count) Copy(count, &report_->count, sizeof(*count));
  const Report report = Fetch(report_);
  if (report.fault != Report::kNoFault) {
    const auto& describe = unconfirmed_[report.fault >> Report::kPositionBits];
    throw InvalidArgument(describe(report.fault % (1ull << Report::kPositionBits)));
  }
  unconfirmed_.clear();
  return count ? report.count : 0;
}

std::vector<uint32_t> Device::ConfirmCounts(const uint32_t* counts, int64_t size) {
  std::vector<uint32_t> copy(size);
  ThrowIfFailed(cudaMemcpyAsync(copy.data(), counts, size * sizeof(*counts), cudaMemcpyDeviceToHost,
                                stream_));
  Confirm(counts);
  return copy;
}

}  // namespace tso::cuda
