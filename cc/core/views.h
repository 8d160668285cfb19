// Plain views of memory on the back end's device. Element types are run-time values here, so that
// only inner loops are instantiated per type.
#pragma once

#include "cc/core/dtype.h"

namespace tso {

struct ConstMatrix {
  const void* data;
  DType dtype;
  int64_t rows;
  int64_t cols;

  template <class T>
  TSO_HOST_DEVICE const T* Row(int64_t row) const {
    return static_cast<const T*>(data) + row * cols;
  }
  TSO_HOST_DEVICE int64_t size() const { return rows * cols; }
};

struct Matrix {
  void* data;
  DType dtype;
  int64_t rows;
  int64_t cols;

  template <class T>
  TSO_HOST_DEVICE T* Row(int64_t row) const {
    return static_cast<T*>(data) + row * cols;
  }
  TSO_HOST_DEVICE int64_t size() const { return rows * cols; }
  operator ConstMatrix() const { return {data, dtype, rows, cols}; }
};

template <class T>
Matrix MatrixOf(T* data, int64_t rows, int64_t cols) {
  return {data, DTypeOf<T>(), rows, cols};
}

// A list of int32 or int64 values.
struct Indices {
  const void* data;
  bool wide;
  int64_t size;

  TSO_HOST_DEVICE int64_t operator[](int64_t i) const {
    return wide ? static_cast<const int64_t*>(data)[i] : static_cast<const int32_t*>(data)[i];
  }

  // A checked index as a 32-bit word. It also reads the engine's own unsigned keys.
  TSO_HOST_DEVICE uint32_t Word(int64_t i) const { return static_cast<uint32_t>((*this)[i]); }
};

// Whether the i-th index is in [low, end).
struct InRange {
  Indices indices;
  int64_t low, end;

  TSO_HOST_DEVICE bool operator()(int64_t i) const { return indices[i] >= low && indices[i] < end; }
};

inline Indices IndicesOf(const uint32_t* words, int64_t size) { return {words, false, size}; }

}  // namespace tso
