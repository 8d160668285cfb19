// Small matrix products, a panel of rows by a strip of columns at a time, summed in registers.
#if defined(TSO_CPU_PANELS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TSO_CPU_PANELS_INL_H_
#undef TSO_CPU_PANELS_INL_H_
#else
#define TSO_CPU_PANELS_INL_H_
#endif

#include "cc/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

// Their sums fill three quarters of the registers.
inline constexpr int kPanelRows = 6;
inline constexpr int kStripVectors = HWY_MAX_BYTES >= 64 ? 4 : 2;

// A matrix stored strip after strip, so that a product reads it in order. Its rows are padded to
// whole vectors.
template <class A>
struct Strips {
  A* data;
  int64_t rows, width;

  template <class Tile>
  HWY_INLINE A* Row(Tile strip, int64_t row) const {
    return data + strip.first * rows + row * Tile::kVectors * kLanes<A>;
  }

  template <class T>
  HWY_INLINE void SetRow(int64_t row, const T* values) const {
    ForEachTile<A, kStripVectors>(width, [&](auto strip) HWY_ATTR {
      for (int v = 0; v < strip.kVectors; ++v) {
        hn::Store(LoadWide(values + strip.Col(v), strip.count), Tag<A>(),
                  Row(strip, row) + v * kLanes<A>);
      }
    });
  }
};

// The sums of a panel by a strip.
template <class A, class Tile>
struct PanelSums {
  Vec<A> at[kPanelRows][Tile::kVectors];

  HWY_INLINE PanelSums() {
    ForEach([](int, int, Vec<A>& sum) HWY_ATTR { sum = hn::Zero(Tag<A>()); });
  }

  // `left(row, k)` gives a number, and `right(k, vector)` lanes.
  template <class Left, class Right>
  HWY_INLINE void AddProduct(int64_t depth, Left left, Right right) {
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; ++k) {
      Vec<A> factors[Tile::kVectors];
      for (int v = 0; v < Tile::kVectors; ++v) factors[v] = right(k, v);
      ForEach([&](int row, int v, Vec<A>& sum)
                  HWY_ATTR { sum = hn::MulAdd(hn::Set(Tag<A>(), left(row, k)), factors[v], sum); });
    }
  }

  // Unrolled, or the sums would not stay in registers.
  template <class Visitor>
  HWY_INLINE void ForEach(Visitor visit) {
#pragma GCC unroll kPanelRows
    for (int row = 0; row < kPanelRows; ++row) {
#pragma GCC unroll kStripVectors
      for (int v = 0; v < Tile::kVectors; ++v) visit(row, v, at[row][v]);
    }
  }
};

// `left [count, depth] @ right [depth, width]`. `left` is read through its two strides, so it can
// be a transpose.
template <class A>
struct MatrixProduct {
  const A* left;
  int64_t row_stride, depth_stride;
  Strips<A> right;
  int64_t depth;

  // `rows` may repeat. They hold whole vectors, and go on to the end of the last panel.
  HWY_NOINLINE void AddTo(A* const* rows, int64_t count) const {
    ForEachTile<A, kStripVectors>(right.width, [&](auto strip) HWY_ATTR {
      for (int64_t row = 0; row < count; row += kPanelRows) {
        AddPanel(left + row * row_stride, strip, rows + row);
      }
    });
  }

  template <class Tile>
  HWY_INLINE void AddPanel(const A* panel, Tile strip, A* const* rows) const {
    const Tag<A> d;
    PanelSums<A, Tile> sums;
    sums.AddProduct(
        depth, [&](int row, int64_t k) { return panel[row * row_stride + k * depth_stride]; },
        [&](int64_t k, int v)
            HWY_ATTR { return hn::Load(d, right.Row(strip, k) + v * kLanes<A>); });
    sums.ForEach([&](int row, int v, Vec<A> sum) HWY_ATTR {
      A* to = rows[row] + strip.Col(v);
      hn::Store(hn::Load(d, to) + sum, d, to);
    });
  }
};

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
