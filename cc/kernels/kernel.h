// The base of every OpKernel, and their registration.
#pragma once

#include <initializer_list>

#include "cc/kernels/call.h"

namespace tso::kernels {

using Construction = tensorflow::OpKernelConstruction;

class Kernel : public tensorflow::OpKernel {
 public:
  explicit Kernel(Construction* construction) : OpKernel(construction) {}

  // Runs the op, and turns what it throws into the op's status.
  void Compute(tensorflow::OpKernelContext* context) final;

 private:
  virtual void Run(Call& call) const = 0;
};

template <class T>
T Attr(Construction* construction, const char* name) {
  T value{};
  const absl::Status status = construction->GetAttr(name, &value);
  if (!status.ok()) construction->CtxFailure(status);
  return value;
}

// An attribute that is one of `choices`, which are in the order of the enumeration.
template <class Enum>
Enum ChoiceAttr(Construction* construction, const char* name,
                std::initializer_list<std::string_view> choices) {
  const auto value = Attr<std::string>(construction, name);
  return static_cast<Enum>(std::find(choices.begin(), choices.end(), value) - choices.begin());
}

using KernelFactory = tensorflow::OpKernel* (*)(Construction*);

template <class K>
tensorflow::OpKernel* Make(Construction* construction) {
  return new K(construction);
}

struct CpuOnly {};

// Registers a kernel when the library loads.
struct Registration {
  // On a GPU, the inputs that the kernel reads itself are in host memory.
  Registration(const char* op, KernelFactory factory,
               std::initializer_list<const char*> host_inputs = {});
  Registration(CpuOnly, const char* op, KernelFactory factory);
};

}  // namespace tso::kernels
