#include "cc/kernels/kernel.h"

namespace tso::kernels {

void Kernel::Compute(tensorflow::OpKernelContext* context) {
  try {
    Call call(context);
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

Registration::Registration(const char* op, KernelFactory factory) {
  tensorflow::kernel_factory::OpKernelRegistrar(
      tensorflow::KernelDefBuilder(op).Device(tensorflow::DEVICE_CPU).Build(), op, factory);
}

}  // namespace tso::kernels
