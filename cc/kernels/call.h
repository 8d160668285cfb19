// One execution of an op: its tensors as plain views, and the back end of its device.
#pragma once

#include <memory>

#include "cc/core/backend.h"
#include "cc/core/philox.h"
#include "cc/core/views.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tso::kernels {

using tensorflow::Tensor;
using tensorflow::TensorShape;

// A failure that TensorFlow reported, on its way back to TensorFlow.
struct FailedStatus {
  absl::Status status;
};

inline void ThrowIfError(absl::Status status) {
  if (!status.ok()) throw FailedStatus{std::move(status)};
}

// Refuses sizes whose product overflows.
TensorShape ShapeOf(absl::Span<const int64_t> sizes);
TensorShape ShapeWithRows(TensorShape shape, int64_t rows);
TensorShape WithLastAxis(const TensorShape& shape, int64_t size);

DType DTypeOf(tensorflow::DataType dtype);

inline tensorflow::DataType AccumType(tensorflow::DataType dtype) {
  return dtype == tensorflow::DT_DOUBLE ? dtype : tensorflow::DT_FLOAT;
}

// A tensor whose first axis is the rows, and whose other axes are flattened.
Matrix RowsOf(const Tensor& tensor);
Matrix Reshaped(const Tensor& tensor, int64_t rows, int64_t cols);
Indices IndicesOf(const Tensor& tensor);

// These return the tensor that they checked.
const Tensor& CheckRank(const char* name, const Tensor& tensor, int rank);
const Tensor& CheckHasRows(const char* name, const Tensor& tensor);
const Tensor& CheckShape(const char* name, const Tensor& tensor, const TensorShape& shape);

void CheckCount(const char* name, size_t given, size_t wanted);

class Call final : public ScratchAllocator {
 public:
  Call(tensorflow::OpKernelContext* context, bool is_first);

  tensorflow::OpKernelContext* context() const { return context_; }
  bool is_first() const { return is_first_; }  // Of its node in a graph.
  Backend& backend() { return *backend_; }

  const Tensor& Input(const char* name) const;
  const Tensor& Input(const char* name, int rank) const {
    return CheckRank(name, Input(name), rank);
  }
  tensorflow::OpInputList InputList(const char* name) const;
  const Tensor* OptionalInput(const char* name) const;

  // These read inputs in host memory: a number of rows, a scalar, and `key` and `counter`.
  int64_t SizeInput(const char* name) const;
  double FloatInput(const char* name) const;
  Philox PhiloxInputs() const;

  const Tensor& Output(int index, const TensorShape& shape);

 private:
  std::shared_ptr<void> AllocateBytes(int64_t bytes) override;

  tensorflow::OpKernelContext* context_;
  bool is_first_;
  std::unique_ptr<Backend> backend_;
};

}  // namespace tso::kernels
