// Plans the step of step_tables.h, and lists and sorts its terms. A task is a table. One that has
// too much of the work is cut into parts by a hash of the row, each of which scans all its ids.
#include "cc/cpu/kernels/step_tables.h"

#include <cmath>
#include <utility>

#include "cc/core/fast_paths.h"
#include "cc/cpu/kernels/direct.h"

namespace tso::cpu {
namespace {

// With more, the repeated scans would cost what the engine's barriers do.
constexpr int64_t kMaxParts = 8;

struct TableWork {
  const CollectionTable* table;
  const RowUpdate* updates;  // One for each shard.
  std::vector<const Feature*> features = {};
  int64_t ids = 0, bags = 0;

  // Gradients that several ids read are copied close together, where the cache holds them.
  bool ReadsInPlace() const {
    const Feature& f = *features[0];
    return features.size() == 1 && (f.HasBagPerId() || (!f.IsRagged() && f.length == 1));
  }
  int64_t CopiedFloats() const { return ReadsInPlace() ? 0 : bags * table->dim; }
};

struct Task {
  const TableWork* work;
  uint32_t part, parts;

  // Neighbouring rows stay together, since their state may share a cache line.
  bool Owns(uint32_t row) const { return uint64_t{row / 16 * 0x9E3779B1} * parts >> 32 == part; }
};

template <class Visitor>
auto VisitIds(const Feature& f, Visitor visit) {
  const Indices& ids = f.ids.values;
  return ids.wide ? visit(static_cast<const int64_t*>(ids.data))
                  : visit(static_cast<const int32_t*>(ids.data));
}

bool HasValidSplits(const Feature& f) {
  bool rise = FirstIdOf(f, 0) == 0 && FirstIdOf(f, f.examples) == f.ids.values.size;
  for (int64_t b = 1; b < f.row_splits.size; ++b) rise &= f.row_splits[b - 1] <= f.row_splits[b];
  return rise;
}

bool HasValidIds(const Feature& f, const CollectionTable& table) {
  if (table.hash.kind() != HashKind::kNone || table.skips_unknown) return true;
  const uint64_t last = table.hash.rows() - 1;
  const int64_t count = f.ids.values.size, padding = f.ids.has_padding ? f.ids.padding_id : 0;
  return VisitIds(f, [=](const auto* ids) {
    uint64_t signs = 0;  // Stated with bits alone, which any instruction set vectorises.
    for (int64_t i = 0; i < count; ++i) {
      const uint64_t id = ids[i], difference = id ^ padding;
      signs |= (id | (last - id)) & (difference | -difference);
    }
    return signs >> 63 == 0;
  });
}

// Collects the terms of a task, in the order of the features and their ids.
class TermList {
 public:
  TermList(const Task& task, Term* terms, float* copies)
      : task_(task), dim_(task.work->table->dim), terms_(terms), copies_(copies) {
    for (const Feature* f : task.work->features) Add(*f);
  }

  int64_t size() const { return size_; }
  const float* grads() const {
    const TableWork& work = *task_.work;
    return work.ReadsInPlace() ? static_cast<const float*>(work.features[0]->vectors) : copies_;
  }

 private:
  void Add(const Feature& f) {
    const SlotHash hash = task_.work->table->hash;
    const bool reads_every_id =
        hash.kind() == HashKind::kNone && !f.ids.has_padding && !task_.work->table->skips_unknown;
    const auto row_or_none = [hash, bag_ids = f.ids](int64_t id) {
      return bag_ids.has_padding && id == bag_ids.padding_id ? hash.rows() : hash(id, 0);
    };
    VisitIds(f, [&](const auto* ids) {
      if (reads_every_id && task_.parts == 1)
        return AddBags<true>(f, ids, [](auto id) { return id; });
      AddBags<false>(f, ids, row_or_none);
    });
  }

  template <bool kKeepsAll, class Id, class RowOf>
  void AddBags(const Feature& f, const Id* ids, RowOf row_of) {
    const Task task = task_;
    const uint32_t rows = task.work->table->hash.rows();
    Term* next = terms_ + size_;
    // Returns whether the id reads a row. It always stores and sometimes advances, with no branch.
    const auto add = [&](int64_t i, uint32_t offset) {
      const uint32_t row = row_of(ids[i]);
      *next = {row, offset};
      next += kKeepsAll || ((row < rows) & task.Owns(row));
      return kKeepsAll || row < rows;
    };
    const bool is_in_place = task.work->ReadsInPlace();
    const float* grads = static_cast<const float*>(f.vectors);
    if (is_in_place && !f.IsRagged() && f.length == 1) {
      const int64_t stride = f.stride ? f.stride : dim_;
      for (int64_t b = 0, count = f.examples; b < count; ++b) add(b, b * stride);
    } else if (f.HasBagPerId()) {
      for (int64_t b = 0; b < f.examples; ++b) {
        const int64_t begin = FirstIdOf(f, b), end = FirstIdOf(f, b + 1);
        const int64_t given = f.stride ? b * f.stride : begin * dim_;
        const int64_t first = is_in_place ? given : Copy(grads + given, (end - begin) * dim_, 1);
        for (int64_t i = begin; i < end; ++i) add(i, first + (i - begin) * dim_);
      }
    } else {
      const int64_t stride = f.stride ? f.stride : dim_;
      for (int64_t b = 0; b < f.examples; ++b) {
        Prefetch(grads + Min(b + kExamplesAhead, f.examples - 1) * stride);
        int64_t found = 0;
        const uint32_t offset = copied_;
        for (int64_t i = FirstIdOf(f, b), end = FirstIdOf(f, b + 1); i < end; ++i) {
          found += add(i, offset);
        }
        Copy(grads + b * stride, dim_, ShareOfEach(f.combiner, found));
      }
    }
    size_ = next - terms_;
  }

  static float ShareOfEach(Combiner combiner, int64_t ids) {
    if (combiner == Combiner::kSum || ids == 0) return 1;
    return 1 / (combiner == Combiner::kMean ? float(ids) : std::sqrt(float(ids)));
  }

  // In a concatenation, one feature's gradients lie too far apart for the hardware to foresee.
  static constexpr int64_t kExamplesAhead = 8;
  [[gnu::always_inline]] void Prefetch(const float* grad) const {
    for (int64_t col = 0; col < Min<int64_t>(dim_, 128); col += 16) __builtin_prefetch(grad + col);
  }

  // Returns where the copy is.
  int64_t Copy(const float* __restrict grad, int64_t count, float share) {
    float* __restrict copy = copies_ + copied_;
    for (int64_t col = 0; col < count; ++col) copy[col] = share * grad[col];
    return std::exchange(copied_, copied_ + count);
  }

  const Task task_;
  const int64_t dim_;
  Term* const terms_;
  float* const copies_;
  int64_t size_ = 0, copied_ = 0;
};

// A stable radix sort by row. It leaves the result in `terms`, and the other buffer in `spare`.
void SortByRow(Term*& terms, Term*& spare, int64_t count, uint32_t rows) {
  constexpr int kMaxDigitBits = 11;  // Their counters and lines fit the first two caches.
  if (std::is_sorted(terms, terms + count, [](Term a, Term b) { return a.row < b.row; })) return;
  const int bits = 32 - __builtin_clz(rows - 1);
  const int passes = CeilDiv(bits, count < 1024 ? 8 : kMaxDigitBits);
  const int digit_bits = CeilDiv(bits, passes);
  const uint32_t mask = (1u << digit_bits) - 1;
  uint32_t next[1 << kMaxDigitBits];
  for (int shift = 0; shift < bits; shift += digit_bits) {
    const Term* __restrict from = terms;
    Term* __restrict to = spare;
    std::fill_n(next, mask + 1, 0);
    for (int64_t i = 0; i < count; ++i) ++next[from[i].row >> shift & mask];
    std::exclusive_scan(next, next + mask + 1, next, 0u);
    for (int64_t i = 0; i < count; ++i) to[next[from[i].row >> shift & mask]++] = from[i];
    std::swap(terms, spare);
  }
}

struct Buffers {
  Term *terms, *spare;
  float *copies, *sums;
};

void RunTask(const Task& task, Buffers own) {
  const CollectionTable& table = *task.work->table;
  const TermList list(task, own.terms, own.copies);
  SortByRow(own.terms, own.spare, list.size(), table.hash.rows());
  const Term *first = own.terms, *end = first + list.size();
  for (size_t s = 0; s < table.shards.size(); ++s) {
    const uint32_t first_row = table.shards[s].first_row, stop = first_row + table.RowsOfShard(s);
    const Term* last = std::partition_point(first, end, [=](Term t) { return t.row < stop; });
    StepSorted(task.work->updates[s], {first, last - first, list.grads(), first_row},
               reinterpret_cast<uint32_t*>(own.spare), own.sums);
    first = last;
  }
}

bool IsSupported(const Feature& f, const CollectionTable& table) {
  const int64_t floats = f.stride ? f.examples * f.stride : f.NumBags() * table.dim;
  return !f.weights && !f.max_length && f.combiner != Combiner::kMax &&
         Max(floats, f.ids.values.size) <= kMaxEntries;
}

// The tables that train and are read, those with the most work first.
std::vector<TableWork> WorkOf(const StepFeaturesArgs& args) {
  std::vector<TableWork> all;
  const RowUpdate* updates = args.updates.data();
  for (const CollectionTable& table : args.collection.tables) {
    all.push_back({&table, updates});
    updates += table.frozen ? 0 : table.shards.size();
  }
  for (const Feature& f : args.collection.features) {
    all[f.table].features.push_back(&f);
    all[f.table].ids += f.ids.values.size;
    all[f.table].bags += f.NumBags();
  }
  const auto is_idle = [](const TableWork& work) { return work.table->frozen || work.ids == 0; };
  all.erase(std::remove_if(all.begin(), all.end(), is_idle), all.end());
  const auto weight = [](const TableWork& work) {
    return std::pair(work.ids * work.table->dim, work.table->hash.rows());
  };
  std::sort(all.begin(), all.end(), [=](auto& a, auto& b) { return weight(a) > weight(b); });
  return all;
}

double CyclesOf(const TableWork& work) { return work.ids * (24 + work.table->dim / 2.0); }

bool AreValid(Device& device, const Collection& collection, int64_t ids) {
  const std::vector<Feature>& features = collection.features;
  std::atomic<bool> valid = true;
  device.ForEachRange(features.size(), 2.0 * ids / features.size(), [&](int, auto begin, auto end) {
    for (int64_t number = begin; number < end; ++number) {
      const Feature& f = features[number];
      if (!HasValidSplits(f) || !HasValidIds(f, collection.tables[f.table])) valid = false;
    }
  });
  return valid;
}

}  // namespace

bool StepByTable(Device& device, const StepFeaturesArgs& args) {
  const Collection& collection = args.collection;
  if (!IsOn(FastPath::kStepByTable)) return false;
  for (const Feature& f : collection.features) {
    if (!IsSupported(f, collection.tables[f.table])) return false;
  }
  const std::vector<TableWork> tables = WorkOf(args);
  double cycles = 0;
  int64_t ids = 0, most_ids = 0, most_copied = 0, widest = 0;
  for (const TableWork& work : tables) {
    cycles += CyclesOf(work);
    ids += work.ids;
    most_ids = Max(most_ids, work.ids);
    most_copied = Max(most_copied, work.CopiedFloats());
    widest = Max(widest, work.table->dim);
  }
  if (Max(most_ids, most_copied) > kMaxEntries) return false;

  // No task has more than half a worker's share, unless every worker has a part of its table.
  const int64_t workers = Min<int64_t>(device.workers(), device.TasksFor(cycles));
  std::vector<Task> tasks;
  for (const TableWork& work : tables) {
    const uint32_t parts = Min<int64_t>(workers, std::ceil(2 * workers * CyclesOf(work) / cycles));
    if (parts > kMaxParts) return false;
    for (uint32_t part = 0; part < parts; ++part) tasks.push_back({&work, part, parts});
  }
  if (!AreValid(device, collection, ids)) return false;

  ScratchAllocator& scratch = device.scratch();
  const PerWorker<Term> terms(scratch, workers, 2 * (most_ids + 1));
  const PerWorker<float> copies(scratch, workers, most_copied);
  const PerWorker<float> sums(scratch, workers, RoundUp(widest, 16));
  std::atomic<size_t> next = 0;
  device.RunTasks(workers, [&](int, int64_t w) {
    const Buffers own{terms[w], terms[w] + most_ids + 1, copies[w], sums[w]};
    for (size_t task = next++; task < tasks.size(); task = next++) RunTask(tasks[task], own);
  });
  return true;
}

// A sparse gradient is a feature with one id for each example.
bool StepByTable(Device& device, const ApplyRowsToEachArgs& args) {
  StepFeaturesArgs features;
  for (const ApplyRowsArgs& step : args.steps) {
    const Matrix& var = step.update.var;
    const bool suits = var.dtype == DType::kFloat32 && var.size() > 0 && var.rows <= kMaxTableRows;
    if (step.dense || !suits) return false;
    Feature f{"", int(features.updates.size()), {step.indices}, {}, step.grad.rows, 1, true};
    f.vectors = const_cast<void*>(step.grad.data);
    features.collection.features.push_back(f);
    features.collection.tables.push_back(
        {SlotHash(HashKind::kNone, 0, var.rows), false, var.cols, {{var.data, 0}}});
    features.updates.push_back(step.update);
  }
  return StepByTable(device, features);
}

}  // namespace tso::cpu
