// Rank attention as small matrix products, one block at a time.
#include "cc/cpu/device.h"
#include "cc/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/rank_attention.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {
namespace {

// A product is kPanelRows by kPanelVectors at a time: that fills three quarters of the registers.
constexpr int kPanelRows = 6;
constexpr int kPanelVectors = HWY_MAX_BYTES >= 64 ? 4 : 2;

// Adds `left [kPanelRows, depth] @ right [depth, width]` to `rows`, which may repeat. `width` is
// whole vectors, and `left` is read through its two strides, so it can be a transpose.
template <class A>
struct Panel {
  const A* left;
  int64_t row_stride, depth_stride;
  const A* right;
  int64_t depth, width;

  HWY_NOINLINE void AddTo(A* const (&rows)[kPanelRows]) const {
    constexpr int64_t kStep = kPanelVectors * kLanes<A>;
    int64_t col = 0;
    for (; col + kStep <= width; col += kStep) AddColumns<kPanelVectors>(rows, col);
    for (; col < width; col += kLanes<A>) AddColumns<1>(rows, col);
  }

  template <int kVectors>
  HWY_INLINE void AddColumns(A* const (&rows)[kPanelRows], int64_t col) const {
    const Tag<A> d;
    Vec<A> sums[kPanelRows][kVectors];
    for (auto& row : sums) {
      for (Vec<A>& sum : row) sum = hn::Zero(d);
    }
    for (int64_t k = 0; k < depth; ++k) {
      Vec<A> factors[kVectors];
      for (int v = 0; v < kVectors; ++v)
        factors[v] = hn::Load(d, right + k * width + col + v * kLanes<A>);
      for (int r = 0; r < kPanelRows; ++r) {
        const Vec<A> scalar = hn::Set(d, left[r * row_stride + k * depth_stride]);
        for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(scalar, factors[v], sums[r][v]);
      }
    }
#pragma GCC unroll kPanelRows
    for (int r = 0; r < kPanelRows; ++r) {
      for (int v = 0; v < kVectors; ++v) {
        A* to = rows[r] + col + v * kLanes<A>;
        hn::Store(hn::Load(d, to) + sums[r][v], d, to);
      }
    }
  }
};

// The blocks in the Accum type, each `depth` rows of `stride` columns, transposed if asked.
template <class T>
const Accum<T>* PackBlocks(Device& device, const RankAttentionArgs& args, int64_t stride) {
  const int64_t depth = args.x.cols, width = args.out.cols;
  auto* packed = device.scratch().Allocate<Accum<T>>(args.table.blocks() * depth * stride);
  device.ForEachRange(args.table.blocks() * depth, stride, [&](int, int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t k = row % depth;
      const T* from = args.blocks.Row<T>(0) + (row - k) * width + (args.transposed ? k : k * width);
      const int64_t step = args.transposed ? depth : 1;
      Accum<T>* to = packed + row * stride;
      for (int64_t col = 0; col < width; ++col) to[col] = Widen(from[col * step]);
      std::fill(to + width, to + stride, 0);
    }
  });
  return packed;
}

template <class T>
void MultiplyPairsOf(Device& device, const PairRuns& pairs, const RankAttentionArgs& args) {
  using A = Accum<T>;
  constexpr int64_t kTileRows = Device::kPairTileRows;
  const int64_t depth = args.x.cols, width = args.out.cols, stride = RoundUp(width, kLanes<T>);
  const int64_t blocks = args.table.blocks();
  const uint32_t* sources = args.transposed ? pairs.items : pairs.neighbours;
  const uint32_t* targets = args.transposed ? pairs.neighbours : pairs.items;
  const int64_t last_pair = int64_t{pairs.runs.starts[pairs.runs.count]} - 1;
  const A* packed = PackBlocks<T>(device, args, stride);
  // One more row takes what a panel computes past the end of a run.
  const auto tiles = device.AllocatePerWorker<A>((std::min(kTileRows, args.out.rows) + 1) * stride);
  const auto lefts = device.AllocatePerWorker<A>(kPanelRows * depth);

  device.RunTasks(CeilDiv(args.out.rows, kTileRows), [&](int worker, int64_t tile) HWY_ATTR {
    const int64_t first_row = tile * kTileRows;
    const int64_t num_rows = std::min(kTileRows, args.out.rows - first_row);
    A* sums = tiles[worker];
    A* left = lefts[worker];
    std::fill_n(sums, (num_rows + 1) * stride, 0);
    std::fill_n(left, kPanelRows * depth, 0);
    for (int64_t block = 0; block < blocks; ++block) {
      const uint32_t* run = pairs.runs.starts + tile * blocks + block;
      const Panel<A> panel{left, depth, 1, packed + block * depth * stride, depth, stride};
      for (int64_t e = run[0]; e < run[1]; e += kPanelRows) {
        A* rows[kPanelRows];
        for (int r = 0; r < kPanelRows; ++r) {
          const bool used = e + r < run[1];
          rows[r] = sums + (used ? targets[e + r] - first_row : num_rows) * stride;
          if (used) ConvertRow(args.x.Row<T>(sources[e + r]), left + r * depth, depth);
          PrefetchTile(args.x.Row<T>(sources[std::min(e + r + kPanelRows, last_pair)]), depth);
        }
        panel.AddTo(rows);
      }
    }
    for (int64_t r = 0; r < num_rows; ++r) {
      ConvertRow(sums + r * stride, args.out.Row<T>(first_row + r), width);
    }
  });
}

// A task owns a band of one block's rows, and takes all the block's pairs in batches.
template <class T>
void SumOuterProductsOf(Device& device, const PairRuns& pairs, const RankBlocksGradArgs& args) {
  using A = Accum<T>;
  constexpr int64_t kBandRows = 8 * kPanelRows, kBatch = 64;
  const int64_t features = args.x.cols, width = args.out.cols, stride = RoundUp(width, kLanes<T>);
  const int64_t bands = CeilDiv(features, kBandRows);
  const auto all_sums = device.AllocatePerWorker<A>(kBandRows * stride);
  const auto lefts = device.AllocatePerWorker<A>(kBatch * kBandRows);
  const auto rights = device.AllocatePerWorker<A>(kBatch * stride);

  device.RunTasks(args.table.blocks() * bands, [&](int worker, int64_t task) HWY_ATTR {
    const int64_t block = task / bands, first_row = task % bands * kBandRows;
    const int64_t num_rows = std::min(kBandRows, features - first_row);
    A *sums = all_sums[worker], *left = lefts[worker], *right = rights[worker];
    std::fill_n(sums, kBandRows * stride, 0);
    std::fill_n(left, kBatch * kBandRows, 0);
    std::fill_n(right, kBatch * stride, 0);
    const int64_t end = pairs.runs.starts[block + 1];
    for (int64_t e = pairs.runs.starts[block]; e < end; e += kBatch) {
      const int64_t depth = std::min(kBatch, end - e);
      for (int64_t k = 0; k < depth; ++k) {
        ConvertRow(args.x.Row<T>(pairs.neighbours[e + k]) + first_row, left + k * kBandRows,
                   num_rows);
        ConvertRow(args.grad.Row<T>(pairs.items[e + k]), right + k * stride, width);
      }
      for (int64_t row = 0; row < num_rows; row += kPanelRows) {
        // Each panel fetches its share of the next batch.
        const int64_t ahead = e + kBatch + row * kBatch / num_rows;
        for (int64_t k = ahead; k < std::min(ahead + CeilDiv(kPanelRows * kBatch, num_rows), end);
             ++k) {
          PrefetchTile(args.x.Row<T>(pairs.neighbours[k]) + first_row, num_rows);
          PrefetchTile(args.grad.Row<T>(pairs.items[k]), width);
        }
        A* rows[kPanelRows];
        for (int r = 0; r < kPanelRows; ++r) rows[r] = sums + (row + r) * stride;
        Panel<A>{left + row, 1, kBandRows, right, depth, stride}.AddTo(rows);
      }
    }
    for (int64_t r = 0; r < num_rows; ++r) {
      ConvertRow(sums + r * stride, args.out.Row<T>(block * features + first_row + r), width);
    }
  });
}

}  // namespace

void MultiplyPairs(Device& device, const PairRuns& pairs, const RankAttentionArgs& args) {
  VisitFloat(args.x.dtype,
             [&](auto element) { MultiplyPairsOf<decltype(element)>(device, pairs, args); });
}

void SumOuterProducts(Device& device, const PairRuns& pairs, const RankBlocksGradArgs& args) {
  VisitFloat(args.x.dtype,
             [&](auto element) { SumOuterProductsOf<decltype(element)>(device, pairs, args); });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void Device::MultiplyPairs(const PairRuns& pairs, const RankAttentionArgs& args) {
  TSO_DISPATCH(MultiplyPairs)(*this, pairs, args);
}

void Device::SumOuterProducts(const PairRuns& pairs, const RankBlocksGradArgs& args) {
  TSO_DISPATCH(SumOuterProducts)(*this, pairs, args);
}

}  // namespace tso::cpu
#endif
