// Sums the sorted terms of a float32 variable and steps its rows, on the calling thread.
// step_tables.cc shares the tables among threads.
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
  RowSums(const SortedTerms& sorted, uint32_t* buffer)
      : sorted_(sorted), starts_(buffer), rows_(buffer + sorted.count + 1) {
    int64_t count = 0;
    uint32_t previous = ~sorted.terms[0].row;
    for (int64_t e = 0; e < sorted.count; ++e) {
      const uint32_t row = sorted.terms[e].row;
      starts_[count] = e;
      rows_[count] = row - sorted.first_row;
      count += row != std::exchange(previous, row);
    }
    starts_[count_ = count] = sorted.count;
  }

  int64_t count() const { return count_; }
  HWY_INLINE int64_t Row(int64_t run) const { return rows_[run]; }

  HWY_INLINE void Write(int64_t run, int64_t width, float* sum) const {
    ForEachTile<float, 8>(
        width, [&](auto tile) HWY_ATTR { WriteTile(starts_[run], starts_[run + 1], tile, sum); });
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
  uint32_t *starts_, *rows_;
  int64_t count_;
};

// Where `Width` is a constant, a row's loops unroll, and the processor works on several rows at
// once.
template <class Width, class Rule>
HWY_NOINLINE HWY_FLATTEN void StepAll(RowUpdate update, Width width, const Rule rule,
                                      const RowSums rows, float* sum) {
  constexpr int64_t kRowsAhead = 16, kLongestPrefetch = 128;
  update.var.cols = width;  // The same number, but now the compiler knows it.
  for (int64_t run = 0; run < rows.count(); ++run) {
    const int64_t row = rows.Row(run), later = rows.Row(Min(run + kRowsAhead, rows.count() - 1));
    PrefetchRow(update.var.Row<float>(later), Min<int64_t>(width, kLongestPrefetch));
    PrefetchSlots<float, Rule>(update, later);
    rows.Write(run, width, sum);
    StepSummedRow<float>(update, rule, row, sum);
  }
}

}  // namespace

void StepSorted(const RowUpdate& update, const SortedTerms& sorted, uint32_t* buffer, float* sum) {
  if (sorted.count == 0) return;
  const RowSums rows(sorted, buffer);
  VisitRule<float>(update.rule, update.settings, [&](auto rule) HWY_ATTR {
    VisitSize<16, 32, 64, 128>(
        update.var.cols, [&](auto width) HWY_ATTR { StepAll(update, width, rule, rows, sum); });
  });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void StepSorted(const RowUpdate& update, const SortedTerms& sorted, uint32_t* buffer, float* sum) {
  TSO_DISPATCH(StepSorted)(update, sorted, buffer, sum);
}

}  // namespace tso::cpu
#endif
