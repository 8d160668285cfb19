// Inputs, outputs and comparisons for the back-end tests. References work in doubles.
#pragma once

#include <vector>

#include "cc/core/views.h"
#include "tests/cc/harness.h"
#include "tests/cc/rig.h"

namespace tso::testing {

using Doubles = std::vector<double>;
using Integers = std::vector<int64_t>;

inline constexpr DType kFloatTypes[] = {DType::kFloat16, DType::kBFloat16, DType::kFloat32,
                                        DType::kFloat64};
inline constexpr int64_t kWidths[] = {1, 3, 8, 17, 40, 64, 163, 264};

const char* Name(DType dtype);
DType AccumOf(DType dtype);

// A matrix on the device, with guard bytes after it. Copies share the memory.
class Array {
 public:
  // Filled with nonsense, unless it is too large to touch. It starts `skew` elements past an
  // aligned address, as a slice of a tensor may.
  Array(DType dtype, int64_t rows, int64_t cols, int skew = 0);

  static Array Of(DType dtype, const Doubles& values, int64_t cols = 1);
  static Array Of(const Integers& values, DType dtype = DType::kInt64);
  static Array Random(DType dtype, int64_t rows, int64_t cols, int skew = 0);

  double operator[](int64_t i) const;
  double operator()(int64_t row, int64_t col) const { return (*this)[row * view.cols + col]; }
  void Set(int64_t i, double value) const;
  void Randomize(int64_t first, int64_t count) const;

  // On the device.
  template <class T>
  T* data() const {
    return static_cast<T*>(view.data);
  }
  int64_t size() const { return view.size(); }
  Indices indices() const { return {view.data, view.dtype == DType::kInt64, size()}; }
  operator Matrix() const { return view; }
  operator ConstMatrix() const { return view; }

  // A fingerprint of the contents. Fails if the guard was overwritten.
  size_t Digest() const;

  Matrix view;

 private:
  int64_t bytes_;
  std::shared_ptr<char> memory_;
};

Integers RandomIntegers(int64_t count, int64_t end);

// `lengths[k]` copies of each k, shuffled.
Integers KeysWithLengths(const Integers& lengths);

// Runs the op twice, and expects the same bits in `outputs` both times. `outputs` is read after
// each run, so the op may replace them. `reset` runs before each.
void RunTwice(
    const std::function<void(Backend&)>& op, std::vector<const Array*> outputs,
    const std::function<void()>& reset = [] {});

template <class Args>
void Run(const Args& args, std::vector<const Array*> outputs) {
  RunTwice([&](Backend& backend) { backend.Run(args); }, outputs);
}

void ExpectRefusal(const std::function<void(Backend&)>& op, const std::string& message,
                   std::vector<const Array*> outputs);

// Expects an InvalidArgument that holds `message`, and `outputs` as they were.
template <class Args>
void ExpectError(const Args& args, const std::string& message, std::vector<const Array*> outputs) {
  ExpectRefusal([&](Backend& backend) { backend.Run(args); }, message, outputs);
}

// Allows for one rounding to the array's type, and for sums in its Accum type. Compares from
// element `first` on.
void ExpectClose(const Array& actual, const Doubles& expected, int64_t first = 0);

}  // namespace tso::testing
