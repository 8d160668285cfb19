// The OpKernels of the dense layer of the convolutions and its gradient. They check shapes and
// allocate outputs, and leave the work and its threads to the device's back end.
#include "cc/core/affine.h"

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
    if (const Tensor* bias = call.OptionalInput("bias")) {
      args.bias = static_cast<const float*>(CheckShape("bias", *bias, {units}).data());
    }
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
    CheckShape("grad", call.Input("grad"), ShapeOf({args.x[0].rows, units}));
    for (size_t i = 0; i < args.x.size(); ++i) {
      args.of_kernels.push_back(RowsOf(call.Output(i, ShapeOf({args.x[i].cols, units}))));
    }
    args.of_bias = static_cast<float*>(call.Output(args.x.size(), ShapeOf({units})).data());
    call.backend().Run(args);
  }
};

const Registration kAffineKernels[] = {
    {CpuOnly{}, "Tso>Affine", Make<Affine>},
    {CpuOnly{}, "Tso>AffineGrad", Make<AffineGrad>},
};

}  // namespace
}  // namespace tso::kernels
