// Rank attention as tiled products, whose operands are gathered straight into shared memory. For
// the output, a block of threads takes a tile of the items. For the weights' gradient, it takes a
// part of one block's pairs, and the parts are added in order.
#include <algorithm>

#include "cc/engine/rank_attention.h"
#include "cc/engine/typed_products.h"
#include "cuda/tile_product.cuh"

namespace tso::cuda {
namespace {

// The rows that one block of threads sums in shared memory.
constexpr int64_t kPairTileRows = 64;

// Left alone, the compiler keeps every address of a tile in registers, and one block fills an SM.
// Then nothing runs while it waits at a barrier. With three blocks, half types would spill.
template <class T>
constexpr int kBlocksPerSm = kIsHalf<T> ? 2 : 3;

// Adds the products of one batch of pairs to the rows that they belong to. Several may share a row,
// so each element has one owner, which takes them in order.
template <class A, class Tile = TileProduct<A>>
__device__ void AddToTargets(Tile& product, typename Tile::Shared& shared, const uint32_t* targets,
                             int count, A (&sums)[kPairTileRows][Tile::kCols]) {
  static_assert(Tile::kRows <= Tile::kDepth, "the products reuse the room of the right operand");
  constexpr int kOwners = kBlockThreads / Tile::kCols;
  product.ForEachSum([&](int row, int col, A& sum) { shared.right[row][col] = sum; });
  __syncthreads();
  const int col = threadIdx.x % Tile::kCols, owner = threadIdx.x / Tile::kCols;
  for (int pair = 0; pair < count; ++pair) {
    const int row = targets[pair] % kPairTileRows;
    if (row % kOwners == owner) sums[row][col] += shared.right[pair][col];
  }
  __syncthreads();
}

// A block of threads owns a tile of the output, and goes through the weight blocks in order.
template <class T>
__global__ void __launch_bounds__(kBlockThreads, kBlocksPerSm<T>)
    MultiplyPairsKernel(PairRuns pairs, PairProducts args) {
  using A = Accum<T>;
  using Tile = TileProduct<A>;
  constexpr int kTileRows = kPairTileRows, kOwners = kBlockThreads / Tile::kCols;
  __shared__ typename Tile::Shared shared;
  __shared__ A sums[kTileRows][Tile::kCols];

  const int64_t depth = args.x.cols, width = args.out.cols, blocks = pairs.blocks;
  const uint32_t* sources = args.transposed ? pairs.items : pairs.neighbours;
  const uint32_t* targets = args.transposed ? pairs.neighbours : pairs.items;
  const int64_t depth_step = args.transposed ? 1 : width, col_step = args.transposed ? depth : 1;
  // A thread clears, adds to and stores the same elements of `sums`, so they need no barrier.
  const int own_col = threadIdx.x % Tile::kCols, owner = threadIdx.x / Tile::kCols;

  for (int64_t first_col = int64_t{blockIdx.y} * Tile::kCols; first_col < width;
       first_col += gridDim.y * Tile::kCols) {
    for (int row = owner; row < kTileRows; row += kOwners) sums[row][own_col] = 0;
    for (int64_t block = 0; block < blocks; ++block) {
      const uint32_t* run = pairs.runs.starts + blockIdx.x * blocks + block;
      const T* weights = args.blocks.Row<T>(0) + block * depth * width + first_col * col_step;
      for (int64_t e = run[0]; e < run[1]; e += Tile::kRows) {
        const int count = Min<int64_t>(run[1] - e, Tile::kRows);
        Tile product;
        product.Add(
            shared, depth, count, width - first_col,
            [&](int64_t k, int pair) { return args.x.Row<T>(sources[e + pair]) + k; }, true,
            [&](int64_t k, int col) { return weights + k * depth_step + col * col_step; },
            args.transposed);
        AddToTargets<A>(product, shared, targets + e, count, sums);
      }
    }
    for (int row = owner; row < kTileRows; row += kOwners) {
      const int64_t item = int64_t{blockIdx.x} * kTileRows + row;
      if (item < args.out.rows && first_col + own_col < width) {
        args.out.Row<T>(item)[first_col + own_col] = Narrow<T>(sums[row][own_col]);
      }
    }
  }
}

// A block of threads sums one of `parts` stretches of a weight block's pairs, for one tile.
template <class T>
__global__ void __launch_bounds__(kBlockThreads, kBlocksPerSm<T>)
    SumOuterProductsKernel(PairRuns pairs, OuterProducts args, int64_t parts, Accum<T>* partials) {
  using A = Accum<T>;
  using Tile = TileProduct<A>;
  __shared__ typename Tile::Shared shared;

  const int64_t features = args.x.cols, width = args.out.cols,
                bands = CeilDiv(features, Tile::kRows);
  const int64_t part = blockIdx.x % parts, block = blockIdx.x / parts / bands;
  const int64_t first_row = blockIdx.x / parts % bands * Tile::kRows;
  const int64_t length = pairs.runs.Length(block),
                begin = pairs.runs.starts[block] + length * part / parts;
  const int64_t count = length * (part + 1) / parts - length * part / parts;
  A* out = partials + part * args.out.size() + (block * features + first_row) * width;

  for (int64_t first_col = int64_t{blockIdx.y} * Tile::kCols; first_col < width;
       first_col += gridDim.y * Tile::kCols) {
    Tile product;
    product.Add(
        shared, count, features - first_row, width - first_col,
        [&](int64_t k, int row) {
          return args.x.Row<T>(pairs.neighbours[begin + k]) + first_row + row;
        },
        false,
        [&](int64_t k, int col) {
          return args.grad.Row<T>(pairs.items[begin + k]) + first_col + col;
        },
        false);
    product.ForEachSum([&](int row, int col, A& sum) {
      if (first_row + row < features && first_col + col < width)
        out[row * width + first_col + col] = sum;
    });
  }
}

template <class T>
struct AddParts {
  const Accum<T>* partials;
  int64_t parts;
  Matrix out;

  __device__ void operator()(int64_t cell) const {
    Accum<T> sum = 0;
    for (int64_t part = 0; part < parts; ++part) sum += partials[part * out.size() + cell];
    out.Row<T>(0)[cell] = Narrow<T>(sum);
  }
};

}  // namespace

void MultiplyPairs(Device& device, const PairRuns& pairs, const PairProducts& args) {
  VisitFloat(args.x.dtype, [&](auto element) {
    using T = decltype(element);
    device.Launch(MultiplyPairsKernel<T>, CeilDiv(args.out.rows, kPairTileRows),
                  CeilDiv(args.out.cols, TileProduct<Accum<T>>::kCols), pairs, args);
  });
}

void SumOuterProducts(Device& device, const PairRuns& pairs, const OuterProducts& args) {
  if (args.out.size() == 0) return;
  // There are too few tiles to fill a GPU, so the pairs are split too, as far as memory allows.
  constexpr int64_t kPairsPerPart = 256, kMaxParts = 256, kMaxPartials = 1 << 23;
  const int64_t blocks = pairs.blocks;
  const int64_t parts = std::max<int64_t>(std::min({pairs.runs.max_entries / blocks / kPairsPerPart,
                                                    kMaxPartials / args.out.size(), kMaxParts}),
                                          1);
  VisitFloat(args.x.dtype, [&](auto element) {
    using T = decltype(element);
    using Tile = TileProduct<Accum<T>>;
    auto* partials = device.scratch().Allocate<Accum<T>>(parts * args.out.size());
    device.Launch(SumOuterProductsKernel<T>, blocks * CeilDiv(args.x.cols, Tile::kRows) * parts,
                  CeilDiv(args.out.cols, Tile::kCols), pairs, args, parts, partials);
    device.ForEach(args.out.size(), AddParts<T>{partials, parts, args.out});
  });
}

const Implement<RankAttentionArgs> kRankAttention(engine::Run<kPairTileRows>);
const Implement<RankBlocksGradArgs> kRankBlocksGrad(engine::Run);
const Implement<TypedProductsArgs> kTypedProducts(engine::Run<kPairTileRows>);
const Implement<TypedBlocksGradArgs> kTypedBlocksGrad(engine::Run);

}  // namespace tso::cuda
