// Steps that several ops share. Everything in cc/engine is a template over a Device, whose
// members cc/cpu/device.h describes. A per-element lambda captures by value, as a GPU needs.
//
// A kernel that only one op needs is a function in the device's namespace, which takes the device
// first. The op's header here names it, and the file that defines it also implements the op.
#pragma once

#include <vector>

#include "cc/core/addressed.h"
#include "cc/core/reducers.h"
#include "cc/core/scratch.h"

namespace tso::engine {

// A new array that holds `value(i)` at each i.
template <class T, class Device, class Value>
T* Tabulate(Device& device, int64_t size, Value value) {
  T* array = device.scratch().template Allocate<T>(size);
  device.ForEach(size, [=] TSO_ON_DEVICE(int64_t i) { array[i] = value(i); });
  return array;
}

template <class Device>
const uint32_t* Iota(Device& device, int64_t size) {
  return Tabulate<uint32_t>(device, size, [] TSO_ON_DEVICE(int64_t i) { return uint32_t(i); });
}

// Lists that are worked on as one, end to end. This is the host's view of where each starts.
class Stretches {
 public:
  explicit Stretches(const char* total_name) : total_name_(total_name) {}

  // Returns where the new list starts.
  uint32_t Append(int64_t size) {
    const uint32_t start = starts_.back();
    CheckLimit(total_name_, start + size);
    starts_.push_back(start + size);
    return start;
  }

  int64_t total() const { return starts_.back(); }
  Runs OnHost() const { return {starts_.data(), int64_t(starts_.size()) - 1, total()}; }

  template <class Device>
  Runs On(Device& device) const {
    return {device.Upload(starts_), OnHost().count, total()};
  }

 private:
  const char* total_name_;
  std::vector<uint32_t> starts_ = {0};
};

// Reads one index on the host, for an error message.
template <class Device>
int64_t Fetch(Device& device, Indices indices, int64_t i) {
  return indices.wide ? device.Fetch(static_cast<const int64_t*>(indices.data) + i)
                      : device.Fetch(static_cast<const int32_t*>(indices.data) + i);
}

template <class Device>
std::string NotInRange(Device& device, const char* name, Indices indices, int64_t i, int64_t low,
                       int64_t end) {
  return Message("`", name, "[", i, "]` = ", Fetch(device, indices, i), " is not in [", low, ", ",
                 end, ")");
}

template <class Device>
void RequireInRange(Device& device, const char* name, Indices indices, int64_t low, int64_t end) {
  device.Require(indices.size, InRange{indices, low, end}, [=, &device](int64_t i) {
    return NotInRange(device, name, indices, i, low, end);
  });
}

// One run for each key that occurs, so that the cost does not depend on how many could.
struct SparseGroups {
  Runs runs;
  const uint32_t* order;
  const uint32_t* sorted_keys;

  TSO_HOST_DEVICE uint32_t Key(int64_t run) const { return sorted_keys[runs.starts[run]]; }
};

// Where each run of equal keys starts. The end, or the first of the entries whose key is
// `num_keys`, closes the last.
struct IsRunEdge {
  const uint32_t* sorted_keys;
  int64_t size;
  uint32_t num_keys;

  TSO_HOST_DEVICE bool operator()(int64_t i) const {
    return i == 0 || sorted_keys[i - 1] != (i == size ? num_keys : sorted_keys[i]);
  }
};

template <class Device>
Selection RunEdges(Device& device, Sorted sorted, int64_t size, uint32_t num_keys) {
  return device.Select(size + 1, IsRunEdge{sorted.keys, size, num_keys});
}

// Entries whose key is `num_keys` join no run. This is the op's one wait for the device: it
// confirms the checks made so far.
template <class Device>
SparseGroups GroupSparse(Device& device, Indices keys, uint32_t num_keys) {
  const Sorted sorted = device.Sort(keys, num_keys);
  const Selection edges = RunEdges(device, sorted, keys.size, num_keys);
  return {{edges.positions, device.Confirm(edges.count) - 1, keys.size}, sorted.order, sorted.keys};
}

}  // namespace tso::engine
