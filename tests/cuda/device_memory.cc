// The tests' arrays in plain device memory, as TensorFlow's tensors are. The host works on copies
// of only the pages that it touches, so a table of gigabytes costs it nothing.
#include "tests/cuda/device_memory.h"

#include <sys/mman.h>

#include <map>
#include <set>

#include "tests/cc/harness.h"
#include "tests/cc/rig.h"

namespace tso::testing {
namespace {

constexpr int64_t kPage = 1 << 18, kWorthAsking = 1 << 28;

struct Block {
  char* on_device;
  int64_t bytes;
  char* on_host = nullptr;
  std::set<int64_t> pages_on_host = {};

  void Copy(int64_t page, cudaMemcpyKind kind) const {
    char *to = on_host + page * kPage, *from = on_device + page * kPage;
    if (kind == cudaMemcpyHostToDevice) std::swap(to, from);
    ExpectSuccess(cudaMemcpy(to, from, Min(kPage, bytes - page * kPage), kind));
  }

  void HandToDevice() {
    for (int64_t page : pages_on_host) Copy(page, cudaMemcpyHostToDevice);
    pages_on_host.clear();
  }
};

std::map<const void*, Block> blocks;

Block& BlockOf(const void* memory) { return std::prev(blocks.upper_bound(memory))->second; }

}  // namespace

const DeviceKind kDeviceUnderTest = DeviceKind::kGpu;

void ExpectSuccess(cudaError_t status) {
  EXPECT(status == cudaSuccess, cudaGetErrorString(status));
}

std::shared_ptr<char> AllocateOnDevice(int64_t bytes) {
  bytes = Max<int64_t>(bytes, 1);
  if (size_t free, total; bytes >= kWorthAsking) {
    ExpectSuccess(cudaMemGetInfo(&free, &total));
    if (size_t(bytes + kWorthAsking) > free)
      throw Skip(
          Message("it needs ", bytes >> 20, " MB more, and the GPU has ", free >> 20, " free"));
  }
  void* memory;
  ExpectSuccess(cudaMalloc(&memory, bytes));
  blocks[memory] = {static_cast<char*>(memory), bytes};
  return {static_cast<char*>(memory), [bytes](char* start) {
            if (char* copy = blocks[start].on_host) munmap(copy, bytes);
            blocks.erase(start);
            cudaFree(start);
          }};
}

void FillOnDevice(void* memory, int byte, int64_t bytes) {
  BlockOf(memory).HandToDevice();
  ExpectSuccess(cudaMemset(memory, byte, bytes));
  ExpectSuccess(cudaDeviceSynchronize());
}

char* OnHost(const void* memory, int64_t bytes) {
  Block& block = BlockOf(memory);
  if (!block.on_host) {
    void* copy = mmap(nullptr, block.bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (copy == MAP_FAILED) throw std::bad_alloc();
    block.on_host = static_cast<char*>(copy);
  }
  const int64_t first = static_cast<const char*>(memory) - block.on_device;
  EXPECT(first + bytes <= block.bytes, "the test reaches past an array");
  for (int64_t page = first / kPage; page * kPage < first + bytes; ++page) {
    if (block.pages_on_host.insert(page).second) block.Copy(page, cudaMemcpyDeviceToHost);
  }
  return block.on_host + first;
}

void HandMemoryToDevice() {
  for (auto& [start, block] : blocks) block.HandToDevice();
  ExpectSuccess(cudaDeviceSynchronize());  // The ops' stream does not wait for the default one.
}

}  // namespace tso::testing
