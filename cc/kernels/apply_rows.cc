// The OpKernels of the optimizers' steps. They check shapes and allocate outputs, and leave the
// work and its threads to the device's back end.
#include "cc/kernels/updates.h"

namespace tso::kernels {
namespace {

double PositiveRate(const Call& call) {
  const double lr = call.FloatInput("lr");
  Check(lr > 0, "`lr` = ", lr, " must be > 0");
  return lr;
}

// `indices` is null for a dense gradient.
ApplyRowsArgs StepOf(const RowUpdate& update, const Tensor& var, const Tensor& grad,
                     const Tensor* indices) {
  const Indices named = indices ? IndicesOf(CheckRank("indices", *indices, 1)) : Indices{};
  CheckShape("grad", grad, indices ? ShapeWithRows(ShapeOfRows(var), named.size) : var.shape());
  return {update, Reshaped(grad, indices ? named.size : update.var.rows, update.var.cols), named,
          !indices};
}

void StepOne(Call& call, const RowUpdate& update, const std::vector<VariableInput>& inputs) {
  CheckSettings(update.settings);
  const WritableVariables state(call, inputs);
  call.backend().Run(StepOf(WithState(update, inputs, state, 0), state[0], call.Input("grad"),
                            &call.Input("indices")));
}

class ApplyRows : public Kernel {
 public:
  explicit ApplyRows(Construction* c)
      : Kernel(c), dtype_(Attr<tensorflow::DataType>(c, "T")), rule_(c) {}

 private:
  void Run(Call& call) const override {
    const tensorflow::OpInputList grads = call.InputList("grad"),
                                  indices = call.InputList("indices");
    Check(grads[0].dtype() == dtype_ || grads[0].dtype() == AccumType(dtype_),
          "`grad` must have the type of `var`, or be float32 for a half type");
    CheckCount("indices", indices.size(), indices.size() ? grads.size() : 0);
    const Updates updates(call, rule_, dtype_);
    ApplyRowsToEachArgs args;
    for (int v = 0; v < grads.size(); ++v) {
      args.steps.push_back(StepOf(updates.each()[v], updates.Var(v), grads[v],
                                  indices.size() ? &indices[v] : nullptr));
    }
    if (!updates.ChangeNothing()) call.backend().Run(args);
  }

  tensorflow::DataType dtype_;
  RuleAttrs rule_;
};

class SparseApplyFtrl : public Kernel {
  using Kernel::Kernel;

  void Run(Call& call) const override {
    RowUpdate update{UpdateRule::kFtrl, {PositiveRate(call)}};
    update.settings.l1 = call.FloatInput("l1");
    update.settings.l2 = call.FloatInput("l2");
    update.settings.lr_power = call.FloatInput("lr_power");
    update.settings.l2_shrinkage = call.FloatInput("l2_shrinkage");
    const tensorflow::DataType dtype = call.Input("grad").dtype();
    StepOne(call, update, {{"var", dtype}, {"accum", dtype}, {"linear", dtype}});
  }
};

class SparseApplyRowwiseAdagrad : public Kernel {
  using Kernel::Kernel;

  void Run(Call& call) const override {
    RowUpdate update{UpdateRule::kRowwiseAdagrad, {PositiveRate(call), call.FloatInput("epsilon")}};
    update.random = call.PhiloxInputs();
    StepOne(call, update, {{"var", call.Input("grad").dtype()}, {"accum", tensorflow::DT_FLOAT}});
  }
};

const Registration kApplyRowsKernels[] = {
    {"Tso>ApplyRows",
     Make<ApplyRows>,
     {"var", "slots", "lr", "settings", "decay", "key", "counter"}},
    {"Tso>SparseApplyFtrl",
     Make<SparseApplyFtrl>,
     {"var", "accum", "linear", "lr", "l1", "l2", "lr_power", "l2_shrinkage"}},
    {"Tso>SparseApplyRowwiseAdagrad",
     Make<SparseApplyRowwiseAdagrad>,
     {"var", "accum", "lr", "epsilon", "key", "counter"}},
};

}  // namespace
}  // namespace tso::kernels
