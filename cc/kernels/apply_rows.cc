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

// Takes the step of `update`, whose tensors are yet to be filled in. `variables` are `var` and then
// the slots, and `indices` is null for a dense gradient.
void Step(Call& call, RowUpdate update, const std::vector<WritableVariables::Input>& variables,
          const Tensor* indices) {
  CheckSettings(update.settings);
  const WritableVariables state(call, variables);
  const TensorShape shape = state[0].dims() == 0 ? TensorShape{1} : state[0].shape();
  const int64_t rows = shape.dim_size(0);
  update.var = Reshaped(state[0], rows, ShapeWithRows(shape, 1).num_elements());
  const bool per_row = update.rule == UpdateRule::kRowwiseAdagrad;
  for (size_t i = 1; i < variables.size(); ++i) {
    const TensorShape wanted = per_row ? TensorShape{rows} : state[0].shape();
    update.slots[i - 1] = CheckShape(variables[i].name, state[i], wanted).data();
  }
  const Indices named = indices ? IndicesOf(CheckRank("indices", *indices, 1)) : Indices{};
  const Tensor& grad = CheckShape("grad", call.Input("grad"),
                                  indices ? ShapeWithRows(shape, named.size) : state[0].shape());
  if (update.settings.lr == 0 && InputsOf(update.rule).skips_at_zero_rate) return;
  call.backend().Run(ApplyRowsArgs{
      update, Reshaped(grad, indices ? named.size : rows, update.var.cols), named, !indices});
}

class ApplyRows : public Kernel {
 public:
  explicit ApplyRows(Construction* c)
      : Kernel(c),
        dtype_(Attr<tensorflow::DataType>(c, "T")),
        rule_(ChoiceAttr<UpdateRule>(
            c, "rule",
            {"sgd", "adagrad", "rowwise_adagrad", "adam", "amsgrad", "ftrl", "warm_ftrl"})),
        skip_zero_rows_(Attr<bool>(c, "skip_zero_rows")) {}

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

    const tensorflow::DataType wide = AccumType(dtype_), grad_type = call.Input("grad").dtype();
    Check(grad_type == dtype_ || grad_type == wide,
          "`grad` must have the type of `var`, or be float32 for a half type");
    const int given = call.InputList("slots").size();
    Check(given == inputs.slots, "`slots` takes ", inputs.slots,
          " variables for this `rule`, but got ", given);
    std::vector<WritableVariables::Input> variables{{"var", dtype_}};
    for (int i = 0; i < given; ++i) {
      variables.push_back(
          {"slots", rule_ == UpdateRule::kRowwiseAdagrad ? tensorflow::DT_FLOAT : wide, i});
    }
    Step(call, update, variables, call.OptionalInput("indices"));
  }

  tensorflow::DataType dtype_;
  UpdateRule rule_;
  bool skip_zero_rows_;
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
    Step(call, update, {{"var", dtype}, {"accum", dtype}, {"linear", dtype}},
         &call.Input("indices"));
  }
};

class SparseApplyRowwiseAdagrad : public Kernel {
  using Kernel::Kernel;

  void Run(Call& call) const override {
    RowUpdate update{UpdateRule::kRowwiseAdagrad, {PositiveRate(call), call.FloatInput("epsilon")}};
    update.random = call.PhiloxInputs();
    Step(call, update, {{"var", call.Input("grad").dtype()}, {"accum", tensorflow::DT_FLOAT}},
         &call.Input("indices"));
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
