// Adds each edge's message to its receiver in the edges' order, on one thread. Sums are cut into
// the chunks that the engine would use, so the bits are the same.
#include "cc/cpu/kernels/scatter.h"

#include "cc/core/fast_paths.h"

#include <unordered_map>

#include "cc/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/scatter.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/kernels/reduce-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {
namespace {

// Short vectors, since every node's total is padded to whole ones.
template <class T>
using Short = hn::CappedTag<T, 4>;

// The running total of each node, cut into the same chunks as `ReduceRuns` would make.
template <class T, class Reducer>
class Totals {
 public:
  Totals(Device& device, Matrix out)
      : out_(out),
        stride_(RoundUp(out.cols, kStep)),
        open_(device.scratch().Allocate<T>(out.rows * stride_)),
        counts_(device.scratch().Allocate<uint32_t>(out.rows)) {
    std::fill_n(open_, out.rows * stride_, Reducer::template Identity<T>());
    std::fill_n(counts_, out.rows, 0);
  }

  // `read(sender, receiver, col, count)` returns the lanes of a message at `col`.
  template <class Read>
  HWY_NOINLINE void Add(Indices senders, Indices receivers, Read read) {
    const int64_t width = out_.cols, stride = stride_, last = stride - kStep;
    T* const open = open_;
    uint32_t* const counts = counts_;
    for (int64_t e = 0; e < receivers.size; ++e) {
      const int64_t sender = senders[e], node = receivers[e];
      T* total = open + node * stride;
      for (int64_t col = 0; col < last; col += kStep) {
        CombineInto(total + col, read(sender, node, col, AllLanes{}));
      }
      CombineInto(total + last, read(sender, node, last, width - last));
      if (HWY_UNLIKELY(++counts[node] % kChunk == 0)) CloseChunk(node);
    }
  }

  void Store(bool mean, int32_t* counts) {
    for (auto& [node, earlier] : closed_) {
      if (counts_[node] > kChunk) Merge(open_ + node * stride_, earlier.data());
      std::copy(earlier.begin(), earlier.end(), open_ + node * stride_);
    }
    const Short<T> d;
    for (int64_t node = 0; node < out_.rows; ++node) {
      const auto count = hn::Set(d, T(counts_[node]));
      for (int64_t col = 0; col < out_.cols; col += kStep) {
        const auto total = hn::Load(d, open_ + node * stride_ + col);
        StoreLanes(hn::IfThenElseZero(count > hn::Zero(d), mean ? total / count : total), d,
                   out_.Row<T>(node) + col, out_.cols - col);
      }
    }
    if (counts) std::copy_n(counts_, out_.rows, counts);
  }

 private:
  static constexpr int64_t kStep = hn::MaxLanes(Short<T>());

  static HWY_INLINE void CombineInto(T* total, hn::Vec<Short<T>> value) {
    hn::StoreU(Combine(Reducer{}, hn::LoadU(Short<T>(), total), value), Short<T>(), total);
  }

  void Merge(const T* later, T* total) const {
    for (int64_t col = 0; col < stride_; col += kStep) {
      CombineInto(total + col, hn::LoadU(Short<T>(), later + col));
    }
  }

  HWY_NOINLINE void CloseChunk(int64_t node) {
    T* chunk = open_ + node * stride_;
    const auto [earlier, is_first] = closed_.try_emplace(node, chunk, chunk + stride_);
    if (!is_first) Merge(chunk, earlier->second.data());
    std::fill_n(chunk, stride_, Reducer::template Identity<T>());
  }

  Matrix out_;
  int64_t stride_;
  T* open_;
  uint32_t* counts_;
  std::unordered_map<int64_t, std::vector<T>> closed_;
};

template <class T, class Reducer, class Read>
void ScatterRows(Device& device, const Edges& edges, Read read, Matrix out, bool mean = false,
                 int32_t* counts = nullptr) {
  Totals<T, Reducer> totals(device, out);
  // As a task, so that subnormals are treated as in every other kernel.
  device.RunTasks(1, [&](int, int64_t) HWY_ATTR {
    totals.Add(edges.from.index, edges.to.index, read);
    totals.Store(mean, counts);
  });
}

template <class T, class Count>
HWY_INLINE auto LanesOf(ConstMatrix matrix, int64_t row, int64_t col, Count count) {
  return LoadLanes(Short<T>(), matrix.Row<T>(row) + col, count);
}

}  // namespace

void ScatterMessages(Device& device, const SendRecvArgs& args) {
  Visit<float, double>(args.out.dtype, [&](auto element) {
    using T = decltype(element);
    const auto read = [x = args.x](int64_t sender, int64_t, int64_t col, auto count)
                          HWY_ATTR { return LanesOf<T>(x, sender, col, count); };
    VisitReducer(args.reduction, [&](auto reducer) {
      ScatterRows<T, decltype(reducer)>(device, args.edges, read, args.out,
                                        args.reduction == Reduction::kMean, args.counts);
    });
  });
}

void ScatterShares(Device& device, const SendSharesArgs& args) {
  const uint32_t* degrees = device.Count(args.edges.from.index, args.edges.from.num_nodes);
  Visit<float, double>(args.out.dtype, [&](auto element) {
    using T = decltype(element);
    const auto read = [=, x = args.x](int64_t sender, int64_t, int64_t col, auto count) HWY_ATTR {
      return hn::Set(Short<T>(), T(1) / degrees[sender]) * LanesOf<T>(x, sender, col, count);
    };
    ScatterRows<T, SumReducer>(device, args.edges, read, args.out);
  });
}

void ScatterMatching(Device& device, const SendMatchingArgs& args) {
  Visit<float, double>(args.out.dtype, [&](auto element) {
    using T = decltype(element);
    const auto read = [=](int64_t sender, int64_t receiver, int64_t col, auto count) HWY_ATTR {
      const auto equal = LanesOf<T>(args.sender_keys, sender, col, count) ==
                         LanesOf<T>(args.receiver_keys, receiver, col, count);
      return hn::IfThenElseZero(equal, LanesOf<T>(args.x, sender, col, count));
    };
    ScatterRows<T, SumReducer>(device, args.edges, read, args.out);
  });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

bool ScatterIsFaster(const Device& device, const Edges& edges, Matrix out) {
  constexpr int64_t kMaxWidth = 32;
  constexpr double kCachedBytes = 1 << 19;  // Nothing is prefetched, so totals must fit in L2.
  const bool is_wide = out.dtype == DType::kFloat64;
  if (!IsOn(FastPath::kScatter)) return false;
  if (!is_wide && out.dtype != DType::kFloat32) return false;
  if (edges.from.grouped() || edges.to.grouped()) return false;
  if (out.cols == 0 || out.cols > kMaxWidth) return false;
  if ((is_wide ? 8.0 : 4.0) * out.rows * RoundUp(out.cols, 4) > kCachedBytes) return false;

  // In cycles for an edge.
  const double scattered = 6 + out.cols / 2.0, grouped = 40 + out.cols / 4.0;
  const int64_t threads = std::min<int64_t>(device.workers(), device.TasksFor(4.0 * edges.size()));
  return scattered * threads <= grouped;
}

void Scatter(Device& device, const SendRecvArgs& args) {
  TSO_DISPATCH(ScatterMessages)(device, args);
}

void Scatter(Device& device, const SendSharesArgs& args) {
  TSO_DISPATCH(ScatterShares)(device, args);
}

void Scatter(Device& device, const SendMatchingArgs& args) {
  TSO_DISPATCH(ScatterMatching)(device, args);
}

}  // namespace tso::cpu
#endif
