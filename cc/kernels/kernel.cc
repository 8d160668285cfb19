// Runs a kernel, and turns what it throws into TensorFlow's status.
#include "cc/kernels/kernel.h"

namespace tso::kernels {

void Kernel::Compute(tensorflow::OpKernelContext* context) {
  try {
    Call call(context, !has_run_.load() && !has_run_.exchange(true));
    Run(call);
  } catch (const FailedStatus& failure) {
    context->SetStatus(failure.status);
  } catch (const InvalidArgument& error) {
    context->SetStatus(absl::InvalidArgumentError(error.what()));
  } catch (const std::bad_alloc&) {
    context->SetStatus(absl::ResourceExhaustedError("out of host memory"));
  } catch (const std::exception& error) {
    context->SetStatus(absl::InternalError(error.what()));
  }
}

Registration::Registration(const char* op, KernelFactory factory,
                           std::initializer_list<const char*> host_inputs)
    : Registration(CpuOnly{}, op, factory) {
#ifdef TSO_CUDA_VERSION
  tensorflow::KernelDefBuilder on_gpu(op);
  on_gpu.Device(tensorflow::DEVICE_GPU);
  for (const char* input : host_inputs) on_gpu.HostMemory(input);
  tensorflow::kernel_factory::OpKernelRegistrar(on_gpu.Build(), op, factory);
#endif
}

Registration::Registration(CpuOnly, const char* op, KernelFactory factory) {
  tensorflow::kernel_factory::OpKernelRegistrar(
      tensorflow::KernelDefBuilder(op).Device(tensorflow::DEVICE_CPU).Build(), op, factory);
}

}  // namespace tso::kernels
