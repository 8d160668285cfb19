// A rectangle of a matrix, as the tiled products read and write it.
#pragma once

#include "cc/core/views.h"

namespace tso {

template <class A>
struct Block {
  A* data;
  int64_t rows, cols;
  int64_t stride;  // From one row to the next.

  TSO_HOST_DEVICE A* operator[](int64_t row) const { return data + row * stride; }

  // These give fewer where the block ends.
  TSO_HOST_DEVICE Block Rows(int64_t first, int64_t count) const {
    return {data + first * stride, Min(count, rows - first), cols, stride};
  }
  TSO_HOST_DEVICE Block Cols(int64_t first, int64_t count) const {
    return {data + first, rows, Min(count, cols - first), stride};
  }

  template <class B, class = std::enable_if_t<std::is_same_v<B, const A>>>
  TSO_HOST_DEVICE operator Block<B>() const {
    return {data, rows, cols, stride};
  }
};

template <class A>
TSO_HOST_DEVICE Block<const A> BlockOf(ConstMatrix matrix) {
  return {matrix.Row<A>(0), matrix.rows, matrix.cols, matrix.cols};
}

template <class A>
TSO_HOST_DEVICE Block<A> BlockOf(Matrix matrix) {
  return {matrix.Row<A>(0), matrix.rows, matrix.cols, matrix.cols};
}

// Cuts `size` rows into `count` stretches whose lengths differ by at most one.
struct Cuts {
  int64_t size, count;

  TSO_HOST_DEVICE int64_t Begin(int64_t part) const {
    return size / count * part + Min(part, size % count);
  }
  TSO_HOST_DEVICE int64_t End(int64_t part) const { return Begin(part + 1); }
};

}  // namespace tso
