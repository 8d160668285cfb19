// What the dense layers of affine.cc and keyed_affine.cc share.
#if defined(TSO_CPU_DENSE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TSO_CPU_DENSE_INL_H_
#undef TSO_CPU_DENSE_INL_H_
#else
#define TSO_CPU_DENSE_INL_H_
#endif

#include "cc/cpu/device.h"
#include "cc/cpu/simd/panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

// With its strides swapped, a matrix is its transpose.
struct LeftFactor {
  const float* data;
  int64_t row_stride, col_stride;
};

template <class T>
struct StridedRows {
  T* data;
  int64_t stride;
};

struct ProductSizes {
  int64_t rows, depth, cols;
};

// Writes `left @ right` to `out`, or adds it. The factors should fit the first cache.
template <bool kAdds>
HWY_NOINLINE void Multiply(LeftFactor left, StridedRows<const float> right, StridedRows<float> out,
                           ProductSizes sizes) {
  ForEachTile<float, kStripVectors>(sizes.cols, [&](auto strip) HWY_ATTR {
    for (int64_t first = 0; first < sizes.rows; first += kPanelRows) {
      const int64_t count = Min<int64_t>(kPanelRows, sizes.rows - first);
      const float* rows[kPanelRows];  // A short panel does its last row several times.
      for (int row = 0; row < kPanelRows; ++row) {
        rows[row] = left.data + (first + Min<int64_t>(row, count - 1)) * left.row_stride;
      }
      PanelSums<float, decltype(strip)> sums;
      sums.AddProduct(
          sizes.depth, [&](int row, int64_t k) { return rows[row][k * left.col_stride]; },
          [&](int64_t k, int v) HWY_ATTR {
            return LoadWide(right.data + k * right.stride + strip.Col(v), strip.count);
          });
      sums.ForEach([&](int row, int v, Vec<float> sum) HWY_ATTR {
        if (row >= count) return;
        float* to = out.data + (first + row) * out.stride + strip.Col(v);
        StoreNarrow(kAdds ? LoadWide(to, strip.count) + sum : sum, to, strip.count);
      });
    }
  });
}

// Writes `[cols, rows]`, a cache line of each new row at a time.
HWY_INLINE void Transpose(StridedRows<const float> from, int64_t rows, int64_t cols, float* to) {
  for (int64_t first = 0; first < rows; first += 16) {
    for (int64_t col = 0; col < cols; ++col) {
      for (int64_t row = first; row < Min(first + 16, rows); ++row) {
        to[col * rows + row] = from.data[row * from.stride + col];
      }
    }
  }
}

// The gradient before a ReLU, from that after it and its output.
HWY_INLINE void ThroughRelu(const float* grad, const float* output, int64_t size, float* before) {
  ForEachVector<float>(size, [=](int64_t i, auto count) HWY_ATTR {
    const auto is_open = LoadWide(output + i, count) > hn::Zero(Tag<float>());
    StoreNarrow(hn::IfThenElseZero(is_open, LoadWide(grad + i, count)), before + i, count);
  });
}

// Adds the sums of each later slab to those of the first, in order.
HWY_INLINE void AddSlabs(Device& device, float* sums, int64_t slabs, int64_t size) {
  device.ForEachRange(size, (slabs - 1) / 4.0, [=](int, int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t slab = 1; slab < slabs; ++slab) {
      AddRow(sums + slab * size + begin, sums + begin, end - begin);
    }
  });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
