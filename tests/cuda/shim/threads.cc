// CUDA threads as fibers. A thread runs until it ends or has to wait, and only one that waits needs
// a stack of its own.
#include <cuda_runtime.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <vector>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

dim3 threadIdx, blockIdx, gridDim;

namespace emulation {

Controls controls;

namespace {

constexpr unsigned kWarpThreads = 32, kMaxBlockThreads = 1024;

[[noreturn]] void Fail(const char* problem) {
  std::fprintf(stderr, "block (%u, %u): %s\n", blockIdx.x, blockIdx.y, problem);
  std::abort();
}

struct Context {
  ucontext_t registers;
  const void* stack = nullptr;
  size_t stack_bytes = 0;
};

Context scheduler;

// AddressSanitizer must be told of each change of stack. It tells us where the scheduler's is.
void Arrive([[maybe_unused]] void* fake_stack, [[maybe_unused]] bool from_scheduler) {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(fake_stack, from_scheduler ? &scheduler.stack : nullptr,
                                  from_scheduler ? &scheduler.stack_bytes : nullptr);
#endif
}

void Switch(Context& from, Context& to) {
  void* fake_stack = nullptr;
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes);
#endif
  swapcontext(&from.registers, &to.registers);
  Arrive(fake_stack, &to == &scheduler);
}

struct Fiber : Context {
  std::vector<char> memory = std::vector<char>(128 << 10);
  unsigned thread = 0;
};

struct Block {
  const std::function<void()>* kernel;
  unsigned size;
  unsigned started = 0;
  std::deque<Fiber*> ready;
  std::vector<Fiber*> at_barrier, at_shuffle[kMaxBlockThreads];  // By the first thread of the mask.
};

Block* block;
Fiber* running;
std::deque<Fiber> fibers;
std::vector<Fiber*> idle;

void RunThreads() {
  Arrive(nullptr, /*from_scheduler=*/true);
  for (;;) {
    while (block->started < block->size) {
      const unsigned number = block->started++;
      threadIdx.x = running->thread = controls.reverse_order ? block->size - 1 - number : number;
      (*block->kernel)();
    }
    idle.push_back(running);
    Switch(*running, scheduler);
  }
}

Fiber* IdleFiber() {
  if (idle.empty()) {
    Fiber& fiber = fibers.emplace_back();
    getcontext(&fiber.registers);
    fiber.stack = fiber.registers.uc_stack.ss_sp = fiber.memory.data();
    fiber.stack_bytes = fiber.registers.uc_stack.ss_size = fiber.memory.size();
    makecontext(&fiber.registers, RunThreads, 0);
    return &fiber;
  }
  Fiber* fiber = idle.back();
  idle.pop_back();
  return fiber;
}

// Suspends this thread until `parties` threads have come to the same place.
void Wait(std::vector<Fiber*>& waiting, unsigned parties) {
  waiting.push_back(running);
  if (waiting.size() == parties) {
    block->ready.insert(block->ready.end(), waiting.begin(), waiting.end());
    waiting.clear();
  }
  Switch(*running, scheduler);
}

void RunBlock() {
  block->started = 0;
  while (block->started < block->size || !block->ready.empty()) {
    if (block->started < block->size) {
      running = IdleFiber();
    } else {
      running = block->ready.front();
      block->ready.pop_front();
      threadIdx.x = running->thread;
    }
    Switch(scheduler, *running);
  }
  if (idle.size() != fibers.size()) Fail("some threads missed a barrier or a shuffle");
}

}  // namespace

cudaError_t RunGrid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  gridDim = config.gridDim;
  if (gridDim.x == 0 || gridDim.x > INT32_MAX || gridDim.y == 0 || gridDim.y > 65535 ||
      config.blockDim.x > kMaxBlockThreads) {
    return cudaErrorInvalidValue;
  }
  if (controls.launch_status != cudaSuccess) return controls.launch_status;
  ++controls.launches;
  controls.threads += int64_t{gridDim.x} * gridDim.y * config.blockDim.x;
  Block state{&thread, config.blockDim.x};
  block = &state;
  return OnDevice([] {
    const uint64_t blocks = uint64_t{gridDim.x} * gridDim.y;
    for (uint64_t i = 0; i < blocks; ++i) {
      const uint64_t number = controls.reverse_order ? blocks - 1 - i : i;
      blockIdx = dim3(number % gridDim.x, number / gridDim.x, 0);
      RunBlock();
    }
  });
}

uint64_t Exchange(unsigned mask, uint64_t value, unsigned source_lane) {
  static uint64_t values[kMaxBlockThreads];
  const unsigned lane = threadIdx.x % kWarpThreads, first = threadIdx.x - lane;
  if (!(mask >> lane & mask >> source_lane & 1)) Fail("a shuffle's mask lacks one of its two ends");
  std::vector<Fiber*>& waiting = block->at_shuffle[first + __builtin_ctz(mask)];
  values[threadIdx.x] = value;
  Wait(waiting, __builtin_popcount(mask));
  value = values[first + source_lane];
  Wait(waiting, __builtin_popcount(mask));
  return value;
}

}  // namespace emulation

void __syncthreads() { emulation::Wait(emulation::block->at_barrier, emulation::block->size); }
