#include "cc/kernels/devices.h"

#include "cc/cpu/backend.h"
#include "cc/cpu/pages.h"
#include "cuda/backend.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/denormal.h"
#include "tensorflow/core/platform/threadpool.h"
#include "xla/stream_executor/stream.h"

namespace tso::kernels {
namespace {

class IntraOpPool final : public cpu::ThreadPool {
 public:
  explicit IntraOpPool(tensorflow::OpKernelContext* context)
      : pool_(context->device()->tensorflow_cpu_worker_threads()->workers) {}

  int size() const override { return pool_->NumThreads(); }

  void Run(int workers, const std::function<void(int)>& work) override {
    const auto run_range = [&](int64_t begin, int64_t end) {
      // The pool's threads flush subnormals, but the calling thread need not.
      const tensorflow::port::ScopedFlushDenormal flush;
      for (int64_t worker = begin; worker < end; ++worker) work(worker);
    };
    if (workers == 1) return run_range(0, 1);
    pool_->ParallelFor(workers, tsl::thread::ThreadPool::SchedulingParams::Fixed(1), run_range);
  }

 private:
  tsl::thread::ThreadPool* pool_;
};

bool OnGpu(tensorflow::OpKernelContext* context) {
  return context->device()->tensorflow_accelerator_device_info();
}

}  // namespace

void PrepareToFill(tensorflow::OpKernelContext* context, const tensorflow::Tensor& fresh) {
  if (!OnGpu(context)) cpu::AskForHugePages(fresh.data(), fresh.TotalBytes());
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
