// Tables of 8-bit or 4-bit codes, in FBGEMM's row-wise layout. Saved files depend on it.
#pragma once

#include "cc/core/addressed.h"
#include "cc/core/hashed_bag.h"

namespace tso {

// A row is its codes, its scale and its bias, and a value is `code * scale + bias`.
template <int kWidth>
struct Packing {
  static constexpr int kBits = kWidth, kCodesPerByte = 8 / kBits, kLargestCode = (1 << kBits) - 1;
  using Factor = std::conditional_t<kBits == 8, float, Float16>;

  struct Factors {
    Factor scale, bias;

    TSO_HOST_DEVICE float Value(uint32_t code) const { return code * Widen(scale) + Widen(bias); }
  };

  TSO_HOST_DEVICE static int64_t CodeBytes(uint64_t dim) {
    return (dim + kCodesPerByte - 1) / kCodesPerByte;
  }
  TSO_HOST_DEVICE static int64_t RowBytes(int64_t dim) { return CodeBytes(dim) + sizeof(Factors); }

  TSO_HOST_DEVICE static Factors FactorsOf(const uint8_t* row, int64_t dim) {
    Factors factors;
    memcpy(&factors, row + CodeBytes(dim), sizeof(factors));
    return factors;
  }

  // The low half of a byte comes first.
  TSO_HOST_DEVICE static uint32_t Code(const uint8_t* row, uint64_t col) {
    return row[col / kCodesPerByte] >> col % kCodesPerByte * kBits & kLargestCode;
  }
};

template <class Visitor>
void VisitPacking(int64_t bits, Visitor visit) {
  Check(bits == 8 || bits == 4, "`bits` = ", bits, " must be 8 or 4");
  bits == 8 ? visit(Packing<8>{}) : visit(Packing<4>{});
}

inline int64_t PackedRowBytes(int64_t bits, int64_t dim) {
  int64_t bytes;
  VisitPacking(bits, [&](auto packing) { bytes = packing.RowBytes(dim); });
  return bytes;
}

struct PackRowsArgs {
  ConstMatrix table;
  int bits;
  Matrix packed;
};

// A row of `packed` holds `blocks_per_row` rows of the pool, which for a plain table is one.
struct PackedBagsArgs {
  Bags bags;
  PoolLayout layout;
  int64_t blocks_per_row;
  ConstMatrix packed;
  int bits;
  Matrix out;  // float32
};

}  // namespace tso
