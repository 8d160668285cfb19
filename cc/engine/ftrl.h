#pragma once

#include "cc/engine/steps.h"

namespace tso::engine {

template <class Device>
void Run(Device& device, const FtrlArgs& args) {
  const int64_t num_rows = args.state.var.rows;
  CheckLimit("the length of `indices`", args.indices.size);
  CheckLimit("the length of `var`", num_rows, kMaxTableRows);
  RequireInRange(device, "indices", args.indices, 0, num_rows);
  const SparseGroups groups = GroupSparse(device, args.indices, num_rows);
  const uint32_t* rows = Tabulate<uint32_t>(
      device, groups.runs.count, [=] TSO_ON_DEVICE(int64_t run) { return groups.Key(run); });
  device.StepFtrl({groups.runs, groups.order, args.grad}, rows, args.state, args.settings);
}

}  // namespace tso::engine
