// Sums the sorted terms of a float32 variable and steps its rows, a batch of rows at a time, on the
// calling thread. step_tables.cc shares the tables among threads.
#include "cc/cpu/kernels/step_tables.h"
#include "cc/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/step_sorted.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/kernels/reduce-inl.h"
#include "cc/cpu/kernels/update-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {
namespace {

// A run of terms for each row.
class RowSums {
 public:
  RowSums(const RowUpdate& update, const SortedTerms& sorted, uint32_t* starts)
      : sorted_(sorted), starts_(starts), width_(update.var.cols) {
    int64_t count = 1;
    starts[0] = 0;
    for (int64_t e = 1; e < sorted.count; ++e) {
      starts[count] = e;
      count += sorted.terms[e].row != sorted.terms[e - 1].row;
    }
    starts[count_ = count] = sorted.count;
  }

  int64_t count() const { return count_; }
  int64_t stride() const { return RoundUp(width_, kLanes<float>); }
  HWY_INLINE int64_t Row(int64_t run) const {
    return sorted_.terms[starts_[run]].row - sorted_.first_row;
  }

  HWY_NOINLINE void Write(int64_t first, int64_t last, float* sums) const {
    const RowSums local = *this;  // No store can alias a copy.
    ForEachTile<float, 8>(width_, [&](auto tile) HWY_ATTR {
      float* sum = sums;
      for (int64_t run = first; run < last; ++run, sum += local.stride()) {
        local.WriteTile(local.starts_[run], local.starts_[run + 1], tile, sum);
      }
    });
  }

 private:
  // A long run is summed in the chunks of reduce-inl.h, for the same bits.
  template <class Tile>
  HWY_INLINE void WriteTile(int64_t begin, int64_t end, Tile tile, float* sum) const {
    const Tag<float> d;
    Vec<float> totals[Tile::kVectors];
    SumTile(begin, Min(begin + kChunk, end), tile, totals);
    for (int v = 0; v < Tile::kVectors; ++v) hn::Store(totals[v], d, sum + tile.Col(v));
    while (HWY_UNLIKELY((begin += kChunk) < end)) {
      SumTile(begin, Min(begin + kChunk, end), tile, totals);
      for (int v = 0; v < Tile::kVectors; ++v) {
        hn::Store(hn::Load(d, sum + tile.Col(v)) + totals[v], d, sum + tile.Col(v));
      }
    }
  }

  template <class Tile>
  HWY_INLINE void SumTile(int64_t begin, int64_t end, Tile tile, Vec<float>* totals) const {
    constexpr int64_t kTermsAhead = 16;
    for (int v = 0; v < Tile::kVectors; ++v) totals[v] = hn::Zero(Tag<float>());
    for (int64_t e = begin; e < end; ++e) {
      const Term later = sorted_.terms[Min(e + kTermsAhead, sorted_.count - 1)];
      PrefetchTile(sorted_.grads + later.offset + tile.first, Tile::kVectors * kLanes<float>);
      const float* grad = sorted_.grads + sorted_.terms[e].offset;
      for (int v = 0; v < Tile::kVectors; ++v)
        totals[v] += LoadWide(grad + tile.Col(v), tile.count);
    }
  }

  SortedTerms sorted_;
  const uint32_t* starts_;
  int64_t width_, count_;
};

template <class Rule>
HWY_NOINLINE void StepAll(const RowUpdate update, const Rule rule, const RowSums rows,
                          float* sums) {
  const int64_t width = update.var.cols, stride = rows.stride();
  // A core drops prefetches beyond the two dozen lines that it can wait for at once.
  const int64_t batch = std::clamp<int64_t>(256 / (width * (1 + Rule::kSlots)), 2, kMaxBatchRows);
  for (int64_t first = 0; first < rows.count(); first += batch) {
    const int64_t count = Min(batch, rows.count() - first);
    rows.Write(first, first + count, sums);
    bool is_skipped[kMaxBatchRows];
    [[maybe_unused]] SgdRule<float> rule_of_row[kMaxBatchRows];
    for (int64_t k = 0; k < count; ++k) {
      is_skipped[k] = update.skip_zero_rows && IsZero(sums + k * stride, width);
      if constexpr (Rule::kHasRowState) {
        if (is_skipped[k]) continue;
        float& state = update.RowState(rows.Row(first + k));
        rule_of_row[k] = rule.ForRow(MeanSquare(sums + k * stride, width), state);
      }
    }
    for (int64_t k = 0; k < count; ++k) {
      PrefetchState<float, Rule>(update, rows.Row(Min(first + k + 2 * batch, rows.count() - 1)));
      if (is_skipped[k]) continue;
      if constexpr (Rule::kHasRowState) {
        StepRow<float>(update, rule_of_row[k], rows.Row(first + k), sums + k * stride);
      } else {
        StepRow<float>(update, rule, rows.Row(first + k), sums + k * stride);
      }
    }
  }
}

}  // namespace

void StepSorted(const RowUpdate& update, const SortedTerms& sorted, uint32_t* starts, float* sums) {
  if (sorted.count == 0) return;
  const RowSums rows(update, sorted, starts);
  VisitRule<float>(update.rule, update.settings,
                   [&](auto rule) HWY_ATTR { StepAll(update, rule, rows, sums); });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void StepSorted(const RowUpdate& update, const SortedTerms& sorted, uint32_t* starts, float* sums) {
  TSO_DISPATCH(StepSorted)(update, sorted, starts, sums);
}

}  // namespace tso::cpu
#endif
