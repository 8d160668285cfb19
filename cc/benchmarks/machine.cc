// What this machine can do at best on all its cores, as JSON: multiply-adds a second, bytes read a
// second, and the seconds for one random row of tables of several sizes. No kernel of ours runs
// here.
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <random>
#include <thread>
#include <vector>

#include "cc/cpu/runtime/pages.h"
#include "cc/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/benchmarks/machine.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

// Enough independent sums to hide the latency of each.
float MultiplyAndAdd(int64_t count, float factor) {
  constexpr int kSums = 12;
  const Tag<float> d;
  Vec<float> sums[kSums];
  for (int i = 0; i < kSums; ++i) sums[i] = hn::Set(d, i);
  for (int64_t done = 0; done < count; done += kSums * kLanes<float>) {
#pragma GCC unroll kSums
    for (Vec<float>& sum : sums) sum = hn::MulAdd(sum, hn::Set(d, factor), hn::Set(d, factor));
  }
  for (int i = 1; i < kSums; ++i) sums[0] += sums[i];
  return hn::ReduceSum(d, sums[0]);
}

template <int kWidth>
float SumRowsOfWidth(const float* table, const std::vector<uint32_t>& rows) {
  const Tag<float> d;
  Vec<float> sums[kWidth / kLanes<float>];
  for (Vec<float>& sum : sums) sum = hn::Zero(d);
  for (size_t i = 0; i + kPrefetchEntries < rows.size(); ++i) {
    PrefetchTile(table + int64_t{rows[i + kPrefetchEntries]} * kWidth, kWidth);
    const float* values = table + int64_t{rows[i]} * kWidth;
    for (Vec<float>& sum : sums) sum += hn::Load(d, std::exchange(values, values + kLanes<float>));
  }
  float total = 0;
  for (Vec<float> sum : sums) total += hn::ReduceSum(d, sum);
  return total;
}

float SumRows(const float* table, const std::vector<uint32_t>& rows, int width) {
  return width == 16 ? SumRowsOfWidth<16>(table, rows) : SumRowsOfWidth<64>(table, rows);
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {
namespace {

constexpr int64_t kLargestTable = 1 << 30;

int Cores() {
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  return CPU_COUNT(&allowed);
}

// The least of several tries, since other programs can only add to it.
double SecondsOnAllCores(const std::function<float(int core)>& work) {
  double least = 1e9;
  for (int tries = 0; tries < 7; ++tries) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> threads;
    for (int core = 0; core < Cores(); ++core) {
      threads.emplace_back([&, core] { [[maybe_unused]] volatile float result = work(core); });
    }
    for (std::thread& thread : threads) thread.join();
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    least = std::min(least, seconds.count());
  }
  return least;
}

// Each core reads `count` rows, of which `row_at(core, i)` is the i-th.
double SecondsForARow(const float* table, int width, int64_t count,
                      const std::function<int64_t(int, int64_t)>& row_at) {
  std::vector<std::vector<uint32_t>> rows(Cores());
  for (int core = 0; core < Cores(); ++core) {
    for (int64_t i = 0; i < count; ++i) rows[core].push_back(row_at(core, i));
  }
  const auto read = [&](int core) { return TSO_DISPATCH(SumRows)(table, rows[core], width); };
  return SecondsOnAllCores(read) / (count * Cores());
}

void Measure() {
  constexpr int64_t kMultiplyAdds = 2'000'000'000, kRandomRows = 4'000'000;
  const double seconds =
      SecondsOnAllCores([](int) { return TSO_DISPATCH(MultiplyAndAdd)(kMultiplyAdds, 0.5); });
  std::printf("{\"multiply_adds\": %g, ", kMultiplyAdds * Cores() / seconds);

  auto* table = static_cast<float*>(std::aligned_alloc(2 << 20, kLargestTable));
  AskForHugePages(table, kLargestTable);
  std::fill_n(table, kLargestTable / 4, 1);
  const int64_t share = kLargestTable / 256 / Cores();
  const auto in_order = [=](int core, int64_t i) { return core * share + i; };
  std::printf("\"bandwidth\": %g, ", 256 / SecondsForARow(table, 64, share, in_order));

  std::mt19937 random;
  const char* separator = "\"random_rows\": [";
  for (int width : {16, 64}) {
    for (int64_t bytes = 1 << 14; bytes <= kLargestTable; bytes *= 4) {
      const auto any_row = [&](int, int64_t) { return random() % (bytes / 4 / width); };
      std::printf("%s[%d, %ld, %g]", std::exchange(separator, ", "), 4 * width, bytes,
                  SecondsForARow(table, width, kRandomRows, any_row));
    }
  }
  std::puts("]}");
}

}  // namespace
}  // namespace tso::cpu

int main() { tso::cpu::Measure(); }
#endif
