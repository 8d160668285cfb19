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
      : sorted_(sorted), starts_(starts), var_(update.var.Row<float>(0)), width_(update.var.cols) {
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

  // Summing works in the cache, so it also fetches the rows that a later batch will step.
  HWY_NOINLINE void Write(int64_t first, int64_t last, float* sums) const {
    const RowSums local = *this;  // No store can alias a copy.
    ForEachTile<float, 8>(width_, [&](auto tile) HWY_ATTR {
      float* sum = sums;
      for (int64_t run = first; run < last; ++run, sum += local.stride()) {
        const float* later =
            local.var_ + local.Row(Min(run + kMaxBatchRows, local.count_ - 1)) * local.width_;
        PrefetchRow(later + tile.first,
                    Min(tile.kVectors * kLanes<float>, local.width_ - tile.first));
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
    const float* grads = sorted_.grads + tile.first;
    for (int v = 0; v < Tile::kVectors; ++v) totals[v] = hn::Zero(Tag<float>());
    for (int64_t e = begin; e < end; ++e) {
      const Term later = sorted_.terms[Min(e + kTermsAhead, sorted_.count - 1)];
      PrefetchTile(grads + later.offset, Tile::kVectors * kLanes<float>);
      const float* grad = grads + sorted_.terms[e].offset;
      for (int v = 0; v < Tile::kVectors; ++v) {
        totals[v] += LoadWide(grad + v * kLanes<float>, tile.count);
      }
    }
  }

  SortedTerms sorted_;
  const uint32_t* starts_;
  const float* var_;
  int64_t width_, count_;
};

template <class Rule>
HWY_NOINLINE void StepAll(const RowUpdate update, const Rule rule, const RowSums rows,
                          float* sums) {
  const int64_t width = update.var.cols, stride = rows.stride();
  // The sums of a batch stay in the first cache.
  const int64_t batch = std::clamp<int64_t>(1024 / width, 2, kMaxBatchRows);
  for (int64_t first = 0; first < rows.count(); first += batch) {
    const int64_t count = Min(batch, rows.count() - first);
    rows.Write(first, first + count, sums);
    [[maybe_unused]] float squares[kMaxBatchRows] = {}, states[kMaxBatchRows] = {};
    [[maybe_unused]] SgdRule<float> rule_of_row[kMaxBatchRows];
    if constexpr (Rule::kHasRowState) {
      for (int64_t k = 0; k < count; ++k) {
        squares[k] = SumOfSquares(sums + k * stride, width);
        states[k] = update.RowState(rows.Row(first + k));
      }
      // The compiler takes the roots and quotients of the whole batch in vectors.
#pragma GCC unroll 1
      for (int k = 0; k < kMaxBatchRows; ++k)
        rule_of_row[k] = rule.ForRow(squares[k] / width, states[k]);
    }
    for (int64_t k = 0; k < count; ++k) {
      PrefetchSlots<float, Rule>(update, rows.Row(Min(first + k + 2 * batch, rows.count() - 1)));
      if (update.skip_zero_rows && IsZero(sums + k * stride, width)) continue;
      const int64_t row = rows.Row(first + k);
      if constexpr (Rule::kHasRowState) {
        update.RowState(row) = states[k];
        StepRow<float>(update, rule_of_row[k], row, sums + k * stride);
      } else {
        StepRow<float>(update, rule, row, sums + k * stride);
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
