// Rank attention as small matrix products, one block of weights at a time. For the output, a task
// takes a tile of the items. For the weights' gradient, it takes a band of one block's rows.
#include "cc/engine/rank_attention.h"
#include "cc/cpu/device.h"
#include "cc/cpu/simd/dispatch.h"
#include "cc/engine/typed_products.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/rank_attention.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/simd/panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

// This many output rows are summed at a time, and stay in cache.
constexpr int64_t kTileRows = 256;

namespace {

// The blocks one after another, each as Strips in the Accum type, and transposed if asked.
template <class T>
Accum<T>* PackBlocks(Device& device, const PairProducts& args, int64_t blocks, int64_t stride) {
  using A = Accum<T>;
  const int64_t depth = args.x.cols, width = args.out.cols, rows = blocks * depth;
  A* packed = device.scratch().Allocate<A>(rows * stride);
  const auto columns = device.AllocatePerWorker<T>(width);
  device.ForEachRange(rows, stride, [&](int worker, int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t k = row % depth;
      const T* block = args.blocks.Row<T>(0) + (row - k) * width;
      T* column = columns[worker];
      for (int64_t col = 0; args.transposed && col < width; ++col) {
        column[col] = block[col * depth + k];
      }
      Strips<A>{packed + (row - k) * stride, depth, width}.SetRow(
          k, args.transposed ? column : block + k * width);
    }
  });
  return packed;
}

template <class T>
void MultiplyPairsOf(Device& device, const PairRuns& pairs, const PairProducts& args) {
  using A = Accum<T>;
  constexpr int64_t kCachedBytes = 1 << 17, kMaxBatch = 16 * kPanelRows;
  const int64_t depth = args.x.cols, width = args.out.cols, stride = RoundUp(width, kLanes<T>);
  const int64_t blocks = pairs.blocks;
  const uint32_t* sources = args.transposed ? pairs.items : pairs.neighbours;
  const uint32_t* targets = args.transposed ? pairs.neighbours : pairs.items;
  const int64_t last_pair = int64_t{pairs.runs.starts[pairs.runs.count]} - 1;
  A* packed = PackBlocks<T>(device, args, blocks, stride);
  // A block that would leave the cache is read once for many pairs. Otherwise a batch is one panel,
  // whose product hides the wait for the next one's rows.
  const bool cached = depth * stride * sizeof(A) <= kCachedBytes;
  const int64_t batch =
      std::min(cached ? kPanelRows : kMaxBatch, RoundUp(last_pair + 1, kPanelRows));
  // One more row takes what a panel computes past the end of a run.
  const auto tiles = device.AllocatePerWorker<A>((std::min(kTileRows, args.out.rows) + 1) * stride);
  const auto lefts = device.AllocatePerWorker<A>(batch * depth);

  device.RunTasks(CeilDiv(args.out.rows, kTileRows), [&](int worker, int64_t tile) HWY_ATTR {
    const int64_t first_row = tile * kTileRows;
    const int64_t num_rows = std::min(kTileRows, args.out.rows - first_row);
    A* sums = tiles[worker];
    A* left = lefts[worker];
    std::fill_n(sums, (num_rows + 1) * stride, 0);
    std::fill_n(left, batch * depth, 0);
    for (int64_t block = 0; block < blocks; ++block) {
      const uint32_t* run = pairs.runs.starts + tile * blocks + block;
      const Strips<A> right{packed + block * depth * stride, depth, width};
      for (int64_t e = run[0]; e < run[1]; e += batch) {
        const int64_t count = std::min(batch, run[1] - e);
        A* rows[kMaxBatch];
        for (int64_t r = 0; r < RoundUp(count, kPanelRows); ++r) {
          rows[r] = sums + (r < count ? targets[e + r] - first_row : num_rows) * stride;
          if (r < count) ConvertRow(args.x.Row<T>(sources[e + r]), left + r * depth, depth);
          PrefetchTile(args.x.Row<T>(sources[std::min(e + r + kPanelRows, last_pair)]), depth);
        }
        MatrixProduct<A>{left, depth, 1, right, depth}.AddTo(rows, count);
      }
    }
    for (int64_t r = 0; r < num_rows; ++r) {
      ConvertRow(sums + r * stride, args.out.Row<T>(first_row + r), width);
    }
  });
}

// A task owns a band of one block's rows, and takes all the block's pairs in batches.
template <class T>
void SumOuterProductsOf(Device& device, const PairRuns& pairs, const OuterProducts& args) {
  using A = Accum<T>;
  constexpr int64_t kBandRows = 8 * kPanelRows, kBatch = 64;
  const int64_t features = args.x.cols, width = args.out.cols, stride = RoundUp(width, kLanes<T>);
  const int64_t bands = CeilDiv(features, kBandRows);
  const auto all_sums = device.AllocatePerWorker<A>(kBandRows * stride);
  const auto lefts = device.AllocatePerWorker<A>(kBatch * kBandRows);
  const auto rights = device.AllocatePerWorker<A>(kBatch * stride);

  device.RunTasks(pairs.blocks * bands, [&](int worker, int64_t task) HWY_ATTR {
    const int64_t block = task / bands, first_row = task % bands * kBandRows;
    const int64_t num_rows = std::min(kBandRows, features - first_row);
    A *sums = all_sums[worker], *left = lefts[worker];
    const Strips<A> right{rights[worker], kBatch, width};
    std::fill_n(sums, kBandRows * stride, 0);
    std::fill_n(left, kBatch * kBandRows, 0);
    const int64_t end = pairs.runs.starts[block + 1];
    for (int64_t e = pairs.runs.starts[block]; e < end; e += kBatch) {
      const int64_t depth = std::min(kBatch, end - e);
      for (int64_t k = 0; k < depth; ++k) {
        ConvertRow(args.x.Row<T>(pairs.neighbours[e + k]) + first_row, left + k * kBandRows,
                   num_rows);
        right.SetRow(k, args.grad.Row<T>(pairs.items[e + k]));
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
        MatrixProduct<A>{left + row, 1, kBandRows, right, depth}.AddTo(rows, kPanelRows);
      }
    }
    for (int64_t r = 0; r < num_rows; ++r) {
      ConvertRow(sums + r * stride, args.out.Row<T>(block * features + first_row + r), width);
    }
  });
}

}  // namespace

void MultiplyPairs(Device& device, const PairRuns& pairs, const PairProducts& args) {
  VisitFloat(args.x.dtype,
             [&](auto element) { MultiplyPairsOf<decltype(element)>(device, pairs, args); });
}

void SumOuterProducts(Device& device, const PairRuns& pairs, const OuterProducts& args) {
  VisitFloat(args.x.dtype,
             [&](auto element) { SumOuterProductsOf<decltype(element)>(device, pairs, args); });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void MultiplyPairs(Device& device, const PairRuns& pairs, const PairProducts& args) {
  TSO_DISPATCH(MultiplyPairs)(device, pairs, args);
}

void SumOuterProducts(Device& device, const PairRuns& pairs, const OuterProducts& args) {
  TSO_DISPATCH(SumOuterProducts)(device, pairs, args);
}

const Implement<RankAttentionArgs> kRankAttention(engine::Run<HWY_NAMESPACE::kTileRows>);
const Implement<RankBlocksGradArgs> kRankBlocksGrad(engine::Run);
const Implement<TypedProductsArgs> kTypedProducts(engine::Run<HWY_NAMESPACE::kTileRows>);
const Implement<TypedBlocksGradArgs> kTypedBlocksGrad(engine::Run);

}  // namespace tso::cpu
#endif
