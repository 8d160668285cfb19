// Device memory is mapped only while a kernel or a copy runs, so host code that touches it crashes.
//
// As the driver may, a copy that touches pageable memory waits for the stream. One into pinned
// memory does not, and so its bytes arrive only with the next wait. Until then no event passes,
// and the pinned source of a copy must not change.
#include <cuda_runtime.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <string>
#include <vector>

namespace {

using Mapping = std::pair<char* const, size_t>;
std::map<char*, size_t> mappings;

const Mapping& MappingOf(const void* memory) {
  return *std::prev(mappings.upper_bound(static_cast<char*>(const_cast<void*>(memory))));
}

void SetReachable(const Mapping& mapping, bool reachable) {
  mprotect(mapping.first, mapping.second, reachable ? PROT_READ | PROT_WRITE : PROT_NONE);
}

cudaError_t Reaching(const void* memory, const std::function<void()>& work) {
  SetReachable(MappingOf(memory), true);
  work();
  SetReachable(MappingOf(memory), false);
  return cudaSuccess;
}

// It is never destroyed, since a thread frees its pinned memory as it ends.
auto& pinned = *new std::map<const char*, size_t>;
std::vector<std::pair<void*, std::string>> under_way;
std::vector<std::pair<const void*, std::string>> being_read;
int64_t all_waits = 0;

bool IsPinned(const void* memory, size_t bytes) {
  const char* first = static_cast<const char*>(memory);
  return std::any_of(pinned.begin(), pinned.end(), [&](const auto& block) {
    return block.first <= first && first + bytes <= block.first + block.second;
  });
}

}  // namespace

cudaError_t emulation::OnDevice(const std::function<void()>& work) {
  for (const Mapping& mapping : mappings) SetReachable(mapping, true);
  work();
  for (const Mapping& mapping : mappings) SetReachable(mapping, false);
  return cudaSuccess;
}

// The memory ends within 64 bytes of a page that is never mapped.
cudaError_t cudaMalloc(void** memory, size_t bytes) {
  const size_t page = getpagesize(), size = (bytes + page - 1) / page * page;
  char* start = static_cast<char*>(
      mmap(nullptr, size + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  if (start == MAP_FAILED) return cudaErrorMemoryAllocation;
  mappings[start] = size;
  char* data = start + (size - bytes) / 64 * 64;
  ASAN_POISON_MEMORY_REGION(start, data - start);
  ASAN_POISON_MEMORY_REGION(data + bytes, start + size - (data + bytes));
  *memory = data;
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  const auto [start, size] = MappingOf(memory);
  ASAN_UNPOISON_MEMORY_REGION(start, size);
  mappings.erase(start);
  munmap(start, size + getpagesize());
  return cudaSuccess;
}

// Too little for the tests past 2^31 elements, which would take hours here.
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = size_t{2} << 30;
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return Reaching(kind == cudaMemcpyHostToDevice ? to : from,
                  [&] { std::memcpy(to, from, bytes); });
}

cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  return Reaching(to, [&] { std::memset(to, value, bytes); });
}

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
  ++emulation::controls.copies;
  if (kind == cudaMemcpyHostToDevice && IsPinned(from, bytes)) {
    being_read.emplace_back(from, std::string(static_cast<const char*>(from), bytes));
  }
  if (kind == cudaMemcpyDeviceToHost && IsPinned(to, bytes)) {
    return emulation::OnDevice(
        [&] { under_way.emplace_back(to, std::string(static_cast<const char*>(from), bytes)); });
  }
  emulation::controls.waits += kind != cudaMemcpyDeviceToDevice && !IsPinned(from, bytes);
  return emulation::OnDevice([&] { std::memcpy(to, from, bytes); });
}

struct EmulatedEvent {
  int64_t waits_before;
};

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = new EmulatedEvent{};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t) {
  event->waits_before = all_waits;
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return all_waits > event->waits_before ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t) {
  for (const auto& [from, bytes] : being_read) {
    if (std::memcmp(from, bytes.data(), bytes.size()) != 0) return cudaErrorInvalidValue;
  }
  for (const auto& [to, bytes] : under_way) std::memcpy(to, bytes.data(), bytes.size());
  being_read.clear();
  under_way.clear();
  ++all_waits;
  ++emulation::controls.waits;
  emulation::controls.launches_before_wait = emulation::controls.launches;
  return cudaSuccess;
}
