#include "cc/core/rank_attention.h"
#include "tests/cc/arrays.h"

namespace tso::testing {
namespace {

// Ranks in any pair, absent or repeated, and neighbours among the first `popular` items.
Integers RandomTable(int64_t items, int64_t max_rank, int64_t popular) {
  const int64_t width = 2 * max_rank + 1;
  Integers cells = RandomIntegers(items * width, max_rank + 1);
  for (int64_t i = 0; i < items * width; ++i) {
    if (i % width == 0 || i % width % 2 == 1) continue;
    const bool used = cells[i - i % width] > 0 && cells[i - 1] > 0;
    cells[i] = used ? RandomIntegers(1, popular)[0] : -(1 << 30);
  }
  return cells;
}

void CheckRankAttention(DType dtype, int64_t items, int64_t max_rank, int64_t features,
                        int64_t units, int64_t popular) {
  SetContext(
      Message(Name(dtype), ", N ", items, ", R ", max_rank, ", F ", features, ", C ", units));
  const Integers cells = RandomTable(items, max_rank, popular);
  const int64_t block_rows = max_rank * max_rank * features;
  const Array x = Array::Random(dtype, items, features), grad = Array::Random(dtype, items, units);
  const Array blocks = Array::Random(dtype, block_rows, units);

  Doubles expected(grad.size()), expected_x(x.size()), expected_blocks(blocks.size());
  for (int64_t i = 0; i < items; ++i) {
    const int64_t* row = &cells[i * (2 * max_rank + 1)];
    for (int64_t k = 0; k < max_rank; ++k) {
      const int64_t rank = row[2 * k + 1], other = row[2 * k + 2];
      for (int64_t f = 0; row[0] > 0 && rank > 0 && f < features; ++f) {
        const int64_t at = ((row[0] - 1) * max_rank + rank - 1) * features + f;
        for (int64_t c = 0; c < units; ++c) {
          expected[i * units + c] += x(other, f) * blocks(at, c);
          expected_x[other * features + f] += grad(i, c) * blocks(at, c);
          expected_blocks[at * units + c] += x(other, f) * grad(i, c);
        }
      }
    }
  }

  const Array table_array = Array::Of(cells, DType::kInt32);
  const RankTable table{table_array.indices(), items, max_rank};
  const Array out(dtype, items, units), x_grad(dtype, items, features),
      blocks_grad(dtype, block_rows, units);
  Run(RankAttentionArgs{table, x, blocks, false, out}, {&out});
  ExpectClose(out, expected);
  Run(RankAttentionArgs{table, grad, blocks, true, x_grad}, {&x_grad});
  ExpectClose(x_grad, expected_x);
  Run(RankBlocksGradArgs{table, x, grad, blocks_grad}, {&blocks_grad});
  ExpectClose(blocks_grad, expected_blocks);
}

TEST(RankAttentionMatchesALoopAtAwkwardWidths) {
  for (DType dtype : kFloatTypes) {
    CheckRankAttention(dtype, 9, 2, 1, 1, 9);
    CheckRankAttention(dtype, 40, 3, 17, 85, 40);
    CheckRankAttention(dtype, 30, 1, 70, 3, 30);
  }
}

TEST(RankAttentionSpansTilesAndPopularNeighbours) {
  CheckRankAttention(DType::kFloat32, 700, 2, 5, 6, 700);
  CheckRankAttention(DType::kFloat64, 5000, 1, 3, 2, 2);
}

TEST(RankAttentionTakesLargeBlocksForManyPairsAtOnce) {
  CheckRankAttention(DType::kFloat32, 500, 1, 190, 181, 500);
  CheckRankAttention(DType::kFloat64, 60, 2, 131, 127, 60);
}

TEST(RankAttentionTakesEmptyInput) {
  CheckRankAttention(DType::kFloat32, 0, 2, 3, 4, 1);
  CheckRankAttention(DType::kFloat32, 5, 2, 0, 4, 5);
  CheckRankAttention(DType::kFloat32, 5, 2, 3, 0, 5);
}

TEST(RankAttentionNamesABadEntry) {
  const Array x = Array::Random(DType::kFloat32, 2, 2), out(DType::kFloat32, 2, 2);
  const Array bad_row = Array::Of({1, 1, 0, 1, 1, 2}), bad_rank = Array::Of({1, 7, 0, 1, 1, 0});
  ExpectError(RankAttentionArgs{{bad_row.indices(), 2, 1}, x, x, true, out},
              "`rank_offset[1, 2]` = 2 is not in [0, 2)", {&out});
  ExpectError(RankBlocksGradArgs{{bad_rank.indices(), 2, 1}, x, x, out},
              "`rank_offset[0, 1]` = 7 is a rank above", {&out});
}

LARGE_TEST(RankAttentionTakesManyItems) {
  CheckRankAttention(DType::kFloat32, 16'000, 3, 64, 32, 16'000);
}

}  // namespace
}  // namespace tso::testing
