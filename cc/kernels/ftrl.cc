#include "cc/core/ftrl.h"
#include "cc/kernels/kernel.h"
#include "cc/kernels/variables.h"

namespace tso::kernels {
namespace {

FtrlSettings ReadSettings(const Call& call) {
  const FtrlSettings s{call.FloatInput("lr"), call.FloatInput("l1"), call.FloatInput("l2"),
                       call.FloatInput("lr_power"), call.FloatInput("l2_shrinkage")};
  Check(s.lr > 0, "`lr` = ", s.lr, " must be > 0");
  Check(s.l1 >= 0, "`l1` = ", s.l1, " must be >= 0");
  Check(s.l2 >= 0, "`l2` = ", s.l2, " must be >= 0");
  Check(s.lr_power <= 0, "`lr_power` = ", s.lr_power, " must be <= 0");
  Check(s.l2_shrinkage >= 0, "`l2_shrinkage` = ", s.l2_shrinkage, " must be >= 0");
  return s;
}

class SparseApplyFtrl : public Kernel {
  using Kernel::Kernel;

  void Run(Call& call) const override {
    const FtrlSettings settings = ReadSettings(call);
    const Tensor& grad = call.Input("grad");
    const Indices indices = IndicesOf(call.Input("indices", 1));
    const WritableVariables state(
        call, {{"var", grad.dtype()}, {"accum", grad.dtype()}, {"linear", grad.dtype()}});
    const Tensor& var = CheckHasRows("var", state[0]);
    const Tensor& accum = CheckShape("accum", state[1], var.shape());
    const Tensor& linear = CheckShape("linear", state[2], var.shape());
    CheckShape("grad", grad, ShapeWithRows(var.shape(), indices.size));
    call.backend().Run(
        FtrlArgs{{RowsOf(var), RowsOf(accum), RowsOf(linear)}, RowsOf(grad), indices, settings});
  }
};

const Registration kFtrlKernels("Tso>SparseApplyFtrl", Make<SparseApplyFtrl>,
                                {"var", "accum", "linear", "lr", "l1", "l2", "lr_power",
                                 "l2_shrinkage"});

}  // namespace
}  // namespace tso::kernels
