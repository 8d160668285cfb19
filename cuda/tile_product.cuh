// The one matrix product of our kernels, whose operands are gathered into shared memory.
#pragma once

#include <cmath>

#include "cuda/device.cuh"

namespace tso::cuda {

// One block of threads computes `left [kRows, depth] @ right [depth, kCols]`.
template <class A>
struct TileProduct {
  static constexpr int kRows = 32, kDepth = 32, kCols = 256 / sizeof(A);
  static constexpr int kSide = 16;  // The threads form a square.
  static constexpr int kOwnRows = kRows / kSide, kOwnCols = kCols / kSide;

  // The odd row lengths keep a transposing write from landing on one bank.
  struct Shared {
    A left[kDepth][kRows + 1];
    A right[kDepth][kCols + 1];
  };

  A sums[kOwnRows][kOwnCols] = {};

  // Calls `visit(row, col, r, c)` for each of this thread's `sums[r][c]`.
  template <class Visitor>
  __device__ static void ForEachPlace(Visitor visit) {
#pragma unroll
    for (int r = 0; r < kOwnRows; ++r) {
#pragma unroll
      for (int c = 0; c < kOwnCols; ++c)
        visit(threadIdx.x / kSide + r * kSide, threadIdx.x % kSide + c * kSide, r, c);
    }
  }

  template <class Visitor>
  __device__ void ForEachSum(Visitor visit) {
    ForEachPlace([&](int row, int col, int r, int c) { visit(row, col, sums[r][c]); });
  }

  // Neighbouring threads read neighbouring elements: along the depth, or else across it.
  template <int kWidth, class Read>
  __device__ static void Stage(A (&to)[kDepth][kWidth + 1], bool along_depth, int64_t first,
                               int64_t depth, int64_t width, Read read) {
#pragma unroll
    for (int round = 0; round < kDepth * kWidth / kBlockThreads; ++round) {
      const int cell = round * kBlockThreads + threadIdx.x;
      const int k = along_depth ? cell % kDepth : cell / kWidth;
      const int i = along_depth ? cell / kDepth : cell % kWidth;
      to[k][i] = first + k < depth && i < width ? Widen(*read(first + k, i)) : A(0);
    }
  }

  // `left(k, row)` and `right(k, col)` point at elements. Shared memory is free again on return.
  template <class Left, class Right>
  __device__ void Add(Shared& shared, int64_t depth, int64_t rows, int64_t cols, Left left,
                      bool left_along_depth, Right right, bool right_along_depth) {
    for (int64_t first = 0; first < depth; first += kDepth) {
      Stage<kRows>(shared.left, left_along_depth, first, depth, rows, left);
      Stage<kCols>(shared.right, right_along_depth, first, depth, cols, right);
      __syncthreads();
#pragma unroll 8
      for (int k = 0; k < kDepth; ++k) {
        ForEachSum([&](int row, int col, A& sum) {
          sum = std::fma(shared.left[k][row], shared.right[k][col], sum);
        });
      }
      __syncthreads();
    }
  }
};

}  // namespace tso::cuda
