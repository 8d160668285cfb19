// Reads the rule, the settings and the variables of an optimizer's step.
#pragma once

#include "cc/core/apply_rows.h"
#include "cc/kernels/kernel.h"
#include "cc/kernels/variables.h"

namespace tso::kernels {

void CheckSettings(const RuleSettings& settings);

// A scalar is one row.
inline TensorShape ShapeOfRows(const Tensor& var) {
  return var.dims() == 0 ? TensorShape{1} : var.shape();
}

// Fills in the tensors of `update`, from `var` and then its slots, which start at `first`.
RowUpdate WithState(RowUpdate update, const std::vector<VariableInput>& inputs,
                    const WritableVariables& state, int first, bool may_grow = false);

struct RuleAttrs {
  explicit RuleAttrs(Construction* c);

  UpdateRule rule;
  bool skip_zero_rows, may_grow;
  std::vector<int64_t> streams;
};

// An update for each `var` of a call. They and their slots are locked while this lives.
class Updates {
 public:
  Updates(Call& call, const RuleAttrs& attrs, tensorflow::DataType dtype);

  const std::vector<RowUpdate>& each() const { return each_; }
  const Tensor& Var(int number) const { return state_[number * inputs_.size() / each_.size()]; }
  bool ChangeNothing() const;

 private:
  std::vector<VariableInput> inputs_;
  WritableVariables state_;
  std::vector<RowUpdate> each_;
};

}  // namespace tso::kernels
