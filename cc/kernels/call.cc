// Turns an op's tensors into plain views, with checks whose errors name the input.
#include "cc/kernels/call.h"

#include "absl/strings/str_join.h"
#include "cc/kernels/devices.h"

namespace tso::kernels {

DType DTypeOf(tensorflow::DataType dtype) {
  switch (dtype) {
    case tensorflow::DT_HALF:
      return DType::kFloat16;
    case tensorflow::DT_BFLOAT16:
      return DType::kBFloat16;
    case tensorflow::DT_FLOAT:
      return DType::kFloat32;
    case tensorflow::DT_DOUBLE:
      return DType::kFloat64;
    case tensorflow::DT_INT8:
      return DType::kInt8;
    case tensorflow::DT_UINT8:
      return DType::kUInt8;
    case tensorflow::DT_INT16:
      return DType::kInt16;
    case tensorflow::DT_INT32:
      return DType::kInt32;
    case tensorflow::DT_INT64:
      return DType::kInt64;
    default:
      throw InvalidArgument("no kernel takes " + tensorflow::DataTypeString(dtype));
  }
}

TensorShape ShapeOf(absl::Span<const int64_t> sizes) {
  TensorShape shape;
  const absl::Status status = TensorShape::BuildTensorShape(sizes, &shape);
  if (status.ok()) return shape;
  throw InvalidArgument(Message("no tensor can have the shape [", absl::StrJoin(sizes, ", "), "]"));
}

TensorShape ShapeWithRows(TensorShape shape, int64_t rows) {
  auto sizes = shape.dim_sizes();
  sizes[0] = rows;
  return ShapeOf(sizes);
}

TensorShape WithLastAxis(const TensorShape& shape, int64_t size) {
  auto sizes = shape.dim_sizes();
  sizes.push_back(size);
  return ShapeOf(sizes);
}

Matrix RowsOf(const Tensor& tensor) {
  return Reshaped(tensor, tensor.dim_size(0), ShapeWithRows(tensor.shape(), 1).num_elements());
}

Matrix Reshaped(const Tensor& tensor, int64_t rows, int64_t cols) {
  return {tensor.data(), DTypeOf(tensor.dtype()), rows, cols};
}

Indices IndicesOf(const Tensor& tensor) {
  return {tensor.data(), tensor.dtype() == tensorflow::DT_INT64, tensor.NumElements()};
}

const Tensor& CheckRank(const char* name, const Tensor& tensor, int rank) {
  Check(tensor.dims() == rank, "`", name, "` must have rank ", rank, ", but has shape ",
        tensor.shape());
  return tensor;
}

const Tensor& CheckHasRows(const char* name, const Tensor& tensor) {
  Check(tensor.dims() >= 1, "`", name, "` must have rank 1 or more, but is a scalar");
  return tensor;
}

const Tensor& CheckShape(const char* name, const Tensor& tensor, const TensorShape& shape) {
  Check(tensor.shape() == shape, "`", name, "` must have shape ", shape, ", but has shape ",
        tensor.shape());
  return tensor;
}

void CheckCount(const char* name, size_t given, size_t wanted) {
  Check(given == wanted, "`", name, "` must have ", wanted, " entries, but has ", given);
}

Call::Call(tensorflow::OpKernelContext* context, bool is_first)
    : context_(context), is_first_(is_first), backend_(MakeBackend(context, *this)) {}

const Tensor& Call::Input(const char* name) const {
  const Tensor* tensor;
  ThrowIfError(context_->input(name, &tensor));
  return *tensor;
}

tensorflow::OpInputList Call::InputList(const char* name) const {
  tensorflow::OpInputList list;
  ThrowIfError(context_->input_list(name, &list));
  return list;
}

const Tensor* Call::OptionalInput(const char* name) const {
  const tensorflow::OpInputList list = InputList(name);
  Check(list.size() <= 1, "`", name, "` takes at most one tensor, but got ", list.size());
  return list.size() ? &list[0] : nullptr;
}

int64_t Call::SizeInput(const char* name) const {
  const Tensor& tensor = Input(name);
  Check(tensor.dims() <= 1 && tensor.NumElements() == 1, "`", name,
        "` must have shape [] or [1], but has shape ", tensor.shape());
  const int64_t size = *static_cast<const int64_t*>(tensor.data());
  Check(size >= 0 && size <= kMaxEntries, "`", name, "` = ", size, " is not in [0, ", kMaxEntries,
        "]");
  return size;
}

double Call::FloatInput(const char* name) const {
  const Tensor& tensor = Input(name, 0);
  return tensor.dtype() == tensorflow::DT_FLOAT ? *static_cast<const float*>(tensor.data())
                                                : *static_cast<const double*>(tensor.data());
}

Philox Call::PhiloxInputs() const {
  const Tensor& key = CheckShape("key", Input("key"), {1});
  const Tensor& counter = Input("counter", 1);
  const int64_t length = counter.NumElements();
  Check(length == 1 || length == 2, "`counter` must have shape [1] or [2], but has shape ",
        counter.shape());
  const auto* words = static_cast<const uint64_t*>(counter.data());
  return {*static_cast<const uint64_t*>(key.data()), words[0], length == 2 ? words[1] : 0};
}

const Tensor& Call::Output(int index, const TensorShape& shape) {
  Tensor* tensor;
  ThrowIfError(context_->allocate_output(index, shape, &tensor));
  PrepareToFill(context_, *tensor);
  return *tensor;
}

std::shared_ptr<void> Call::AllocateBytes(int64_t bytes) {
  const auto tensor = std::make_shared<Tensor>();
  ThrowIfError(
      context_->allocate_temp(tensorflow::DT_UINT8, {std::max<int64_t>(bytes, 1)}, tensor.get()));
  PrepareToFill(context_, *tensor);
  return {tensor, tensor->data()};
}

}  // namespace tso::kernels
