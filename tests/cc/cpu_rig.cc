#include <cstdlib>
#include <cstring>
#include <new>
#include <thread>

#include "cc/cpu/backend.h"
#include "cc/cpu/simd/instruction_set.h"
#include "tests/cc/harness.h"
#include "tests/cc/rig.h"

namespace tso::testing {
namespace {

class FreshThreads : public cpu::ThreadPool {
 public:
  explicit FreshThreads(int size) : size_(size) {}

  int size() const override { return size_; }

  void Run(int workers, const std::function<void(int)>& work) override {
    std::vector<std::thread> others;
    for (int worker = 1; worker < workers; ++worker) others.emplace_back(work, worker);
    work(0);
    for (std::thread& other : others) other.join();
  }

 private:
  int size_;
};

}  // namespace

const DeviceKind kDeviceUnderTest = DeviceKind::kCpu;

std::shared_ptr<char> AllocateOnDevice(int64_t bytes) {
  static constexpr std::align_val_t kAlignment{64};
  return {static_cast<char*>(operator new(bytes, kAlignment)),
          [](char* memory) { operator delete(memory, kAlignment); }};
}

void FillOnDevice(void* memory, int byte, int64_t bytes) { std::memset(memory, byte, bytes); }

char* OnHost(const void* memory, int64_t) { return static_cast<char*>(const_cast<void*>(memory)); }

void RunOnDevice(int attempt, const std::function<void(Backend&)>& op) {
  const char* wanted = std::getenv("TSO_SIMD");
  EXPECT(!wanted || wanted == std::string(cpu::SimdName(cpu::ActiveSimd())), "this machine lacks ",
         wanted);
  DirtyScratch scratch;
  op(*cpu::MakeBackend(scratch, std::make_unique<FreshThreads>(attempt ? 5 : 1)));
}

}  // namespace tso::testing
