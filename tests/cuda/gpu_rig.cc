// Runs the back-end tests on a real GPU.
#include "cuda/backend.h"
#include "tests/cc/rig.h"
#include "tests/cuda/device_memory.h"

namespace tso::testing {
namespace {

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

void RunOnDevice(int, const std::function<void(Backend&)>& op) {
  // A stream that does not wait for the default one, as TensorFlow's do not.
  static const cudaStream_t stream = [] {
    cudaStream_t created;
    ExpectSuccess(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking));
    return created;
  }();
  HandMemoryToDevice();
  StreamScratch scratch(stream);
  op(*cuda::MakeBackend(scratch, stream));
  ExpectSuccess(cudaStreamSynchronize(stream));
}

}  // namespace tso::testing
