#include "cc/core/rowwise_adagrad.h"
#include "cc/kernels/kernel.h"
#include "cc/kernels/variables.h"

namespace tso::kernels {
namespace {

class SparseApplyRowwiseAdagrad : public Kernel {
  using Kernel::Kernel;

  void Run(Call& call) const override {
    const double lr = call.FloatInput("lr"), epsilon = call.FloatInput("epsilon");
    Check(lr > 0, "`lr` = ", lr, " must be > 0");
    Check(epsilon >= 0, "`epsilon` = ", epsilon, " must be >= 0");
    const Philox random = call.PhiloxInputs();
    const Tensor& grad = call.Input("grad");
    const Indices indices = IndicesOf(call.Input("indices", 1));

    const WritableVariables state(call, {{"var", grad.dtype()}, {"accum", tensorflow::DT_FLOAT}});
    const bool scalar = state[0].dims() == 0;
    const Matrix var = scalar ? Reshaped(state[0], 1, 1) : RowsOf(state[0]);
    const Tensor& accum = CheckShape("accum", state[1], {var.rows});
    CheckShape("grad", grad,
               ShapeWithRows(scalar ? TensorShape{1} : state[0].shape(), indices.size));
    call.backend().Run(RowwiseAdagradArgs{
        {var, static_cast<float*>(accum.data()), lr, epsilon, random}, RowsOf(grad), indices});
  }
};

const Registration kRowwiseAdagradKernels("Tso>SparseApplyRowwiseAdagrad",
                                          Make<SparseApplyRowwiseAdagrad>,
                                          {"var", "accum", "lr", "epsilon", "key", "counter"});

}  // namespace
}  // namespace tso::kernels
