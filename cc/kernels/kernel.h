// The base of every OpKernel, and their registration.
#pragma once

#include <atomic>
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

  std::atomic<bool> has_run_ = false;
};

template <class T>
T Attr(Construction* construction, const char* name) {
  T value{};
  const absl::Status status = construction->GetAttr(name, &value);
  if (!status.ok()) construction->CtxFailure(status);
  return value;
}

// `choices` are in the order of the enumeration.
template <class Enum>
Enum Choice(std::string_view value, std::initializer_list<std::string_view> choices) {
  return static_cast<Enum>(std::find(choices.begin(), choices.end(), value) - choices.begin());
}

template <class Enum>
Enum ChoiceAttr(Construction* construction, const char* name,
                std::initializer_list<std::string_view> choices) {
  return Choice<Enum>(Attr<std::string>(construction, name), choices);
}

// Returns the entry of a list attribute that it checked.
inline int64_t CheckEntry(const char* name, const std::vector<int64_t>& list, size_t i, int64_t low,
                          int64_t high) {
  Check(list[i] >= low && list[i] <= high, "`", name, "[", i, "]` = ", list[i], " is not in [", low,
        ", ", high, "]");
  return list[i];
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
