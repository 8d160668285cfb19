// Makes the back end for an op's device, on TensorFlow's own threads or stream.
#include "cc/kernels/devices.h"

#include <atomic>
#include <future>
#include <thread>

#include "cc/core/fast_paths.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/runtime/pages.h"
#include "cuda/backend.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/denormal.h"
#include "tensorflow/core/platform/threadpool.h"
#include "xla/stream_executor/stream.h"

namespace tso::kernels {
namespace {

// A thread that comes after the last share is taken leaves without touching `work`.
class Shares {
 public:
  Shares(int count, const std::function<void(int)>& work) : count_(count), work_(work) {}

  void Take() {
    for (int share = taken_++; share < count_; share = taken_++) {
      work_(share);
      if (++finished_ == count_) all_finished_.set_value();
    }
  }

  void Wait() {
    constexpr int kYieldsBeforeSleep = 1000;  // The others mostly end sooner than a sleep would.
    for (int i = 0; i < kYieldsBeforeSleep && finished_ < count_; ++i) std::this_thread::yield();
    all_finished_.get_future().wait();
  }

 private:
  const int count_;
  const std::function<void(int)>& work_;
  std::atomic<int> taken_ = 0, finished_ = 0;
  std::promise<void> all_finished_;
};

class IntraOpPool final : public cpu::ThreadPool {
 public:
  explicit IntraOpPool(tensorflow::OpKernelContext* context)
      : pool_(context->device()->tensorflow_cpu_worker_threads()->workers) {}

  int size() const override { return pool_->NumThreads(); }

  // Unlike ParallelFor, this never waits for a thread to wake: the caller takes over its share.
  void Run(int workers, const std::function<void(int)>& work) override {
    // The pool's threads flush subnormals, but the calling thread need not.
    const tensorflow::port::ScopedFlushDenormal flush;
    if (workers == 1) return work(0);
    const auto shares = std::make_shared<Shares>(workers, work);
    for (int helper = 1; helper < workers; ++helper) pool_->Schedule([=] { shares->Take(); });
    shares->Take();
    shares->Wait();
  }

 private:
  tsl::thread::ThreadPool* pool_;
};

}  // namespace

bool OnGpu(tensorflow::OpKernelContext* context) {
  return context->device()->tensorflow_accelerator_device_info();
}

void PrepareToFill(tensorflow::OpKernelContext* context, const tensorflow::Tensor& fresh) {
  if (!OnGpu(context) && IsOn(FastPath::kHugePages))
    cpu::AskForHugePages(fresh.data(), fresh.TotalBytes());
}

void PrepareForRandomReads(tensorflow::OpKernelContext* context, const tensorflow::Tensor& table) {
  if (!OnGpu(context) && IsOn(FastPath::kHugePages))
    cpu::MoveToHugePages(table.data(), table.TotalBytes());
}

std::unique_ptr<Backend> MakeBackend(tensorflow::OpKernelContext* context,
                                     ScratchAllocator& scratch) {
#ifdef TSO_CUDA_VERSION
  if (OnGpu(context)) {
    stream_executor::Stream* stream = context->op_device_context()->stream();
    return cuda::MakeBackend(scratch, stream->platform_specific_handle().stream);
  }
#endif
  return cpu::MakeBackend(scratch, std::make_unique<IntraOpPool>(context));
}

}  // namespace tso::kernels
