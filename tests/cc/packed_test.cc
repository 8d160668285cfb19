// Packing, and bags over packed tables, against loops over the bytes.
#include "cc/core/packed.h"

#include <cmath>

#include "tests/cc/arrays.h"

namespace tso::testing {
namespace {

constexpr int64_t kRows = 11, kPadding = 3;

struct PackedTable {
  Array floats, packed;
  int bits;

  PackedTable(DType dtype, int64_t dim, int bits, int skew = 0)
      : floats(Array::Random(dtype, kRows, dim)),
        packed(DType::kUInt8, kRows, bits == 8 ? dim + 8 : (dim + 1) / 2 + 4, skew),
        bits(bits) {
    Run(PackRowsArgs{floats, bits, packed}, {&packed});
  }

  // The scale is number 0, and the bias 1.
  double Factor(int64_t row, int number) const {
    const char* end = OnHost(packed.view.Row<char>(row), packed.view.cols) + packed.view.cols;
    float wide;
    Float16 half;
    std::memcpy(&half, end - 4 + 2 * number, 2);
    if (bits == 8) std::memcpy(&wide, end - 8 + 4 * number, 4);
    return bits == 8 ? wide : Widen(half);
  }

  double operator()(int64_t row, int64_t col) const {
    const int byte = packed(row, bits == 8 ? col : col / 2);
    return (bits == 8 ? byte : col % 2 ? byte / 16 : byte % 16) * Factor(row, 0) + Factor(row, 1);
  }
};

TEST(PackedValuesAreWithinHalfAStep) {
  for (DType dtype : kFloatTypes) {
    for (int bits : {8, 4}) {
      for (int64_t dim : kWidths) {
        SetContext(Message(Name(dtype), ", ", bits, " bits, width ", dim));
        const PackedTable table(dtype, dim, bits);
        for (int64_t cell = 0; cell < kRows * dim; ++cell) {
          const int64_t row = cell / dim;
          const double error = std::abs(table(row, cell % dim) - table.floats[cell]);
          EXPECT(error <= std::abs(table.Factor(row, 0)) / 2 + (bits == 8 ? 1e-6 : 1e-3), cell);
        }
      }
    }
  }
}

TEST(PackingNamesAValueThatItCannotHold) {
  const Array packed(DType::kUInt8, 2, 5);
  const auto args = [&](const Array& table) { return PackRowsArgs{table, 4, packed}; };
  ExpectError(args(Array::Of(DType::kFloat32, {1, 2, 3, NAN}, 2)), "`table[1, 1]` = nan", {});
  ExpectError(args(Array::Of(DType::kFloat64, {-7e4, 2, 3, 4}, 2)), "`table[0, 0]` = -70000", {});
}

void CheckBags(const PackedTable& table, Combiner combiner, HashKind kind, int64_t block) {
  const int64_t width = table.floats.view.cols, blocks_per_row = width / block;
  const int64_t dim = kind == HashKind::kNone ? width : 2 * block + 1;
  const PoolLayout layout{SlotHash(kind, 0, kRows * blocks_per_row), block, dim};
  const Integers ids = RandomIntegers(1200, kRows), starts{0, 0, 1, 40, 1200};
  const Array id_array = Array::Of(ids), offsets = Array::Of(Integers(&starts[0], &starts[4]));
  const Array weights(DType::kFloat32, ids.size(), 1), out(DType::kFloat32, 4, dim);
  const Integers parts = RandomIntegers(ids.size(), 20'000);
  for (size_t i = 0; i < ids.size(); ++i)
    weights.Set(i, ids[i] == kPadding ? NAN : 0.01 + 1e-6 * parts[i]);
  const bool is_max = combiner == Combiner::kMax;
  const Bags bags{{id_array.indices(), true, kPadding}, true, offsets.indices(), 4, combiner,
                  is_max ? nullptr : weights.view.data};
  Run(PackedBagsArgs{bags, layout, blocks_per_row, table.packed, table.bits, out}, {&out});

  Doubles expected;
  for (int64_t cell = 0; cell < out.size(); ++cell) {
    const int64_t bag = cell / dim, col = cell % dim;
    double sum = 0, total_weight = 0, largest = -INFINITY;
    for (int64_t i = starts[bag]; i < starts[bag + 1]; ++i) {
      if (ids[i] == kPadding) continue;
      const int64_t position = layout.hash(ids[i], col / block) * block + col % block;
      const double value = table(position / width, position % width);
      sum += weights[i] * value, total_weight += weights[i], largest = std::max(largest, value);
    }
    const double mean = sum / total_weight;
    expected.push_back(!total_weight                ? 0
                       : is_max                     ? largest
                       : combiner == Combiner::kSum ? sum
                                                    : mean);
  }
  ExpectClose(out, expected);
}

TEST(PackedBagsMatchLoops) {
  for (int bits : {8, 4}) {
    for (Combiner combiner : {Combiner::kSum, Combiner::kMean, Combiner::kMax}) {
      for (int64_t dim : kWidths) {
        SetContext(Message(bits, " bits, combiner ", int(combiner), ", width ", dim));
        const PackedTable table(DType::kFloat32, dim, bits, /*skew=*/dim == 40);
        CheckBags(table, combiner, HashKind::kNone, dim);
      }
      SetContext(Message(bits, " bits, combiner ", int(combiner), ", hashed"));
      CheckBags(PackedTable(DType::kFloat32, 63, bits), combiner, HashKind::kMix, 3);
    }
  }
}

}  // namespace
}  // namespace tso::testing
