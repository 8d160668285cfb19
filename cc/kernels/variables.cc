#include "cc/kernels/variables.h"

#include "tensorflow/core/framework/resource_mgr.h"

namespace tso::kernels {
namespace {

VariablePtr LookUp(Call& call, const char* name) {
  const auto handle = call.Input(name, 0).scalar<tensorflow::ResourceHandle>();
  VariablePtr variable;
  ThrowIfError(tensorflow::LookupResource(call.context(), handle(), &variable));
  return variable;
}

void CheckContents(const char* name, tensorflow::Var& variable, tensorflow::DataType dtype) {
  Check(variable.is_initialized, "`", name, "` is not initialized");
  if (variable.tensor()->dtype() == dtype) return;
  throw InvalidArgument(Message("`", name, "` must be ", tensorflow::DataTypeString(dtype),
                                ", but is ",
                                tensorflow::DataTypeString(variable.tensor()->dtype())));
}

// Tensors read from the variable earlier share its buffer, and must keep their values.
void Unshare(Call& call, Tensor& tensor) {
  if (tensor.RefCountIsOne() || tensor.NumElements() == 0) return;
  tensorflow::AllocatorAttributes attributes;
  attributes.set_gpu_compatible(true);
  attributes.set_nic_compatible(true);
  Tensor copy;
  ThrowIfError(call.context()->allocate_temp(tensor.dtype(), tensor.shape(), &copy, attributes));
  call.backend().Copy(tensor.data(), copy.data(), tensor.TotalBytes());
  tensor = std::move(copy);
}

}  // namespace

ReadableInput::ReadableInput(Call& call, const char* name, tensorflow::DataType dtype)
    : tensor_(&call.Input(name)) {
  if (tensor_->dtype() != tensorflow::DT_RESOURCE) return;
  variable_ = LookUp(call, name);
  lock_.emplace(*variable_->mu());
  CheckContents(name, *variable_, dtype);
  tensor_ = variable_->tensor();
}

WritableVariables::WritableVariables(Call& call, const std::vector<Input>& inputs) {
  std::vector<tensorflow::Var*> lock_order;
  for (const auto& [name, dtype] : inputs) {
    VariablePtr variable = LookUp(call, name);
    for (size_t i = 0; i < variables_.size(); ++i) {
      Check(variables_[i] != variable, "`", inputs[i].name, "` and `", name,
            "` must be distinct variables");
    }
    lock_order.push_back(variable.get());
    variables_.push_back(std::move(variable));
  }
  // TensorFlow's own ops lock in this order too, so none can deadlock with this one.
  std::sort(lock_order.begin(), lock_order.end(),
            [](auto* a, auto* b) { return a->mu() < b->mu(); });
  locks_.reserve(lock_order.size());
  for (tensorflow::Var* variable : lock_order) locks_.emplace_back(*variable->mu());

  for (size_t i = 0; i < inputs.size(); ++i) {
    CheckContents(inputs[i].name, *variables_[i], inputs[i].dtype);
    Unshare(call, *variables_[i]->tensor());
  }
}

}  // namespace tso::kernels
