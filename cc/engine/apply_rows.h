// Optimizer steps: gradient rows are grouped by index, and each group takes one step. A device
// supplies StepRows.
#pragma once

#include "cc/core/apply_rows.h"
#include "cc/engine/steps.h"

namespace tso::engine {

template <class Device>
void Run(Device& device, const ApplyRowsArgs& args) {
  const int64_t num_rows = args.update.var.rows;
  CheckLimit("the length of `indices`", args.grad.rows);
  CheckLimit("the length of `var`", num_rows, kMaxTableRows);
  if (args.dense) {
    const uint32_t* numbers = Iota(device, num_rows + 1);
    return StepRows(device, Gather{{numbers, num_rows, num_rows}, numbers, args.grad}, numbers,
                    args.update);
  }
  RequireInRange(device, "indices", args.indices, 0, num_rows);
  const SparseGroups groups = GroupSparse(device, args.indices, num_rows);
  const uint32_t* rows = Tabulate<uint32_t>(
      device, groups.runs.count, [=] TSO_ON_DEVICE(int64_t run) { return groups.Key(run); });
  StepRows(device, Gather{groups.runs, groups.order, args.grad}, rows, args.update);
}

}  // namespace tso::engine
