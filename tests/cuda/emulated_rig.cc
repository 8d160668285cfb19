// Runs the back-end tests on the CUDA kernels, through the shim. As on a GPU, the host cannot reach
// device memory during an op: it is mapped only while a kernel or a copy runs.
#include <cuda_runtime.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>

#include "cuda/backend.h"
#include "tests/cc/harness.h"
#include "tests/cc/rig.h"

namespace tso::testing {
namespace {

std::map<char*, int64_t> mappings;

void SetReachable(bool reachable) {
  for (const auto& [start, bytes] : mappings)
    mprotect(start, bytes, reachable ? PROT_READ | PROT_WRITE : PROT_NONE);
}

}  // namespace

const DeviceKind kDeviceUnderTest = DeviceKind::kGpu;

// The memory ends within 64 bytes of a page that is never mapped.
std::shared_ptr<char> AllocateShared(int64_t bytes) {
  const int64_t page = getpagesize(), size = RoundUp(bytes, page);
  char* start = static_cast<char*>(
      mmap(nullptr, size + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  if (start == MAP_FAILED) throw std::bad_alloc();
  mprotect(start, size, PROT_READ | PROT_WRITE);
  mappings[start] = size;
  char* data = start + size - RoundUp(bytes, 64);
  ASAN_POISON_MEMORY_REGION(start, data - start);
  ASAN_POISON_MEMORY_REGION(data + bytes, start + size - (data + bytes));
  return {data, [=](char*) {
            ASAN_UNPOISON_MEMORY_REGION(start, size);
            mappings.erase(start);
            munmap(start, size + page);
          }};
}

void RunOnDevice(int attempt, const std::function<void(Backend&)>& op) {
  emulation::controls = {attempt == 1, SetReachable};
  DirtyScratch scratch;
  SetReachable(false);
  try {
    op(*cuda::MakeBackend(scratch, nullptr));
  } catch (...) {
    SetReachable(true);
    throw;
  }
  SetReachable(true);
  EXPECT(emulation::controls.waits <= 1, "an op may wait for the device once");
}

}  // namespace tso::testing
