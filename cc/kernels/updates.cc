// Checks the rule, the settings and the variables of an optimizer's step.
#include "cc/kernels/updates.h"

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

RowUpdate SharedUpdate(const Call& call, const RuleAttrs& attrs) {
  RowUpdate update{attrs.rule,
                   {call.FloatInput("lr")},
                   {},
                   {},
                   attrs.skip_zero_rows,
                   call.FloatInput("decay"),
                   call.PhiloxInputs()};
  Check(update.settings.lr >= 0, "`lr` = ", update.settings.lr, " must be >= 0");
  const auto settings = InputsOf(attrs.rule).settings;
  const Tensor& values = CheckShape("settings", call.Input("settings"), {int64_t(settings.size())});
  for (size_t i = 0; i < settings.size(); ++i)
    update.settings.*settings[i] = values.flat<double>()(i);
  CheckSettings(update.settings);
  return update;
}

std::vector<VariableInput> StateInputs(const Call& call, const RuleAttrs& attrs,
                                       tensorflow::DataType dtype) {
  const int count = call.InputList("var").size(), slots = InputsOf(attrs.rule).slots;
  CheckCount("slots", call.InputList("slots").size(), slots * count);
  CheckCount("streams", attrs.streams.size(), count);
  const auto slot_type =
      attrs.rule == UpdateRule::kRowwiseAdagrad ? tensorflow::DT_FLOAT : AccumType(dtype);
  std::vector<VariableInput> inputs;
  for (int v = 0; v < count; ++v) {
    inputs.push_back({"var", dtype, v});
    for (int s = 0; s < slots; ++s) inputs.push_back({"slots", slot_type, v * slots + s});
  }
  return inputs;
}

}  // namespace

void CheckSettings(const RuleSettings& s) {
  Check(s.epsilon >= 0, "`epsilon` = ", s.epsilon, " must be >= 0");
  Check(s.beta_1 >= 0 && s.beta_1 <= 1, "`beta_1` = ", s.beta_1, " is not in [0, 1]");
  Check(s.beta_2 >= 0 && s.beta_2 <= 1, "`beta_2` = ", s.beta_2, " is not in [0, 1]");
  Check(s.l1 >= 0, "`l1` = ", s.l1, " must be >= 0");
  Check(s.l2 >= 0, "`l2` = ", s.l2, " must be >= 0");
  Check(s.lr_power <= 0, "`lr_power` = ", s.lr_power, " must be <= 0");
  Check(s.l2_shrinkage >= 0, "`l2_shrinkage` = ", s.l2_shrinkage, " must be >= 0");
}

RowUpdate WithState(RowUpdate update, const std::vector<VariableInput>& inputs,
                    const WritableVariables& state, int first, bool may_grow) {
  const Tensor& var = state[first];
  const TensorShape shape = ShapeOfRows(var);
  const int64_t rows = shape.dim_size(0);
  CheckLimit("the length of `var`", rows, kMaxTableRows);
  update.var = Reshaped(var, rows, ShapeWithRows(shape, 1).num_elements());
  const bool per_row = update.rule == UpdateRule::kRowwiseAdagrad;
  const int slots = InputsOf(update.rule).slots;
  for (int slot = 0, i = first + 1; slot < slots; ++slot, ++i) {
    TensorShape wanted = per_row ? TensorShape{rows} : var.shape();
    if (may_grow && wanted.dims() > 0 && state[i].dims() > 0) {
      wanted = ShapeWithRows(wanted, state[i].dim_size(0));
      update.var.rows = std::min(update.var.rows, state[i].dim_size(0));
    }
    update.slots[slot] = CheckShape(inputs[i].name, state[i], wanted).data();
  }
  return update;
}

RuleAttrs::RuleAttrs(Construction* c)
    : rule(ChoiceAttr<UpdateRule>(
          c, "rule",
          {"sgd", "adagrad", "rowwise_adagrad", "adam", "amsgrad", "ftrl", "warm_ftrl"})),
      skip_zero_rows(Attr<bool>(c, "skip_zero_rows")),
      may_grow(Attr<bool>(c, "may_grow")),
      streams(Attr<std::vector<int64_t>>(c, "streams")) {}

Updates::Updates(Call& call, const RuleAttrs& attrs, tensorflow::DataType dtype)
    : inputs_(StateInputs(call, attrs, dtype)), state_(call, inputs_) {
  const RowUpdate shared = SharedUpdate(call, attrs);
  const int per_variable = inputs_.size() / attrs.streams.size();
  for (int64_t stream : attrs.streams) {
    each_.push_back(
        WithState(shared, inputs_, state_, each_.size() * per_variable, attrs.may_grow));
    each_.back().random.counter_high += stream;
  }
}

bool Updates::ChangeNothing() const {
  return each_[0].settings.lr == 0 && InputsOf(each_[0].rule).skips_at_zero_rate;
}

}  // namespace tso::kernels
