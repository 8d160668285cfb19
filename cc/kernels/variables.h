// Reading and updating resource variables in place.
//
// Neither switches a variable to copy-on-read mode, as TensorFlow's sparse ops do: in that mode,
// every later read of the variable as a tensor copies all of it.
#pragma once

#include <vector>

#include "cc/kernels/call.h"
#include "tensorflow/core/framework/resource_var.h"

namespace tso::kernels {

using VariablePtr = tensorflow::core::RefCountPtr<tensorflow::Var>;

struct VariableInput {
  const char* name;
  tensorflow::DataType dtype;
  int place = 0;  // In an input that is a list.
};

// An input that is tensors, or variables that no op may write while this object lives.
class ReadableInput {
 public:
  ReadableInput(Call& call, const char* name, tensorflow::DataType dtype);
  ReadableInput(Call& call, const std::vector<VariableInput>& inputs) { Lock(call, inputs); }

  const std::vector<const Tensor*>& tensors() const { return tensors_; }
  const Tensor& operator[](int i) const { return *tensors_[i]; }

 private:
  void Lock(Call& call, const std::vector<VariableInput>& inputs);

  std::vector<VariablePtr> variables_;
  std::vector<tensorflow::tf_shared_lock> locks_;
  std::vector<const Tensor*> tensors_;
};

// Distinct variables that no other op may read or write while this object lives.
class WritableVariables {
 public:
  WritableVariables(Call& call, const std::vector<VariableInput>& inputs);

  const Tensor& operator[](int i) const { return *variables_[i]->tensor(); }
  Tensor& Mutable(int i) { return *variables_[i]->tensor(); }

 private:
  std::vector<VariablePtr> variables_;
  std::vector<tensorflow::mutex_lock> locks_;
};

}  // namespace tso::kernels
