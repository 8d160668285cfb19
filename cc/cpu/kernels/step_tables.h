// An optimizer's step that takes one table at a time, for float32. A thread sorts the ids of its
// table, sums their gradients and steps the rows, all within its own cache. The results have the
// bits of the engine's steps, which take the other inputs and say what is wrong with a bad one.
#pragma once

#include "cc/core/collection.h"
#include "cc/cpu/device.h"

namespace tso::cpu {

// These return whether they have taken the step. If not, they have changed nothing.
bool StepByTable(Device& device, const StepFeaturesArgs& args);
bool StepByTable(Device& device, const ApplyRowsToEachArgs& args);

// One id's part in a step: the row that it read, and how many floats into the gradients its own is.
struct Term {
  uint32_t row, offset;
};

// The terms of one variable, in the stable order of their rows.
struct SortedTerms {
  const Term* terms;
  int64_t count;
  const float* grads;
  uint32_t first_row;  // Of the variable in its table.
};

// In step_sorted.cc. `buffer` has two numbers for each term and one more. `sum` is aligned, and has
// room for a row in whole vectors.
void StepSorted(const RowUpdate& update, const SortedTerms& sorted, uint32_t* buffer, float* sum);

}  // namespace tso::cpu
