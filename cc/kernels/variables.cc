// Looks resource variables up and locks them, so that they can be used in place.
#include "cc/kernels/variables.h"

#include <map>
#include <set>

#include "cc/kernels/devices.h"
#include "tensorflow/core/framework/resource_mgr.h"

namespace tso::kernels {
namespace {

// An input that is no list counts as a list of one.
std::pair<int, int> InputRange(Call& call, const char* name) {
  int first, end;
  ThrowIfError(call.context()->op_kernel().InputRange(name, &first, &end));
  return {first, end};
}

VariablePtr LookUp(Call& call, const char* name, int place) {
  const Tensor& input = call.context()->input(InputRange(call, name).first + place);
  const auto handle = CheckRank(name, input, 0).scalar<tensorflow::ResourceHandle>();
  VariablePtr variable;
  ThrowIfError(tensorflow::LookupResource(call.context(), handle(), &variable));
  return variable;
}

// TensorFlow's own ops lock in the order of addresses too, so none can deadlock with ours.
template <class Lock>
std::vector<Lock> LockAll(const std::vector<VariablePtr>& variables) {
  std::set<tensorflow::mutex*> mutexes;
  for (const VariablePtr& variable : variables) mutexes.insert(variable->mu());
  std::vector<Lock> locks;
  locks.reserve(mutexes.size());
  for (tensorflow::mutex* mutex : mutexes) locks.emplace_back(*mutex);
  return locks;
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

ReadableInput::ReadableInput(Call& call, const char* name, tensorflow::DataType dtype) {
  const auto [first, end] = InputRange(call, name);
  if (call.context()->input(first).dtype() != tensorflow::DT_RESOURCE) {
    for (int i = first; i < end; ++i) tensors_.push_back(&call.context()->input(i));
    return;
  }
  std::vector<VariableInput> inputs;
  for (int place = 0; place < end - first; ++place) inputs.push_back({name, dtype, place});
  Lock(call, inputs);
}

void ReadableInput::Lock(Call& call, const std::vector<VariableInput>& inputs) {
  for (const VariableInput& input : inputs)
    variables_.push_back(LookUp(call, input.name, input.place));
  locks_ = LockAll<tensorflow::tf_shared_lock>(variables_);
  for (size_t i = 0; i < inputs.size(); ++i) {
    CheckContents(inputs[i].name, *variables_[i], inputs[i].dtype);
    tensors_.push_back(variables_[i]->tensor());
    if (call.is_first()) PrepareForRandomReads(call.context(), *tensors_.back());
  }
}

WritableVariables::WritableVariables(Call& call, const std::vector<VariableInput>& inputs) {
  std::map<tensorflow::Var*, const char*> names;
  for (const VariableInput& input : inputs) {
    variables_.push_back(LookUp(call, input.name, input.place));
    const auto [earlier, is_new] = names.emplace(variables_.back().get(), input.name);
    Check(is_new, "`", earlier->second, "` and `", input.name, "` must be distinct variables");
  }
  locks_ = LockAll<tensorflow::mutex_lock>(variables_);
  for (size_t i = 0; i < inputs.size(); ++i) {
    CheckContents(inputs[i].name, *variables_[i], inputs[i].dtype);
    Unshare(call, *variables_[i]->tensor());
    if (call.is_first()) PrepareForRandomReads(call.context(), *variables_[i]->tensor());
  }
}

}  // namespace tso::kernels
