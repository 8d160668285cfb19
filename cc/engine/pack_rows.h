// Packs a table of floats, each row between its own least and greatest value.
#pragma once

#include <cmath>

#include "cc/core/packed.h"
#include "cc/engine/steps.h"

namespace tso::engine {

// They are not finite if a value is not, or is too large.
template <class P, class T>
TSO_HOST_DEVICE typename P::Factors FactorsFor(const T* values, int64_t dim) {
  using Factor = typename P::Factor;
  float low = dim ? Widen(values[0]) : 0, high = low;
  for (int64_t col = 1; col < dim; ++col) {
    low = MinReducer::Combine<float>(low, Widen(values[col]));
    high = MaxReducer::Combine<float>(high, Widen(values[col]));
  }
  const Factor bias = Narrow<Factor>(low);
  const Factor scale = Narrow<Factor>((high - Widen(bias)) / P::kLargestCode);
  return {P::kBits == 4 && Widen(scale) == 0 ? Narrow<Factor>(1) : scale, bias};  // As PyTorch.
}

template <class P, class T>
TSO_HOST_DEVICE void PackRow(const T* values, int64_t dim, uint8_t* row) {
  constexpr float kRounder = 0x1p23f;  // Adding it leaves no bit for a fraction.
  const auto factors = FactorsFor<P>(values, dim);
  const float scale = Widen(factors.scale), bias = Widen(factors.bias);
  memset(row, 0, P::CodeBytes(dim));
  memcpy(row + P::CodeBytes(dim), &factors, sizeof(factors));
  for (int64_t col = 0; scale != 0 && col < dim; ++col) {
    const float steps = (float(Widen(values[col])) - bias) / scale;
    const uint32_t code = Min<float>(Max(0.f, steps), P::kLargestCode) + kRounder - kRounder;
    row[col / P::kCodesPerByte] |= code << col % P::kCodesPerByte * P::kBits;
  }
}

template <class T, class Device>
std::string CannotBePacked(Device& device, const PackRowsArgs& args, int64_t row) {
  int64_t worst = 0;
  double value = 0;
  for (int64_t col = 0; col < args.table.cols && std::isfinite(value); ++col) {
    const double other = Widen(device.Fetch(args.table.Row<T>(row) + col));
    if (!(std::abs(other) <= std::abs(value))) worst = col, value = other;
  }
  return Message("`table[", row, ", ", worst, "]` = ", value,
                 !std::isfinite(value) ? " is not finite"
                 : args.bits == 8      ? " is too large for a float32 scale and bias"
                                       : " is too large for the float16 scale and bias of 4 bits");
}

template <class P, class T, class Device>
void PackRows(Device& device, const PackRowsArgs& args) {
  const ConstMatrix table = args.table;
  const Matrix packed = args.packed;
  device.ForEach(table.rows, [=] TSO_ON_DEVICE(int64_t row) {
    PackRow<P>(table.Row<T>(row), table.cols, packed.Row<uint8_t>(row));
  });
  device.Require(
      table.rows,
      [=] TSO_ON_DEVICE(int64_t row) {
        const float top = P::FactorsOf(packed.Row<uint8_t>(row), table.cols).Value(P::kLargestCode);
        return top - top == 0;
      },
      [&](int64_t row) { return CannotBePacked<T>(device, args, row); });
  device.Confirm();
}

template <class Device>
void Run(Device& device, const PackRowsArgs& args) {
  VisitPacking(args.bits, [&](auto packing) {
    VisitFloat(args.table.dtype,
               [&](auto element) { PackRows<decltype(packing), decltype(element)>(device, args); });
  });
}

}  // namespace tso::engine
