// The OpKernels of the dense layers and their gradients. They check shapes and allocate outputs,
// and leave the work and its threads to the device's back end.
#include "cc/core/affine.h"

#include "cc/core/keyed_affine.h"
#include "cc/kernels/kernel.h"

namespace tso::kernels {
namespace {

std::vector<ConstMatrix> ReadFactors(const Call& call) {
  std::vector<ConstMatrix> factors;
  for (const Tensor& x : call.InputList("x")) {
    factors.push_back(RowsOf(CheckRank("x", x, 2)));
    CheckShape("x", x, ShapeOf({factors[0].rows, x.dim_size(1)}));
  }
  return factors;
}

const float* OptionalFloats(const Call& call, const char* name, const TensorShape& shape) {
  const Tensor* given = call.OptionalInput(name);
  return given ? static_cast<const float*>(CheckShape(name, *given, shape).data()) : nullptr;
}

class Affine : public Kernel {
 public:
  explicit Affine(Construction* c) : Kernel(c), relu_(Attr<bool>(c, "relu")) {}

 private:
  void Run(Call& call) const override {
    AffineArgs args{ReadFactors(call), {}, nullptr, relu_, {}};
    const tensorflow::OpInputList kernels = call.InputList("kernel");
    const int64_t units = CheckRank("kernel", kernels[0], 2).dim_size(1);
    for (int i = 0; i < kernels.size(); ++i) {
      args.kernels.push_back(
          RowsOf(CheckShape("kernel", kernels[i], ShapeOf({args.x[i].cols, units}))));
    }
    args.bias = OptionalFloats(call, "bias", {units});
    args.out = RowsOf(call.Output(0, ShapeOf({args.x[0].rows, units})));
    call.backend().Run(args);
  }

  bool relu_;
};

class AffineGrad : public Kernel {
  using Kernel::Kernel;

  void Run(Call& call) const override {
    AffineGradArgs args{ReadFactors(call), RowsOf(call.Input("grad", 2)), {}, nullptr};
    const int64_t units = args.grad.cols;
    const TensorShape shape = ShapeOf({args.x[0].rows, units});
    CheckShape("grad", call.Input("grad"), shape);
    args.relu_output = OptionalFloats(call, "relu_output", shape);
    for (const Tensor& kernel : call.InputList("kernel")) {
      const int64_t width = CheckRank("kernel", kernel, 2).dim_size(0);
      args.kernels.push_back(RowsOf(CheckShape("kernel", kernel, ShapeOf({width, units}))));
      const int output = args.x.size() + args.kernels.size();
      const TensorShape of_x = ShapeOf({args.grad.rows, width});
      Tensor* reused;
      const bool is_in_place =
          args.relu_output &&
          call.context()->forward_input_to_output_with_shape(args.x.size(), output, of_x, &reused);
      args.of_x.push_back(RowsOf(is_in_place ? *reused : call.Output(output, of_x)));
    }
    for (size_t i = 0; i < args.x.size(); ++i) {
      args.of_kernels.push_back(RowsOf(call.Output(i, ShapeOf({args.x[i].cols, units}))));
    }
    args.of_bias = static_cast<float*>(call.Output(args.x.size(), ShapeOf({units})).data());
    call.backend().Run(args);
  }
};

class KeyedKernel : public Kernel {
 public:
  explicit KeyedKernel(Construction* c)
      : Kernel(c),
        starts_(Attr<std::vector<int64_t>>(c, "key_starts")),
        widths_(Attr<std::vector<int64_t>>(c, "key_widths")) {}

 protected:
  struct Factors {
    std::vector<Columns> columns;
    ConstMatrix kernel;
    TensorShape out;
  };

  Factors Read(const Call& call) const {
    const tensorflow::OpInputList keys = call.InputList("keys");
    CheckCount("key_starts", starts_.size(), keys.size());
    CheckCount("key_widths", widths_.size(), keys.size());
    const std::vector<ConstMatrix> inputs = ReadFactors(call);
    const int64_t rows = inputs[0].rows;
    std::vector<Columns> columns;
    int64_t first = 0;
    int key = 0;
    for (const ConstMatrix& x : inputs) {
      CheckLimit("the width of `x`", x.cols);
      const int64_t begin = first, end = begin + x.cols;
      const auto add = [&](int64_t width) -> Columns& {
        const float* data = rows ? x.Row<float>(0) + (first - begin) : nullptr;
        return columns.emplace_back(
            Columns{data, x.cols, width, std::exchange(first, first + width)});
      };
      for (; key < keys.size() && starts_[key] < end; ++key) {
        add(CheckEntry("key_starts", starts_, key, first, end) - first);
        Columns& keyed = add(CheckEntry("key_widths", widths_, key, 1, end - first));
        Check(keys[key].NumElements() == rows, "`keys[", key, "]` must have ", rows,
              " values, but has shape ", keys[key].shape());
        keyed.is_keyed = true;
        keyed.keys = IndicesOf(keys[key]);
      }
      add(end - first);
    }
    if (key < keys.size()) CheckEntry("key_starts", starts_, key, 0, first - 1);
    const Tensor& kernel = call.Input("kernel", 2);
    CheckShape("kernel", kernel, ShapeOf({first, kernel.dim_size(1)}));
    CheckLimit("the number of rows", rows);
    Check(kernel.dim_size(1) > 0, "`kernel` must have a column");
    return {std::move(columns), RowsOf(kernel), ShapeOf({rows, kernel.dim_size(1)})};
  }

  std::vector<int64_t> starts_, widths_;
};

class KeyedAffine : public KeyedKernel {
 public:
  explicit KeyedAffine(Construction* c) : KeyedKernel(c), relu_(Attr<bool>(c, "relu")) {}

 private:
  void Run(Call& call) const override {
    const auto [columns, kernel, shape] = Read(call);
    const float* bias = OptionalFloats(call, "bias", {kernel.cols});
    call.backend().Run(
        KeyedAffineArgs{columns, kernel, bias, relu_, RowsOf(call.Output(0, shape))});
  }

  bool relu_;
};

class KeyedAffineGrad : public KeyedKernel {
  using KeyedKernel::KeyedKernel;

  void Run(Call& call) const override {
    constexpr int kFirstKeys = 3;
    const auto [columns, kernel, shape] = Read(call);
    CheckCount("sums", (num_outputs() - kFirstKeys) / 2, starts_.size());
    const Tensor& grad = CheckShape("grad", call.Input("grad"), shape);
    KeyedAffineGradArgs args{columns, kernel, RowsOf(grad),
                             OptionalFloats(call, "relu_output", shape)};
    args.of_kernel = RowsOf(call.Output(0, {kernel.rows, kernel.cols}));
    args.of_bias = static_cast<float*>(call.Output(1, {kernel.cols}).data());
    if (args.relu_output) {
      args.before_relu = RowsOf(call.Output(2, shape));
    } else {
      call.context()->set_output(2, grad);
    }
    int next = kFirstKeys;
    args.allocate = [&](int64_t count, int64_t width) {
      const Tensor& sums = call.Output(next + starts_.size(), {count, width});
      return SumsByKey{static_cast<int64_t*>(call.Output(next++, {count}).data()),
                       static_cast<float*>(sums.data())};
    };
    call.backend().Run(args);
  }
};

const Registration kAffineKernels[] = {
    {CpuOnly{}, "Tso>KeyedAffine", Make<KeyedAffine>},
    {CpuOnly{}, "Tso>KeyedAffineGrad", Make<KeyedAffineGrad>},
    {CpuOnly{}, "Tso>Affine", Make<Affine>},
    {CpuOnly{}, "Tso>AffineGrad", Make<AffineGrad>},
};

}  // namespace
}  // namespace tso::kernels
