// Copies. As the driver may, one that touches pageable memory waits for the stream. One into pinned
// memory does not, and so its bytes arrive only with the next wait.
#include <cuda_runtime.h>

#include <map>
#include <string>
#include <vector>

namespace {

// It is never destroyed, since a thread frees its pinned memory as it ends.
auto& pinned = *new std::map<const char*, size_t>;
std::vector<std::pair<void*, std::string>> under_way;

bool IsPinned(const void* memory, size_t bytes) {
  const char* first = static_cast<const char*>(memory);
  return std::any_of(pinned.begin(), pinned.end(), [&](const auto& block) {
    return block.first <= first && first + bytes <= block.first + block.second;
  });
}

}  // namespace

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned) {
  char* block = new char[bytes];
  pinned[block] = bytes;
  *memory = block;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* memory) {
  pinned.erase(static_cast<char*>(memory));
  delete[] static_cast<char*>(memory);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t) {
  if (kind == cudaMemcpyDeviceToHost && IsPinned(to, bytes)) {
    return emulation::OnDevice(
        [&] { under_way.emplace_back(to, std::string(static_cast<const char*>(from), bytes)); });
  }
  emulation::controls.waits += kind != cudaMemcpyDeviceToDevice && !IsPinned(from, bytes);
  return emulation::OnDevice([&] { std::memcpy(to, from, bytes); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t) {
  for (const auto& [to, bytes] : under_way) std::memcpy(to, bytes.data(), bytes.size());
  under_way.clear();
  ++emulation::controls.waits;
  return cudaSuccess;
}
