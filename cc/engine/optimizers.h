// Sparse optimizer steps: gradient rows are grouped by index, and each group takes one step. A
// device supplies StepFtrl and StepAdagrad.
#pragma once

#include "cc/core/ftrl.h"
#include "cc/core/rowwise_adagrad.h"
#include "cc/engine/steps.h"

namespace tso::engine {

struct GradsByRow {
  Gather grads;
  const uint32_t* rows;  // The variable's row for each run.
};

template <class Device>
GradsByRow GroupGrads(Device& device, ConstMatrix grad, Indices indices, int64_t num_rows) {
  CheckLimit("the length of `indices`", indices.size);
  CheckLimit("the length of `var`", num_rows, kMaxTableRows);
  RequireInRange(device, "indices", indices, 0, num_rows);
  const SparseGroups groups = GroupSparse(device, indices, num_rows);
  return {{groups.runs, groups.order, grad},
          Tabulate<uint32_t>(device, groups.runs.count,
                             [=] TSO_ON_DEVICE(int64_t run) { return groups.Key(run); })};
}

template <class Device>
void Run(Device& device, const FtrlArgs& args) {
  const auto [grads, rows] = GroupGrads(device, args.grad, args.indices, args.state.var.rows);
  StepFtrl(device, grads, rows, args.state, args.settings);
}

template <class Device>
void Run(Device& device, const RowwiseAdagradArgs& args) {
  const auto [grads, rows] = GroupGrads(device, args.grad, args.indices, args.step.var.rows);
  StepAdagrad(device, grads, rows, args.step);
}

}  // namespace tso::engine
