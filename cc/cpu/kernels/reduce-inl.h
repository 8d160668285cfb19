// The reducing half of the engine. A fold turns some entries of a run into a state, which is one
// row in the Accum type, and a finish turns a whole run's state into its result.
#if defined(TSO_CPU_REDUCE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TSO_CPU_REDUCE_INL_H_
#undef TSO_CPU_REDUCE_INL_H_
#else
#define TSO_CPU_REDUCE_INL_H_
#endif

#include "cc/cpu/device.h"
#include "cc/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

// Longer runs are folded in chunks, so that threads can share them and rounding errors stay small.
inline constexpr int kChunk = 1024;

// The first run of one of `parts` parts that hold about equal work.
inline int64_t FirstRunOfPart(const Runs& runs, int64_t parts, int64_t part) {
  const auto work_before = [&](int64_t run) { return runs.starts[run] + 2 * run; };
  const int64_t wanted = PartBegin(work_before(runs.count), parts, part);
  return std::partition_point(
             runs.starts, runs.starts + runs.count,
             [&](const uint32_t& start) { return work_before(&start - runs.starts) < wanted; }) -
         runs.starts;
}

// `make_fold(worker)` returns an object with `(run, begin, end, state)` and `Merge(later, state)`.
// `finish(run, state)` may read whole vectors of the state.
template <class A, class MakeFold, class Finish>
void ReduceRuns(Device& device, const Runs& runs, int64_t state_size, MakeFold make_fold,
                Finish finish) {
  if (runs.count == 0 || state_size == 0) return;
  const int64_t stride = RoundUp(state_size, kLanes<A>);
  const int64_t entries = runs.starts[runs.count];
  const double cycles_per_entry = 8 + state_size / 4.0;

  std::vector<Chunk> chunks;
  std::vector<uint32_t> partial_of(entries / kChunk);
  for (size_t number = 0; number < partial_of.size(); ++number) {
    const Chunk chunk = FindChunk<kChunk>(runs, number);
    partial_of[number] = chunks.size();
    if (chunk.run >= 0) chunks.push_back(chunk);
  }
  A* partials = device.scratch().Allocate<A>(chunks.size() * stride);
  device.ForEachRange(chunks.size(), kChunk * cycles_per_entry,
                      [&](int worker, int64_t first, int64_t last) HWY_ATTR {
                        auto fold = make_fold(worker);
                        for (int64_t c = first; c < last; ++c) {
                          const Chunk chunk = chunks[c];
                          fold(chunk.run, chunk.begin, chunk.begin + kChunk, partials + c * stride);
                        }
                      });

  const PerWorker<A> states = device.AllocatePerWorker<A>(stride);
  const int64_t parts = device.TasksFor((entries + 2 * runs.count) * cycles_per_entry);
  device.RunTasks(parts, [&](int worker, int64_t part) HWY_ATTR {
    auto fold = make_fold(worker);
    const int64_t last = FirstRunOfPart(runs, parts, part + 1);
    for (int64_t run = FirstRunOfPart(runs, parts, part); run < last; ++run) {
      const int64_t begin = runs.starts[run], end = runs.starts[run + 1];
      const int64_t whole_chunks = end - begin > kChunk ? (end - begin) / kChunk : 0;
      A* state = states[worker];
      fold(run, begin + whole_chunks * kChunk, end, state);
      if (HWY_UNLIKELY(whole_chunks > 0)) {
        A* first = partials + partial_of[begin / kChunk] * stride;
        for (int64_t c = 1; c < whole_chunks; ++c) fold.Merge(first + c * stride, first);
        fold.Merge(state, first);
        state = first;
      }
      finish(run, state);
    }
  });
}

template <class T>
struct ReadRow {
  static constexpr int kMaxVectors = 8;

  const T* table;

  HWY_INLINE void Prefetch(int64_t, int64_t offset, int64_t col, int64_t width) const {
    PrefetchTile(table + offset + col, width);
  }

  template <class Count>
  HWY_INLINE Vec<T> operator()(int64_t, int64_t, int64_t offset, int64_t col, Count count) const {
    return LoadWide(table + offset + col, count);
  }
};

// Covers a row of between one and two vectors in one pass. Some columns are in both.
template <class T>
struct OverlappingTile : Tile<T, 2> {
  int64_t second;

  HWY_INLINE int64_t Col(int vector) const { return vector * second; }
};

// Folds gathered rows, a tile of columns at a time, with the tile in registers.
// `read(run, entry, offset, col, count)` returns the lanes at `col` of the row at `offset`.
template <class T, class Reducer, class Read>
class RowFold {
 public:
  using A = Accum<T>;

  RowFold(const Gather& gather, Read read)
      : rows_(gather.rows),
        num_entries_(gather.runs.starts[gather.runs.count]),
        width_(gather.table.cols),
        read_(read) {}

  HWY_NOINLINE void operator()(int64_t run, int64_t begin, int64_t end, A* state) const {
    if constexpr (std::is_base_of_v<ReadRow<T>, Read>) {
      if (kLanes<T> < width_ && width_ < 2 * kLanes<T>) {
        return FoldTile(run, begin, end, OverlappingTile<T>{{0}, width_ - kLanes<T>}, state);
      }
    }
    ForEachTile<T, Read::kMaxVectors>(
        width_, [&](auto tile) HWY_ATTR { FoldTile(run, begin, end, tile, state); });
  }

  void Merge(const A* later, A* state) const {
    const Tag<T> d;
    for (int64_t col = 0; col < width_; col += kLanes<T>) {
      hn::Store(Combine(Reducer{}, hn::Load(d, state + col), hn::Load(d, later + col)), d,
                state + col);
    }
  }

 private:
  template <class Tile>
  HWY_INLINE void FoldTile(int64_t run, int64_t begin, int64_t end, Tile tile, A* state) const {
    const Tag<T> d;
    Vec<T> totals[Tile::kVectors];
    for (Vec<T>& total : totals) total = hn::Set(d, Reducer::template Identity<A>());
    // Only the last runs have no later entries to fetch. The loop is too tight to test for that.
    const int64_t distance = Min<int64_t>(kPrefetchEntries, num_entries_ - end);
    const uint32_t *const rows = rows_, *const later_rows = rows_ + distance;
    const int64_t width = width_;
    const Read read = read_;
    for (int64_t e = begin; e < end; ++e) {
      read.Prefetch(e + distance, later_rows[e] * width, tile.first, Tile::kVectors * kLanes<T>);
      const int64_t offset = rows[e] * width;
      for (int v = 0; v < Tile::kVectors; ++v) {
        totals[v] = Combine(Reducer{}, totals[v], read(run, e, offset, tile.Col(v), tile.count));
      }
    }
    for (int v = 0; v < Tile::kVectors; ++v) hn::StoreU(totals[v], d, state + tile.Col(v));
  }

  const uint32_t* rows_;
  int64_t num_entries_;
  int64_t width_;
  Read read_;
};

template <class T, class Reducer, class Read, class Finish>
void ReduceRows(Device& device, const Gather& gather, Read read, Finish finish) {
  ReduceRuns<Accum<T>>(
      device, gather.runs, gather.table.cols,
      [&](int) HWY_ATTR { return RowFold<T, Reducer, Read>(gather, read); }, finish);
}

// Stores a state divided by `divisor`, or zeros if that is zero.
template <class T>
HWY_INLINE void StoreQuotient(Accum<T>* state, Accum<T> divisor, T* out, int64_t width) {
  if (divisor == 0) {
    std::fill_n(out, width, T{});
    return;
  }
  if (divisor != 1) {
    if constexpr (std::is_integral_v<T>) {
      for (int64_t col = 0; col < width; ++col) state[col] /= divisor;
    } else {
      const Tag<T> d;
      for (int64_t col = 0; col < width; col += kLanes<T>) {
        hn::Store(hn::Div(hn::Load(d, state + col), hn::Set(d, divisor)), d, state + col);
      }
    }
  }
  ConvertRow(state, out, width);
}

template <class T, class Reducer, class Read>
void ReduceAndStore(Device& device, const Gather& gather, Read read, bool mean, Matrix out) {
  const Runs runs = gather.runs;
  ReduceRows<T, Reducer>(device, gather, read, [=](int64_t run, Accum<T>* state) HWY_ATTR {
    const int64_t length = runs.Length(run);
    PrefetchTile(out.Row<T>(Min(run + 4, runs.count - 1)), Min<int64_t>(out.cols, 128));
    StoreQuotient(state, mean ? length : length > 0, out.Row<T>(run), out.cols);
  });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
