// The values of a dynamic table's new rows.
#include "cc/core/fresh_rows.h"

#include "tests/cc/arrays.h"

namespace tso::testing {
namespace {

TEST(AFreshRowIsDrawnByItsKeyAndOtherRowsStay) {
  for (DType dtype : kFloatTypes) {
    const Array table(dtype, 5, 17), state(dtype, 5, 3);
    const Array sample = Array::Random(dtype, 64, 17), constant = Array::Of(dtype, {0.5});
    // Pairs of a row and a key. The shard holds rows 10 to 14.
    const Array fresh = Array::Of({11, 77, 9, 1, 14, -3, 15, 2});
    const auto renewed = [&](const Array& variable, const Array& values) {
      return RenewedRows{variable, 10, fresh.data<FreshRow>(), 4, values};
    };
    for (const Array* each : {&table, &state}) Run(FillArgs{*each, 2}, {each});
    Run(RenewRowsArgs{{renewed(table, sample), renewed(state, constant)}}, {&table, &state});

    Doubles of_table(table.size(), 2), of_state(state.size(), 2);
    const SlotHash draw(HashKind::kMix, kFreshValueSeed, 64);
    for (const auto& [row, key] : {FreshRow{1, 77}, FreshRow{4, -3}}) {
      for (int64_t col = 0; col < 17; ++col) of_table[row * 17 + col] = sample(draw(key, col), col);
      for (int64_t col = 0; col < 3; ++col) of_state[row * 3 + col] = 0.5;
    }
    ExpectClose(table, of_table);
    ExpectClose(state, of_state);
  }
}

}  // namespace
}  // namespace tso::testing
