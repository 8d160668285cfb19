// On a host, a large tensor that grows lies in pages of its own. Linux then extends it without a
// copy, and its new rows take no memory until they are written.
#include "cc/kernels/resizing.h"

#include <sys/mman.h>

#include "cc/core/fresh_rows.h"
#include "cc/kernels/devices.h"
#include "tensorflow/core/common_runtime/dma_helper.h"
#include "tensorflow/core/framework/allocation_description.pb.h"

namespace tso::kernels {
namespace {

class Pages final : public tensorflow::TensorBuffer {
 public:
  // The pages of `smaller`, if there is one, become the first of these.
  static Pages* Map(size_t bytes, Pages* smaller) {
    void* data = smaller ? mremap(smaller->data(), smaller->bytes_, bytes, MREMAP_MAYMOVE)
                         : mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
                                /*fd=*/-1, /*offset=*/0);
    if (data == MAP_FAILED) throw std::bad_alloc();
    if (smaller) smaller->bytes_ = 0;
    madvise(data, bytes, MADV_HUGEPAGE);
    return new Pages(data, bytes);
  }

  ~Pages() override {
    if (bytes_) munmap(data(), bytes_);
  }

  size_t size() const override { return bytes_; }
  TensorBuffer* root_buffer() override { return this; }
  void FillAllocationDescription(tensorflow::AllocationDescription*) const override {}

 private:
  Pages(void* data, size_t bytes) : TensorBuffer(data), bytes_(bytes) {}

  size_t bytes_;
};

}  // namespace

void Resize(Call& call, Tensor& tensor, int64_t rows, double fill) {
  constexpr int64_t kBytesWorthPages = 1 << 20;
  const int64_t old_rows = tensor.dim_size(0), element = tensorflow::DataTypeSize(tensor.dtype());
  if (rows == old_rows) return;
  const TensorShape shape = ShapeWithRows(tensor.shape(), rows);
  CheckLimit("the number of values in a table", shape.num_elements(), INT64_MAX / element);
  const int64_t bytes = shape.num_elements() * element;
  const int64_t kept = std::min<int64_t>(bytes, tensor.TotalBytes());
  const bool is_on_host = !OnGpu(call.context());

  if (is_on_host && rows > old_rows && bytes >= kBytesWorthPages) {
    auto* smaller = dynamic_cast<Pages*>(tensorflow::DMAHelper::buffer(&tensor));
    if (smaller && smaller->size() != tensor.TotalBytes()) smaller = nullptr;  // A slice of them.
    const tensorflow::core::RefCountPtr<Pages> pages(Pages::Map(bytes, smaller));
    if (!smaller && kept) std::memcpy(pages->data(), tensor.data(), kept);
    tensor = Tensor(tensor.dtype(), shape, pages.get());
  } else {
    Tensor resized;
    ThrowIfError(call.context()->allocate_temp(tensor.dtype(), shape, &resized));
    if (kept) call.backend().Copy(tensor.data(), resized.data(), kept);
    if (is_on_host && bytes > kept)
      std::memset(static_cast<char*>(resized.data()) + kept, 0, bytes - kept);
    tensor = std::move(resized);
  }
  if (bytes == kept || (is_on_host && fill == 0)) return;
  const Matrix whole = RowsOf(tensor);
  const Matrix added{static_cast<char*>(whole.data) + kept, whole.dtype, rows - old_rows,
                     whole.cols};
  call.backend().Run(FillArgs{added, fill});
}

}  // namespace tso::kernels
