// Optimizer steps: gradient rows are grouped by index, and each group takes one step. The rows of
// all the variables are numbered end to end, so one grouping serves them. A device supplies
// StepRows.
#pragma once

#include "cc/core/apply_rows.h"
#include "cc/engine/steps.h"

namespace tso::engine {

struct PlacedGradient {
  Indices indices;
  const char* rows;
  int64_t row_bytes;
  uint32_t width;
  uint32_t first_key, num_keys;
};

struct PlacedSteps {
  const PlacedGradient* grads;
  const RowUpdate* updates;
  Stretches entries{"the length of `indices`"};
  Runs placed_entries;
  int64_t num_keys = 0;
  RowBounds bounds;

  template <class Device>
  PlacedSteps(Device& device, const std::vector<ApplyRowsArgs>& steps) {
    std::vector<PlacedGradient> all_grads;
    std::vector<RowUpdate> all_updates;
    for (const ApplyRowsArgs& step : steps) {
      const Matrix& var = step.update.var;
      entries.Append(step.grad.rows);
      CheckLimit("the width of `var`", var.cols, UINT32_MAX);
      CheckLimit("the length of `var`", var.rows, kMaxTableRows);
      CheckLimit("the length of all `var` together", num_keys + var.rows, kMaxTableRows);
      all_grads.push_back({step.indices, static_cast<const char*>(step.grad.data),
                           var.cols * FloatBytes(step.grad.dtype), uint32_t(var.cols),
                           uint32_t(num_keys), uint32_t(var.rows)});
      all_updates.push_back(step.update);
      num_keys += var.rows;
      CoverState(step.update, bounds);
      bounds.Cover(var.cols, step.grad.data);
    }
    grads = device.Upload(all_grads);
    updates = device.Upload(all_updates);
    placed_entries = entries.On(device);
  }
};

// Sorting leaves each variable's entries in the stretch where they were.
template <class Device>
void StepGroups(Device& device, const ApplyRowsArgs& first, const PlacedSteps& steps,
                SparseGroups groups) {
  const PlacedGradient* grads = steps.grads;
  const Runs entries = steps.placed_entries;
  auto* rows = device.scratch().template Allocate<const void*>(entries.max_entries);
  device.ForEachInParts(grads, entries,
                        [=] TSO_ON_DEVICE(const PlacedGradient& grad, int64_t i, int64_t e) {
                          rows[e] = grad.rows + (groups.order[e] - (e - i)) * grad.row_bytes;
                        });
  auto* widths = device.scratch().template Allocate<uint32_t>(groups.runs.count);
  auto* places = device.scratch().template Allocate<RowSteps::Place>(groups.runs.count);
  device.ForEach(groups.runs.count, [=] TSO_ON_DEVICE(int64_t run) {
    const uint32_t number = entries.Find(groups.runs.starts[run]);
    widths[run] = grads[number].width;
    places[run] = {number, groups.Key(run) - grads[number].first_key};
  });
  StepRows(device, AddressedRows{groups.runs, rows, widths, first.grad.dtype, steps.bounds},
           RowSteps{first.update, steps.updates, places, steps.bounds});
}

// A slab at a time, since the scratch for a row may be larger than the row.
template <class Device>
void StepEveryRow(Device& device, const ApplyRowsArgs& step) {
  constexpr int64_t kSlabRows = 1 << 20;
  if (step.grad.cols == 0) return;
  for (int64_t first = 0; first < step.grad.rows; first += kSlabRows) {
    const ScratchAllocator::Scope scope(device.scratch());
    const int64_t count = Min(kSlabRows, step.grad.rows - first);
    ApplyRowsArgs slab = step;
    slab.grad.data = step.grad.Row<char>(first * FloatBytes(step.grad.dtype));
    slab.grad.rows = count;
    const uint32_t* numbers = Iota(device, count + 1);
    const uint32_t* keys =
        Tabulate<uint32_t>(device, count, [=] TSO_ON_DEVICE(int64_t i) { return first + i; });
    StepGroups(device, step, PlacedSteps(device, {slab}), {{numbers, count, count}, numbers, keys});
  }
}

template <class Device>
void Run(Device& device, const ApplyRowsToEachArgs& args) {
  if (args.steps[0].dense) {
    for (const ApplyRowsArgs& step : args.steps) StepEveryRow(device, step);
    return;
  }
  const PlacedSteps steps(device, args.steps);
  const uint32_t no_key = steps.num_keys;
  const int64_t size = steps.entries.total();
  uint32_t* keys = device.scratch().template Allocate<uint32_t>(size);
  device.ForEachInParts(steps.grads, steps.placed_entries,
                        [=] TSO_ON_DEVICE(const PlacedGradient& grad, int64_t i, int64_t e) {
                          const uint64_t row = grad.indices[i];
                          keys[e] = row < grad.num_keys ? grad.first_key + row : no_key;
                        });
  device.Require(
      size, [=] TSO_ON_DEVICE(int64_t e) { return keys[e] != no_key; },
      [&](int64_t e) {
        const Runs entries = steps.entries.OnHost();
        const int64_t number = entries.Find(e);
        const ApplyRowsArgs& step = args.steps[number];
        return NotInRange(device, "indices", step.indices, e - entries.starts[number], 0,
                          step.update.var.rows) +
               (entries.count > 1 ? Message(", the rows of `var[", number, "]`") : "");
      });
  StepGroups(device, args.steps[0], steps, GroupSparse(device, IndicesOf(keys, size), no_key));
}

template <class Device>
void Run(Device& device, const ApplyRowsArgs& args) {
  Run(device, ApplyRowsToEachArgs{{args}});
}

}  // namespace tso::engine
