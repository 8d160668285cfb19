// Tiles of dot products between the rows that a block of threads owns and some others.
#pragma once

#include "cc/core/block.h"
#include "cuda/tile_product.cuh"

namespace tso::cuda {

template <class A>
struct ScoreTile : TileProduct<A> {
  using Product = TileProduct<A>;
  static constexpr int kOwn = Product::kRows, kOthers = Product::kCols;

  struct Shared {
    typename Product::Shared operands;
    A scores[kOwn][kOthers + 1];
  };

  int own, others;

  __device__ ScoreTile(Shared& shared, Block<const A> own_rows, Block<const A> other_rows)
      : own(own_rows.rows), others(other_rows.rows) {
    this->Add(
        shared.operands, own_rows.cols, own, others,
        [&](int64_t k, int row) { return own_rows[row] + k; }, true,
        [&](int64_t k, int other) { return other_rows[other] + k; }, true);
  }

  // Calls `visit(row, other, score)` for the scores that this thread holds.
  template <class Visitor>
  __device__ void ForEachScore(Visitor visit) {
    this->ForEachSum([&](int row, int other, A& score) {
      if (row < own && other < others) visit(row, other, score);
    });
  }

  // The same, with the score of that pair in a second tile as a fourth argument.
  template <class Visitor>
  __device__ void ForEachScoreWith(ScoreTile& second, Visitor visit) {
    this->ForEachPlace([&](int row, int other, int r, int c) {
      if (row < own && other < others) visit(row, other, this->sums[r][c], second.sums[r][c]);
    });
  }

  // Shows every thread all scores. It first waits until the last ones have been read.
  __device__ void Publish(Shared& shared) {
    __syncthreads();
    ForEachScore([&](int row, int other, A& score) { shared.scores[row][other] = score; });
    __syncthreads();
  }

  // Takes the scores for weights, and adds the weighted rows of the others to `out`. An element
  // of it is always this thread's, so calls need no barrier between them.
  __device__ void AddWeighted(Shared& shared, Block<const A> of_others, Block<A> out) {
    Publish(shared);
    for (int64_t first = 0; first < out.cols; first += Product::kCols) {
      Product product;
      product.Add(
          shared.operands, others, own, out.cols - first,
          [&](int64_t other, int row) { return &shared.scores[row][other]; }, true,
          [&](int64_t other, int col) { return of_others[other] + first + col; }, false);
      product.ForEachSum([&](int row, int col, A& sum) {
        if (row < own && first + col < out.cols) out[row][first + col] += sum;
      });
    }
  }
};

// The logarithm of each own row's sum of `exp(logit(row, other, score))`, as `out[row][0]`.
template <class A, class Logit, class Tile = ScoreTile<A>>
__device__ void WriteLogSums(typename Tile::Shared& shared, Block<const A> own,
                             Block<const A> others, Logit logit, Block<A> out) {
  // Not -inf, which a masked logit could not be compared with.
  constexpr A kLowest = sizeof(A) == sizeof(float) ? -0x1.fffffep127 : -0x1.fffffffffffffp1023;
  A highest[Tile::kOwnRows], sums[Tile::kOwnRows] = {};
  for (A& each : highest) each = kLowest;
  const auto absorb = [&](int r, A top, A sum) {
    const A shrinkage = std::exp(-std::abs(top - highest[r]));
    sums[r] = top > highest[r] ? sums[r] * shrinkage + sum : sums[r] + sum * shrinkage;
    highest[r] = Max(highest[r], top);
  };
  for (int64_t first = 0; first < others.rows; first += Tile::kOthers) {
    Tile tile(shared, own, others.Rows(first, Tile::kOthers));
    tile.ForEachPlace([&](int row, int other, int r, int c) {
      if (row < tile.own && other < tile.others) {
        absorb(r, logit(row, first + other, tile.sums[r][c]), 1);
      }
    });
  }
#pragma unroll
  for (int r = 0; r < Tile::kOwnRows; ++r) {
    for (int distance = Tile::kSide / 2; distance > 0; distance /= 2) {
      const A top = __shfl_xor_sync(~0u, highest[r], distance);
      absorb(r, top, __shfl_xor_sync(~0u, sums[r], distance));
    }
    const int row = threadIdx.x / Tile::kSide + r * Tile::kSide;
    if (threadIdx.x % Tile::kSide == 0 && row < own.rows) {
      *out[row] = highest[r] + std::log(sums[r]);
    }
  }
}

}  // namespace tso::cuda
