#include "tests/cc/arrays.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <string_view>

namespace tso::testing {
namespace {

constexpr int kGuardBytes = 64;
constexpr char kNonsense = 0x7B;
constexpr int64_t kTooLargeToTouch = int64_t{1} << 31;

std::mt19937_64 generator;

template <class Visitor>
void VisitAny(DType dtype, Visitor visit) {
  Visit<Float16, BFloat16, float, double, int8_t, uint8_t, int16_t, int32_t, int64_t>(dtype, visit);
}

template <class T>
T* Reach(T* elements, int64_t count = 1) {
  return reinterpret_cast<T*>(OnHost(elements, count * sizeof(T)));
}

std::vector<size_t> Digests(const std::vector<const Array*>& arrays) {
  std::vector<size_t> digests;
  for (const Array* array : arrays) digests.push_back(array->Digest());
  return digests;
}

}  // namespace

const char* Name(DType dtype) {
  constexpr const char* kNames[] = {"float16", "bfloat16", "float32", "float64", "int8",
                                    "uint8",   "int16",    "int32",   "int64"};
  return kNames[static_cast<int>(dtype)];
}

DType AccumOf(DType dtype) { return dtype == DType::kFloat64 ? dtype : DType::kFloat32; }

Array::Array(DType dtype, int64_t rows, int64_t cols, int skew) {
  int64_t element_size = 0;
  VisitAny(dtype, [&](auto element) { element_size = sizeof(element); });
  bytes_ = rows * cols * element_size;
  memory_ = AllocateOnDevice(skew * element_size + bytes_ + kGuardBytes);
  view = {memory_.get() + skew * element_size, dtype, rows, cols};
  if (bytes_ < kTooLargeToTouch) FillOnDevice(view.data, kNonsense, bytes_);
  FillOnDevice(data<char>() + bytes_, kNonsense, kGuardBytes);
}

Array Array::Of(DType dtype, const Doubles& values, int64_t cols) {
  const Array array(dtype, values.size() / cols, cols);
  for (int64_t i = 0; i < array.size(); ++i) array.Set(i, values[i]);
  return array;
}

Array Array::Of(const Integers& values, DType dtype) {
  if (dtype != DType::kInt64) return Of(dtype, Doubles(values.begin(), values.end()));
  const Array array(dtype, values.size(), 1);
  std::copy(values.begin(), values.end(), Reach(array.data<int64_t>(), array.size()));
  return array;
}

Array Array::Random(DType dtype, int64_t rows, int64_t cols, int skew) {
  const Array array(dtype, rows, cols, skew);
  array.Randomize(0, array.size());
  return array;
}

double Array::operator[](int64_t i) const {
  double value = 0;
  VisitAny(view.dtype, [&](auto element) { value = Widen(*Reach(data<decltype(element)>() + i)); });
  return value;
}

void Array::Set(int64_t i, double value) const {
  VisitAny(view.dtype, [&](auto element) {
    using T = decltype(element);
    *Reach(data<T>() + i) = Narrow<T>(value);
  });
}

void Array::Randomize(int64_t first, int64_t count) const {
  std::normal_distribution<double> normal(0, view.dtype >= DType::kInt8 ? 1000 : 1);
  for (int64_t i = first; i < first + count; ++i) Set(i, normal(generator));
}

size_t Array::Digest() const {
  const int64_t length = bytes_ < kTooLargeToTouch ? bytes_ : 4096;
  const char* guard = Reach(data<char>() + bytes_ - length, length + kGuardBytes) + length;
  EXPECT(std::count(guard, guard + kGuardBytes, kNonsense) == kGuardBytes, "wrote past an output");
  return std::hash<std::string_view>()({guard - length, size_t(length)});
}

Integers RandomIntegers(int64_t count, int64_t end) {
  Integers values(count);
  for (int64_t& value : values) value = generator() % end;
  return values;
}

Integers KeysWithLengths(const Integers& lengths) {
  Integers keys;
  for (size_t key = 0; key < lengths.size(); ++key) keys.insert(keys.end(), lengths[key], key);
  std::shuffle(keys.begin(), keys.end(), generator);
  return keys;
}

void RunTwice(const std::function<void(Backend&)>& op, std::vector<const Array*> outputs,
              const std::function<void()>& reset) {
  reset();
  RunOnDevice(0, op);
  const std::vector<size_t> first = Digests(outputs);
  reset();
  RunOnDevice(1, op);
  EXPECT(Digests(outputs) == first, "two runs gave different bits");
}

void ExpectRefusal(const std::function<void(Backend&)>& op, const std::string& message,
                   std::vector<const Array*> outputs) {
  const std::vector<size_t> before = Digests(outputs);
  for (int attempt : {0, 1}) {
    std::string actual = "no error";
    try {
      RunOnDevice(attempt, op);
    } catch (const InvalidArgument& error) {
      actual = error.what();
    }
    EXPECT(actual.find(message) != std::string::npos, "wanted: ", message, "; got: ", actual);
    EXPECT(Digests(outputs) == before, "a refused call wrote something");
  }
}

void ExpectClose(const Array& actual, const Doubles& expected, int64_t first) {
  EXPECT(first > 0 || actual.size() == int64_t(expected.size()));
  const DType dtype = actual.view.dtype;
  const double rounding = dtype == DType::kFloat16    ? 0x1p-11
                          : dtype == DType::kBFloat16 ? 0x1p-8
                                                      : 0;
  const double summing = dtype >= DType::kInt8 ? 0 : dtype == DType::kFloat64 ? 1e-12 : 4e-6;
  double scale = 1;
  for (double value : expected)
    scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double got = actual[first + i], wanted = expected[i];
    const bool close = std::isfinite(wanted)
                           ? std::abs(got - wanted) <= rounding * std::abs(wanted) + summing * scale
                           : got == wanted || (std::isnan(got) && std::isnan(wanted));
    EXPECT(close, "element ", i, " is ", got, " and not ", wanted);
  }
}

}  // namespace tso::testing
