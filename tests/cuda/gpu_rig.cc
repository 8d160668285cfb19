// Runs the back-end tests on a real GPU.
#include <cuda_runtime.h>

#include "cuda/backend.h"
#include "tests/cc/harness.h"
#include "tests/cc/rig.h"

namespace tso::testing {
namespace {

void ExpectSuccess(cudaError_t status) {
  EXPECT(status == cudaSuccess, cudaGetErrorString(status));
}

class StreamScratch : public ScratchAllocator {
 public:
  explicit StreamScratch(cudaStream_t stream) : stream_(stream) {}

 private:
  std::shared_ptr<void> AllocateBytes(int64_t bytes) override {
    void* memory;
    ExpectSuccess(cudaMallocAsync(&memory, Max<int64_t>(bytes, 1), stream_));
    ExpectSuccess(cudaMemsetAsync(memory, kDirtyByte, bytes, stream_));
    return {memory, [stream = stream_](void* block) { cudaFreeAsync(block, stream); }};
  }

  cudaStream_t stream_;
};

}  // namespace

std::shared_ptr<char> AllocateShared(int64_t bytes) {
  char* memory;
  ExpectSuccess(cudaMallocManaged(&memory, bytes));
  return {memory, cudaFree};
}

void RunOnDevice(int, const std::function<void(Backend&)>& op) {
  // A stream that does not wait for the default one, as TensorFlow's do not.
  static const cudaStream_t stream = [] {
    cudaStream_t created;
    ExpectSuccess(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking));
    return created;
  }();
  StreamScratch scratch(stream);
  op(*cuda::MakeBackend(scratch, stream));
  ExpectSuccess(cudaStreamSynchronize(stream));
}

}  // namespace tso::testing
