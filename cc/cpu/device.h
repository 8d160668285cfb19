// The primitives that cc/engine builds the ops from, on the CPU. No result depends on the number
// of threads: each output has one owner, and sums are split by the sizes of the input alone.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstring>
#include <numeric>
#include <vector>

#include "cc/core/addressed.h"
#include "cc/core/block.h"
#include "cc/core/reducers.h"
#include "cc/cpu/backend.h"

namespace tso::cpu {

// One buffer for each worker, on cache lines of its own.
template <class T>
class PerWorker {
 public:
  PerWorker(ScratchAllocator& scratch, int workers, int64_t size)
      : stride_(RoundUp(size, 128 / sizeof(T))), data_(scratch.Allocate<T>(workers * stride_)) {}

  T* operator[](int worker) const { return data_ + worker * stride_; }

 private:
  int64_t stride_;
  T* data_;
};

// A type of part may overload this, to say that it needs none of its rarer options.
template <class Part>
constexpr bool IsUsual(const Part&) {
  return false;
}

class Device final : public Backend {
 public:
  static constexpr DeviceKind kKind = DeviceKind::kCpu;

  Device(ScratchAllocator& scratch, std::unique_ptr<ThreadPool> threads)
      : Backend(kKind), scratch_(scratch), threads_(std::move(threads)) {}

  ScratchAllocator& scratch() { return scratch_; }

  // Calls `visit(i)` for each i below `size`, in no particular order.
  template <class Visitor>
  void ForEach(int64_t size, Visitor visit) {
    ForEachRange(size, /*cost=*/4, [&](int, int64_t begin, int64_t end) {
      const Visitor local = visit;  // A copy that no store can alias keeps captures in registers.
      for (int64_t i = begin; i < end; ++i) local(i);
    });
  }

  template <class Visitor>
  void ForEachCell(int64_t rows, int64_t cols, Visitor visit) {
    ForEachRange(rows, 4 + cols, [&](int, int64_t begin, int64_t end) {
      const Visitor local = visit;
      for (int64_t row = begin; row < end; ++row) {
#pragma GCC ivdep
        for (int64_t col = 0; col < cols; ++col) local(row, col);
      }
    });
  }

  // Calls `visit(parts[p], i, entry)` for each entry of the runs, which is the i-th of run p.
  template <class Part, class Visitor>
  void ForEachInParts(const Part* parts, const Runs& runs, Visitor visit) {
    ForEachRangeInRuns(runs, /*cost=*/6,
                       [&](int64_t run, int64_t begin, int64_t end) __attribute__((flatten)) {
                         const Visitor local = visit;
                         const Part part = parts[run];
                         const int64_t first = runs.starts[run];
                         // The compiler can strip the first of the two loops of most of its
                         // branches.
                         if (IsUsual(part)) {
                           for (int64_t i = begin; i < end; ++i) local(part, i, first + i);
                         } else {
                           for (int64_t i = begin; i < end; ++i) local(part, i, first + i);
                         }
                       });
  }

  // Fails with `describe(i)` for the first i at which `holds(i)` does not. The CPU throws at once,
  // but a device may go on until Confirm.
  template <class Predicate, class Describe>
  void Require(int64_t size, Predicate holds, Describe describe) {
    std::atomic<bool> failed = false;
    ForEachRange(size, /*cost=*/1, [&](int, int64_t begin, int64_t end) {
      if (!AllHold(holds, begin, end)) failed = true;
    });
    for (int64_t i = 0; failed && i < size; ++i) {
      if (!holds(i)) throw InvalidArgument(describe(i));
    }
  }

  // ForEachInParts and then Require, where `holds(entry)` reads only what `fill` wrote for it.
  template <class Part, class Visitor, class Predicate, class Describe>
  void FillAndRequire(const Part* parts, const Runs& runs, Visitor fill, Predicate holds,
                      Describe describe) {
    ForEachInParts(parts, runs, fill);
    Require(runs.max_entries, holds, describe);
  }

  // From here on, loops, reductions and steps do nothing if a Require has failed.
  void StopIfFailed() const {}

  // Confirm, for a device that would idle meanwhile: `work` is queued first, under StopIfFailed.
  template <class Work>
  void ConfirmWhile(Work work) const {
    work();
  }

  // `*count`, or `bound` if the host would have to wait for that.
  int64_t AtMost(const uint32_t* count, int64_t /*bound*/) const { return *count; }

  // A function for per-element code: whether an unconfirmed Require has failed.
  auto Failed() const {
    return [] { return false; };
  }

  // Waits for the device, throws if a Require failed, and returns `*count` if there is one.
  int64_t Confirm(const uint32_t* count = nullptr) const { return count ? *count : 0; }

  // The same wait, for several counts.
  std::vector<uint32_t> ConfirmCounts(const uint32_t* counts, int64_t size) const {
    return {counts, counts + size};
  }

  template <class T>
  const T* Upload(const std::vector<T>& values) {
    T* copy = scratch_.Allocate<T>(values.size());
    std::uninitialized_copy(values.begin(), values.end(), copy);
    return copy;
  }

  template <class T>
  T Fetch(const T* value) const {
    return *value;
  }

  void Copy(const void* from, void* to, int64_t bytes) override { std::memcpy(to, from, bytes); }

  template <class T>
  void Clear(T* values, int64_t size) {
    ForEachRange(size, /*cost=*/0.25, [=](int, int64_t begin, int64_t end) {
      std::fill(values + begin, values + end, T{});
    });
  }

  // Grouping. Keys are at most `num_keys`, and those equal to it sort last and join no run.
  // Without `values`, each key's value is its position.
  Groups Group(Indices keys, int64_t num_keys, Indices values);
  Sorted Sort(Indices keys, uint32_t num_keys);
  const uint32_t* Count(Indices keys, int64_t num_keys);
  const uint32_t* RunOfEachEntry(const Runs& runs);
  RunOfEntry RunFinder(const Runs& runs) { return {runs, RunOfEachEntry(runs)}; }

  template <class Predicate>
  Selection Select(int64_t size, Predicate chosen);

  // Reducing. Row r of `out` comes from run r, and is zero if the run is empty.
  void Reduce(const Gather& gather, Reduction reduction, Matrix out);
  void Reduce(const AddressedRows& rows, const AddressedSums& sums);

  // What follows is for the CPU's own kernels.

  int workers() const { return threads_->size(); }

  template <class T>
  PerWorker<T> AllocatePerWorker(int64_t size) {
    return {scratch_, workers(), size};
  }

  // How many tasks are worth making of work that takes about this many cycles.
  int64_t TasksFor(double cycles) const;

  void RunTasks(int64_t tasks, const std::function<void(int worker, int64_t task)>& run);

  // Splits [0, size) among the workers. An element takes about `cost` cycles.
  void ForEachRange(int64_t size, double cost,
                    const std::function<void(int worker, int64_t begin, int64_t end)>& run);

  // Likewise for the entries of the runs, in ranges that are counted from the start of their run.
  void ForEachRangeInRuns(const Runs& runs, double cost,
                          const std::function<void(int64_t run, int64_t begin, int64_t end)>& work);

 private:
  template <class Predicate>
  static bool AllHold(const Predicate& holds, int64_t begin, int64_t end) {
    bool all_hold = true;
    for (int64_t i = begin; i < end; ++i) all_hold &= holds(i);
    return all_hold;
  }
  static bool AllHold(const InRange& range, int64_t begin, int64_t end);

  ScratchAllocator& scratch_;
  std::unique_ptr<ThreadPool> threads_;
};

template <class Args>
using Implement = Implementation<Device, Args>;

// Where part `part` of [0, size) begins, of `parts` that differ in length by at most one.
inline int64_t PartBegin(int64_t size, int64_t parts, int64_t part) {
  return Cuts{size, parts}.Begin(part);
}

template <class Predicate>
Selection Device::Select(int64_t size, Predicate chosen) {
  const int64_t parts = TasksFor(2.0 * size);
  std::vector<uint32_t> firsts(parts + 1);
  RunTasks(parts, [&](int, int64_t part) {
    const int64_t end = PartBegin(size, parts, part + 1);
    uint32_t count = 0;
    for (int64_t i = PartBegin(size, parts, part); i < end; ++i) count += chosen(i);
    firsts[part + 1] = count;
  });
  std::partial_sum(firsts.begin(), firsts.end(), firsts.begin());

  uint32_t* count = scratch_.Allocate<uint32_t>(int64_t{firsts.back()} + 1);
  uint32_t* positions = count + 1;
  *count = firsts.back();
  RunTasks(parts, [&](int, int64_t part) {
    const uint32_t last = firsts[part + 1];
    int64_t i = PartBegin(size, parts, part);
    // Always store and sometimes advance: a branch here would be unpredictable.
    for (uint32_t next = firsts[part]; next < last; ++i) {
      positions[next] = i;
      next += chosen(i);
    }
  });
  return {positions, count};
}

}  // namespace tso::cpu
