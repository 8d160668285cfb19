// The report of a call's checks.
#include "cuda/backend.h"
#include "cuda/device.cuh"

namespace tso::cuda {

std::unique_ptr<Backend> MakeBackend(ScratchAllocator& scratch, void* stream) {
  return std::make_unique<Device>(scratch, static_cast<cudaStream_t>(stream));
}

int DriverVersion() {
  int version = 0;
  cudaDriverGetVersion(&version);
  return version;
}

void Device::Copy(const void* from, void* to, int64_t bytes) {
  ThrowIfFailed(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream()));
}

Report* Device::report() {
  const Report clean{Report::kNoFault};
  if (!report_) report_ = static_cast<Report*>(uploads_.Add(&clean, sizeof(clean)));
  return report_;
}

int64_t Device::Confirm(const uint32_t* count) {
  const std::vector<uint32_t> counts = ConfirmCounts(count, count != nullptr);
  return count ? counts[0] : 0;
}

std::vector<uint32_t> Device::ConfirmCounts(const uint32_t* counts, int64_t size) {
  std::vector<uint32_t> copy(size);
  Report report{Report::kNoFault};
  std::vector<Download::Part> parts;
  if (!unconfirmed_.empty()) parts.push_back({report_, &report, sizeof(report)});
  if (size > 0) parts.push_back({counts, copy.data(), size * sizeof(*counts)});
  Download(parts, stream()).Wait();
  ThrowFault(report);
  return copy;
}

void Device::ConfirmWhile(const std::function<void()>& work) {
  if (unconfirmed_.empty()) return work();
  Report report;
  const Download download({{report_, &report, sizeof(report)}}, stream());
  StopIfFailed();
  work();
  download.Wait();
  ThrowFault(report);
}

void Device::ThrowFault(const Report& report) {
  if (report.fault != Report::kNoFault) {
    const auto& describe = unconfirmed_[report.fault >> Report::kPositionBits];
    throw InvalidArgument(describe(report.fault % (1ull << Report::kPositionBits)));
  }
  unconfirmed_.clear();
  stopped_ = {};
}

}  // namespace tso::cuda
