// What the back-end tests need from a device. Each test program links one definition of these.
#pragma once

#include <functional>
#include <memory>

#include "cc/core/backend.h"
#include "cc/core/platform.h"

namespace tso::testing {

extern const DeviceKind kDeviceUnderTest;

// Scratch starts out full of this, to expose code that counts on zeros.
inline constexpr int kDirtyByte = 0xAB;

// The host reaches device memory only through the two functions after this one.
std::shared_ptr<char> AllocateOnDevice(int64_t bytes);

void FillOnDevice(void* memory, int byte, int64_t bytes);

// These bytes, for the host to read and write until the next op.
char* OnHost(const void* memory, int64_t bytes);

class DirtyScratch : public ScratchAllocator {
  std::shared_ptr<void> AllocateBytes(int64_t bytes) override {
    const std::shared_ptr<char> memory = AllocateOnDevice(bytes);
    FillOnDevice(memory.get(), kDirtyByte, bytes);
    return memory;
  }
};

// Calls `op` with a fresh back end, and waits for the device. Attempts 0 and 1 differ in whatever
// must not change a result, such as the number or the order of threads.
void RunOnDevice(int attempt, const std::function<void(Backend&)>& op);

}  // namespace tso::testing
