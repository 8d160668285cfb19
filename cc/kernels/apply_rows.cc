#include "cc/core/apply_rows.h"

#include "cc/kernels/kernel.h"
#include "cc/kernels/variables.h"

namespace tso::kernels {
namespace {

struct RuleInputs {
  int slots;
  std::vector<double RuleSettings::*> settings;
  bool skips_at_zero_rate;
};

RuleInputs InputsOf(UpdateRule rule) {
  using S = RuleSettings;
  switch (rule) {
    case UpdateRule::kSgd:
      return {0, {}, true};
    case UpdateRule::kAdagrad:
    case UpdateRule::kRowwiseAdagrad:
      return {1, {&S::epsilon}, rule == UpdateRule::kRowwiseAdagrad};
    case UpdateRule::kAdam:
    case UpdateRule::kAmsgrad:
      return {rule == UpdateRule::kAdam ? 2 : 3, {&S::beta_1, &S::beta_2, &S::epsilon}, false};
    default:
      return {2, {&S::l1, &S::l2, &S::lr_power, &S::l2_shrinkage}, true};
  }
}

void CheckSettings(const RuleSettings& s) {
  Check(s.epsilon >= 0, "`epsilon` = ", s.epsilon, " must be >= 0");
  Check(s.beta_1 >= 0 && s.beta_1 <= 1, "`beta_1` = ", s.beta_1, " is not in [0, 1]");
  Check(s.beta_2 >= 0 && s.beta_2 <= 1, "`beta_2` = ", s.beta_2, " is not in [0, 1]");
  Check(s.l1 >= 0, "`l1` = ", s.l1, " must be >= 0");
  Check(s.l2 >= 0, "`l2` = ", s.l2, " must be >= 0");
  Check(s.lr_power <= 0, "`lr_power` = ", s.lr_power, " must be <= 0");
  Check(s.l2_shrinkage >= 0, "`l2_shrinkage` = ", s.l2_shrinkage, " must be >= 0");
}

double PositiveRate(const Call& call) {
  const double lr = call.FloatInput("lr");
  Check(lr > 0, "`lr` = ", lr, " must be > 0");
  return lr;
}

// Fills in the tensors of `update`, from `var` and then its slots, which start at `first`.
// `indices` is null for a dense gradient.
ApplyRowsArgs StepOf(RowUpdate update, const std::vector<VariableInput>& inputs,
                     const WritableVariables& state, int first, const Tensor& grad,
                     const Tensor* indices) {
  const Tensor& var = state[first];
  const TensorShape shape = var.dims() == 0 ? TensorShape{1} : var.shape();
  const int64_t rows = shape.dim_size(0);
  update.var = Reshaped(var, rows, ShapeWithRows(shape, 1).num_elements());
  const bool per_row = update.rule == UpdateRule::kRowwiseAdagrad;
  const int slots = InputsOf(update.rule).slots;
  for (int slot = 0, i = first + 1; slot < slots; ++slot, ++i) {
    const TensorShape wanted = per_row ? TensorShape{rows} : var.shape();
    update.slots[slot] = CheckShape(inputs[i].name, state[i], wanted).data();
  }
  const Indices named = indices ? IndicesOf(CheckRank("indices", *indices, 1)) : Indices{};
  CheckShape("grad", grad, indices ? ShapeWithRows(shape, named.size) : var.shape());
  CheckLimit("the length of `var`", rows, kMaxTableRows);
  return {update, Reshaped(grad, indices ? named.size : rows, update.var.cols), named, !indices};
}

void StepOne(Call& call, const RowUpdate& update, const std::vector<VariableInput>& inputs) {
  CheckSettings(update.settings);
  const WritableVariables state(call, inputs);
  call.backend().Run(StepOf(update, inputs, state, 0, call.Input("grad"), &call.Input("indices")));
}

class ApplyRows : public Kernel {
 public:
  explicit ApplyRows(Construction* c)
      : Kernel(c),
        dtype_(Attr<tensorflow::DataType>(c, "T")),
        rule_(ChoiceAttr<UpdateRule>(
            c, "rule",
            {"sgd", "adagrad", "rowwise_adagrad", "adam", "amsgrad", "ftrl", "warm_ftrl"})),
        skip_zero_rows_(Attr<bool>(c, "skip_zero_rows")),
        streams_(Attr<std::vector<int64_t>>(c, "streams")) {}

 private:
  void Run(Call& call) const override {
    const RuleInputs inputs = InputsOf(rule_);
    RowUpdate update{rule_,
                     {call.FloatInput("lr")},
                     {},
                     {},
                     skip_zero_rows_,
                     call.FloatInput("decay"),
                     call.PhiloxInputs()};
    Check(update.settings.lr >= 0, "`lr` = ", update.settings.lr, " must be >= 0");
    const int64_t count = inputs.settings.size();
    const Tensor& values = CheckShape("settings", call.Input("settings"), {count});
    for (int64_t i = 0; i < count; ++i)
      update.settings.*inputs.settings[i] = values.flat<double>()(i);

    CheckSettings(update.settings);

    const tensorflow::OpInputList grads = call.InputList("grad"),
                                  indices = call.InputList("indices");
    const tensorflow::DataType wide = AccumType(dtype_), grad_type = grads[0].dtype();
    Check(grad_type == dtype_ || grad_type == wide,
          "`grad` must have the type of `var`, or be float32 for a half type");
    CheckCount("slots", call.InputList("slots").size(), inputs.slots * grads.size());
    CheckCount("indices", indices.size(), indices.size() ? grads.size() : 0);
    CheckCount("streams", streams_.size(), grads.size());
    const auto slot_type = rule_ == UpdateRule::kRowwiseAdagrad ? tensorflow::DT_FLOAT : wide;
    std::vector<VariableInput> variables;
    for (int v = 0; v < grads.size(); ++v) {
      variables.push_back({"var", dtype_, v});
      for (int s = 0; s < inputs.slots; ++s)
        variables.push_back({"slots", slot_type, v * inputs.slots + s});
    }
    const WritableVariables state(call, variables);
    ApplyRowsToEachArgs args;
    for (int v = 0; v < grads.size(); ++v) {
      args.steps.push_back(StepOf(update, variables, state, v * (inputs.slots + 1), grads[v],
                                  indices.size() ? &indices[v] : nullptr));
      args.steps.back().update.random.counter_high += streams_[v];
    }
    if (update.settings.lr > 0 || !inputs.skips_at_zero_rate) call.backend().Run(args);
  }

  tensorflow::DataType dtype_;
  UpdateRule rule_;
  bool skip_zero_rows_;
  std::vector<int64_t> streams_;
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
