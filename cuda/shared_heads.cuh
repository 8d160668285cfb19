// Attention for the usual heads: float32, as wide as 1, 2, 4 ... 32 packs, and with no data on the
// edges but a bias. The threads of a head each load one pack of a message's rows, and sum their
// parts of its dot products by shuffles. So a pass reads each row once.
#pragma once

#include "cc/core/attention.h"
#include "cuda/reduce.cuh"

namespace tso::cuda {

// The part of a Fold that keeps a running softmax. Both sums are relative to the largest score.
template <class A, int kSize>
struct SoftmaxFold : Stages {
  static constexpr int kPackSize = kSize;

  struct State {
    Pack<A, kSize> values;
    A largest, sum;
  };

  __device__ State Identity() const { return {Pack<A, kSize>::Filled(0), -A(INFINITY), 0}; }

  __device__ void Merge(State& state, const State& later) const {
    const A largest = Max(state.largest, later.largest), shift = FiniteShift(largest);
    const A own = std::exp(state.largest - shift), other = std::exp(later.largest - shift);
    for (int i = 0; i < kSize; ++i)
      state.values[i] = state.values[i] * own + later.values[i] * other;
    state.sum = state.sum * own + later.sum * other;
    state.largest = largest;
  }
};

inline constexpr int kHeadPack = 4;
using HeadPack = Pack<float, kHeadPack>;

inline bool CanShareHeads(const Attention& a, std::initializer_list<const void*> others) {
  const int64_t packs = a.width / kHeadPack;
  bool fits = a.dtype == DType::kFloat32 && !a.in.edge_key && !a.in.edge_value &&
              (a.depth == 1 || a.depth == a.width) && a.width % kHeadPack == 0 &&
              packs <= kWarpThreads && (packs & (packs - 1)) == 0;
  for (const void* rows : {a.in.query, a.in.key, a.in.value, a.in.attention})
    fits &= IsAligned(rows);
  for (const void* rows : others) fits &= IsAligned(rows);
  return fits;
}

// Calls `visit(size)` with a thread's share of a key, as a type: a pack, or the head's one number.
template <class Visitor>
void VisitDepth(const Attention& a, Visitor visit) {
  a.depth == 1 ? visit(std::integral_constant<int, 1>{})
               : visit(std::integral_constant<int, kHeadPack>{});
}

// One thread's place in its head.
struct HeadLane {
  const Attention& a;
  uint32_t col, head;

  __device__ HeadLane(const Attention& attention, uint32_t column)
      : a(attention), col(column), head(column / uint32_t(attention.width)) {}

  __device__ bool IsFirst() const { return col == head * uint32_t(a.width); }

  // Where this thread's part of a row lies: a pack, or the head's one number.
  template <int kSize>
  __device__ int64_t Offset(uint32_t row) const {
    return kSize == 1 ? int64_t{row} * a.heads + head : int64_t{row} * (a.heads * a.width) + col;
  }

  template <int kSize>
  __device__ Pack<float, kSize> Read(const void* tensor, uint32_t row) const {
    return LoadPack<kSize>(static_cast<const float*>(tensor) + Offset<kSize>(row));
  }

  __device__ float ReadOr(const void* tensor, uint32_t row, float if_absent) const {
    return tensor ? Read<1>(tensor, row)[0] : if_absent;
  }

  template <int kSize>
  __device__ void Write(const Pack<float, kSize>& values, void* tensor, uint32_t row) const {
    if (tensor && (kSize > 1 || IsFirst()))
      StoreNarrow(values, static_cast<float*>(tensor) + Offset<kSize>(row));
  }

  // The head's threads walk the same run, so they all come here together. Other heads may not.
  __device__ float Sum(float value) const {
    const int threads = a.width / kHeadPack;
    const unsigned mask = ~0u >> (kWarpThreads - threads)
                                     << (threadIdx.x % kWarpThreads & -threads);
#pragma unroll 1
    for (int distance = threads / 2; distance > 0; distance /= 2)
      value += __shfl_xor_sync(mask, value, distance);
    return value;
  }
};

// What one thread holds of a message. The compiler loads the run's own node only once.
template <int kDepth>
struct HeadEntry {
  using DepthPack = Pack<float, kDepth>;

  EdgeMessage message;
  DepthPack query, key, attention;
  HeadPack value;
  float bias, keep;

  __device__ void Load(const HeadLane& lane, uint32_t src, uint32_t dst) {
    const Attention& a = lane.a;
    value = lane.Read<kHeadPack>(a.in.value, src);
    key = lane.Read<kDepth>(a.in.key, src);
    query = lane.Read<kDepth>(a.in.query, dst);
    // Without `attention` this reads something harmless, since only a plain load is done just once.
    attention = lane.Read<kDepth>(a.in.attention ? a.in.attention : a.in.key, 0);
    bias = lane.ReadOr(a.in.bias, message.number, 0);
    keep = lane.ReadOr(a.keep, message.number, 1);
  }

  __device__ float Score(const HeadLane& lane) const {
    float score = 0;
    for (int i = 0; i < kDepth; ++i) {
      const float both = query[i] + key[i];
      score = lane.a.in.attention ? std::fma(attention[i], both * LeakySlopeAt(both), score)
                                  : std::fma(query[i], key[i], score);
    }
    return (kDepth == 1 ? score : lane.Sum(score)) + bias;
  }
};

template <int kDepth>
struct SharedAttendFold : SoftmaxFold<float, kHeadPack> {
  using Entry = HeadEntry<kDepth>;
  static constexpr int kBlocksPerSm = kDepth == 1 ? 3 : 2;

  AttentionArgs args;
  MessagesAtNodes messages;

  __device__ void Index(Entry& e, int64_t node, int64_t entry) const {
    e.message = messages.At(node, entry);
  }
  __device__ void Load(Entry& e, int64_t node, int64_t col) const {
    e.Load(HeadLane(args.attention, col), e.message.src, node);
  }
  __device__ void Add(State& state, const Entry& e, int64_t, int64_t col) const {
    const HeadLane lane(args.attention, col);
    State own{e.value, e.Score(lane), 1};
    if (!e.message.counts) return;
    for (int i = 0; i < kHeadPack; ++i) own.values[i] *= e.keep;
    lane.Write<1>({own.largest}, args.shares, e.message.number);
    Merge(state, own);
  }
};

// Sums both gradients of a pass: of the key and the value at a source, and of the query and
// `attention` at a destination.
template <int kDepth, bool kAtSrc>
struct SharedBackFold : Stages {
  static constexpr int kPackSize = kHeadPack, kSecond = kAtSrc ? kHeadPack : kDepth;
  static constexpr int kInFlight = kDepth == 1 ? 4 : 2;  // A deep message has two packs to load.
  static constexpr int kBlocksPerSm = 2;

  struct State {
    Pack<float, kDepth> first;
    Pack<float, kSecond> second;
  };

  struct Entry : HeadEntry<kDepth> {
    HeadPack grad;
    float log_sum, total, share_grad;
  };

  AttentionPass pass;

  __device__ State Identity() const { return {}; }

  __device__ void Merge(State& state, const State& later) const {
    for (int i = 0; i < kDepth; ++i) state.first[i] += later.first[i];
    for (int i = 0; i < kSecond; ++i) state.second[i] += later.second[i];
  }

  __device__ void Index(Entry& e, int64_t node, int64_t entry) const {
    e.message = pass.messages.At(node, entry);
  }

  __device__ void Load(Entry& e, int64_t node, int64_t col) const {
    const HeadLane lane(pass.args.attention, col);
    const uint32_t dst = kAtSrc ? e.message.dst : node;
    e.grad = lane.Read<kHeadPack>(pass.args.grad, dst);
    e.log_sum = lane.Read<1>(pass.args.log_sums, dst)[0];
    e.total = lane.Read<1>(pass.totals, dst)[0];
    e.Load(lane, kAtSrc ? node : e.message.src, dst);
    e.share_grad = lane.ReadOr(pass.args.shares_grad, e.message.number, 0);
  }

  __device__ void Add(State& state, const Entry& e, int64_t, int64_t col) const {
    const HeadLane lane(pass.args.attention, col);
    float dot = 0;
    for (int i = 0; i < kHeadPack; ++i) dot = std::fma(e.grad[i], e.value[i], dot);
    const float share = std::exp(e.Score(lane) - FiniteShift(e.log_sum));
    const float score_grad = share * (e.keep * lane.Sum(dot) + e.share_grad - e.total);
    if (!e.message.counts) return;
    if (!kAtSrc) lane.Write<1>({score_grad}, pass.scores_grad, e.message.number);
    for (int i = 0; i < kDepth; ++i) {
      const float both = e.query[i] + e.key[i], slope = LeakySlopeAt(both);
      state.first[i] += score_grad * (lane.a.in.attention ? slope * e.attention[i]
                                      : kAtSrc            ? e.query[i]
                                                          : e.key[i]);
      if constexpr (!kAtSrc) state.second[i] += score_grad * (slope * both);
    }
    if constexpr (kAtSrc) {
      for (int i = 0; i < kHeadPack; ++i) state.second[i] += e.grad[i] * (share * e.keep);
    }
  }
};

struct StoreBothGrads {
  Attention attention;
  void *first, *second;

  template <class State>
  __device__ void operator()(int64_t node, int64_t col, const State& state) const {
    const HeadLane lane(attention, col);
    lane.Write(state.first, first, node);
    lane.Write(state.second, second, node);
  }
};

inline void SharedAttendBack(Device& device, const AttentionPass& pass) {
  const Attention& a = pass.args.attention;
  const AttentionTensors<void*>& grads = pass.args.grads;
  VisitDepth(a, [&](auto depth) {
    constexpr int kDepth = decltype(depth)::value;
    if (pass.messages.at_src) {
      ReduceRuns(device, pass.messages.runs, a.heads * a.width,
                 SharedBackFold<kDepth, true>{{}, pass}, StoreBothGrads{a, grads.key, grads.value});
    } else {
      ReduceRuns(device, pass.messages.runs, a.heads * a.width,
                 SharedBackFold<kDepth, false>{{}, pass},
                 StoreBothGrads{a, grads.query, pass.attention_parts});
    }
  });
}

}  // namespace tso::cuda
