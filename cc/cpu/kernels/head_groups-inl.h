// A node's messages, four heads at a time. A message's scores fill four lanes, and its row is read
// whole.
#if defined(TSO_CPU_HEAD_GROUPS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TSO_CPU_HEAD_GROUPS_INL_H_
#undef TSO_CPU_HEAD_GROUPS_INL_H_
#else
#define TSO_CPU_HEAD_GROUPS_INL_H_
#endif

#include <utility>

#include "cc/cpu/kernels/message_batch-inl.h"
#include "cc/cpu/kernels/reduce-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

inline constexpr int kHeadGroup = 4;
using HeadGroupTag = hn::FixedTag<float, kHeadGroup>;
using HeadGroup = hn::Vec<HeadGroupTag>;

inline bool FitsHeadGroups(const Attention& a) {
  return IsOn(FastPath::kHeadGroups) && a.dtype == DType::kFloat32 && a.heads % kHeadGroup == 0 &&
         !a.in.bias && !a.in.edge_key && !a.in.edge_value;
}

// The same four scores in all of a vector's lanes.
HWY_INLINE Vec<float> Repeated(HeadGroup group) {
  alignas(16) float lanes[kHeadGroup];
  hn::Store(group, HeadGroupTag(), lanes);
  return hn::LoadDup128(Tag<float>(), lanes);
}

template <class Reducer>
HWY_INLINE HeadGroup AcrossMessages(Reducer reducer, Vec<float> by_message) {
  HWY_ALIGN float lanes[kLanes<float>];
  hn::Store(by_message, Tag<float>(), lanes);
  HeadGroup result = hn::Load(HeadGroupTag(), lanes);
  for (int i = kHeadGroup; i < kLanes<float>; i += kHeadGroup)
    result = Combine(reducer, result, hn::Load(HeadGroupTag(), lanes + i));
  return result;
}

// For the usual sizes of a head, all columns are at constant offsets, which frees many registers.
template <class Visitor>
HWY_INLINE void VisitHeadSize(int64_t size, Visitor visit) {
  VisitSize<8, 16, 32>(size, visit);
}

// Some messages of a node's run.
class HeadGroupMessages {
 public:
  // Where rows are read more than once, those of a batch stay in the first cache meanwhile.
  static int BatchSize(const Attention& a) { return HasScalarKeys(a) ? kChunk : 48; }

  // Four scores for each message, and then up to a vector of padding.
  struct alignas(64) GroupScores {
    float lanes[kChunk * kHeadGroup + kLanes<float>];

    HWY_INLINE Vec<float> Load(int first) const { return hn::Load(Tag<float>(), lanes + first); }
    HWY_INLINE void Store(int first, Vec<float> v) { hn::Store(v, Tag<float>(), lanes + first); }
    HWY_INLINE Vec<float> Broadcast(int lane) const { return hn::Set(Tag<float>(), lanes[lane]); }
    HWY_INLINE void Set(int message, HeadGroup group) {
      hn::Store(group, HeadGroupTag(), lanes + message * kHeadGroup);
    }
    HWY_INLINE void Pad(int messages, float value) {
      hn::StoreU(hn::Set(Tag<float>(), value), Tag<float>(), lanes + messages * kHeadGroup);
    }
  };

  HeadGroupMessages(const Attention& a, const MessagesAtNodes& messages)
      : a_(a), messages_(messages) {}

  // Takes a batch from `next` on, and moves that past it. This is what MessagesAtNodes::At gives
  // for each entry, without its branches.
  HWY_INLINE void Take(int64_t node, int64_t& next, int64_t end) {
    end = Min(end, next + BatchSize(a_));
    const int64_t begin = std::exchange(next, end);
    const bool ends_in_loop =
        node < messages_.num_loops && begin < end && end == messages_.runs.starts[node + 1];
    const int64_t loops_before = Min<int64_t>(node, messages_.num_loops);
    const uint32_t dropped = messages_.drops_loops ? node : UINT32_MAX;
    const uint32_t *neighbours = messages_.neighbours, *edges = a_.keep ? messages_.edges : nullptr;
    int found = 0;
    for (int64_t e = begin - loops_before; e < end - ends_in_loop - loops_before; ++e) {
      if (edges) number_[found] = edges[e];
      found += (far_[found] = neighbours[e]) != dropped;
    }
    if (ends_in_loop) far_[found] = node, number_[found++] = messages_.num_edges + node;
    count = found;
    node_ = node;
    if (found > 0) std::fill_n(far_ + found, kMessagesInAVector - 1, far_[0]);
    const int64_t ahead = begin - loops_before + kPrefetchEntries;
    ahead_ = ahead + count + kMessagesInAVector <= messages_.num_edges ? neighbours + ahead : far_;
  }

  // Four heads of one row of a `[rows, heads]` tensor.
  HWY_INLINE HeadGroup At(const void* tensor, int64_t row, int64_t head) const {
    return hn::LoadU(HeadGroupTag(), static_cast<const float*>(tensor) + row * a_.heads + head);
  }
  HWY_INLINE HeadGroup AtFarEnd(const void* tensor, int message, int64_t head) const {
    hwy::Prefetch(static_cast<const float*>(tensor) + ahead_[message] * a_.heads + head);
    return At(tensor, far_[message], head);
  }

  // Dropout's factors, or null.
  HWY_INLINE const GroupScores* Keep(int64_t head) {
    if (!a_.keep) return nullptr;
    for (int message = 0; message < count; ++message)
      keep_.Set(message, At(a_.keep, number_[message], head));
    keep_.Pad(count, 0);
    return &keep_;
  }

  // Gives lanes of the node's own row, where a column counts from the first head.
  HWY_INLINE auto Near(const void* tensor, int64_t size) const {
    const float* row = static_cast<const float*>(tensor) + node_ * a_.heads * size;
    return [=](int64_t col, auto lanes) HWY_ATTR { return LoadWide(row + col, lanes); };
  }

  const void* NearScored() const { return messages_.at_src ? a_.in.key : a_.in.query; }
  const void* FarScored() const { return messages_.at_src ? a_.in.query : a_.in.key; }

  // The padding gets -inf.
  HWY_INLINE void Score(int64_t head, GroupScores& scores) const {
    if (HasScalarKeys(a_)) {
      const HeadGroup own = At(NearScored(), node_, head), factor = At(a_.in.attention, 0, head);
      const void* others = FarScored();
      for (int message = 0, size = count; message < size; ++message)
        scores.Set(message, factor * LeakyRelu<float>(own + AtFarEnd(others, message, head)));
    } else if (const auto* attention = static_cast<const float*>(a_.in.attention)) {
      const auto own = Near(NearScored(), a_.depth);
      SumColumns(FarScored(), a_.depth, head, scores,
                 [=](Vec<float> far, int64_t col, auto lanes, Vec<float> sum) HWY_ATTR {
                   return hn::MulAdd(LoadWide(attention + col, lanes),
                                     LeakyRelu<float>(own(col, lanes) + far), sum);
                 });
    } else {
      Dots(NearScored(), FarScored(), a_.depth, head, scores);
    }
    scores.Pad(count, -INFINITY);
  }

  HWY_INLINE void Dots(const void* near, const void* far, int64_t size, int64_t head,
                       GroupScores& dots) const {
    const auto own = Near(near, size);
    SumColumns(far, size, head, dots,
               [=](Vec<float> other, int64_t col, auto lanes, Vec<float> sum)
                   HWY_ATTR { return hn::MulAdd(own(col, lanes), other, sum); });
  }

  // Adds the messages' terms to four heads' sums. `add(far, col, lanes, i, totals)` adds to a
  // vector of each set of sums, where i is the message's and head's place in a GroupScores. A
  // head's sum takes whole vectors, and the next head's starts `stride` further on.
  template <bool kFetches, int kSets, class Add>
  HWY_NOINLINE void AddMessages(const void* rows, int64_t head_size, int64_t head,
                                float* const (&sums)[kSets], int64_t stride, Add add) const {
    const Tag<float> d;
    const int64_t row_size = a_.heads * head_size;
    VisitHeadSize(head_size, [&](auto size) HWY_ATTR {
      ForEachTile<float, 2>(size, [&](auto tile) __attribute__((always_inline)) HWY_ATTR {
        constexpr int kVectors = decltype(tile)::kVectors,
                      kHeads = Min(kHeadGroup, 8 / kSets / kVectors);
        for (int first = 0; first < kHeadGroup; first += kHeads) {
          const int64_t left = (head + first) * size + tile.first;
          const float* top = static_cast<const float*>(rows) + left;
          Vec<float> totals[kHeads * kVectors * kSets];
          for (Vec<float>& total : totals) total = hn::Zero(d);
          for (int64_t message = 0, messages = count; message < messages; ++message) {
            const float* row = top + far_[message] * row_size;
#pragma GCC unroll 4
            for (int h = 0; h < kHeads; ++h) {
              if (kFetches) hwy::Prefetch(top + ahead_[message] * row_size + h * size);
#pragma GCC unroll 2
              for (int v = 0; v < kVectors; ++v) {
                const int64_t col = h * size + v * kLanes<float>;
                add(LoadWide(row + col, tile.count), left + col, tile.count,
                    message * kHeadGroup + first + h, totals + (h * kVectors + v) * kSets);
              }
            }
          }
#pragma GCC unroll 8
          for (int i = 0; i < kHeads * kVectors * kSets; ++i) {
            const int h = i / kSets / kVectors, v = i / kSets % kVectors;
            float* sum = sums[i % kSets] + (first + h) * stride + tile.Col(v);
            hn::Store(hn::Load(d, sum) + totals[i], d, sum);
          }
        }
      });
    });
  }

  // The same, with the rows times each set of `weights`.
  template <bool kFetches, int kSets>
  HWY_INLINE void AddWeighted(const void* rows, int64_t size, int64_t head,
                              const GroupScores* weights, float* const (&sums)[kSets],
                              int64_t stride) const {
    AddMessages<kFetches>(
        rows, size, head, sums, stride,
        [=](Vec<float> far, int64_t, auto, int64_t i, Vec<float>* totals) HWY_ATTR {
          for (int set = 0; set < kSets; ++set)
            totals[set] = hn::MulAdd(weights[set].Broadcast(i), far, totals[set]);
        });
  }

  int count;

 private:
  static constexpr int kMessagesInAVector = kLanes<float> / kHeadGroup;

  // For each message, sums over each head's columns. `add(far, col, lanes, sum)` returns the next
  // sum.
  template <class Add>
  HWY_NOINLINE void SumColumns(const void* rows, int64_t head_size, int64_t head, GroupScores& out,
                               Add add) const {
    const int64_t row_size = a_.heads * head_size;
    if (head_size == 0) std::fill_n(out.lanes, count * kHeadGroup, 0);
    VisitHeadSize(head_size, [&](auto size) HWY_ATTR {
      ForEachTile<float, 2>(size, [&](auto tile) __attribute__((always_inline)) HWY_ATTR {
        const int64_t left = head * size + tile.first;
        const float* top = static_cast<const float*>(rows) + left;
        for (int64_t first = 0, messages = count; first < messages; first += kMessagesInAVector) {
          Vec<float> sums[kLanes<float>];
#pragma GCC unroll 16
          for (int k = 0; k < kLanes<float>; ++k) {
            const int64_t message = first + k / kHeadGroup, start = k % kHeadGroup * size;
            hwy::Prefetch(top + ahead_[message] * row_size + start);
            sums[k] = hn::Zero(Tag<float>());
#pragma GCC unroll 2
            for (int v = 0; v < tile.kVectors; ++v) {
              const int64_t col = start + v * kLanes<float>;
              const Vec<float> far = LoadWide(top + far_[message] * row_size + col, tile.count);
              sums[k] = add(far, left + col, tile.count, sums[k]);
            }
          }
          const Vec<float> by_message = SumEach<float>(sums);
          out.Store(first * kHeadGroup,
                    tile.first ? out.Load(first * kHeadGroup) + by_message : by_message);
        }
      });
    });
  }

  const Attention a_;
  const MessagesAtNodes messages_;
  int64_t node_;
  const uint32_t* ahead_;  // The far ends of as many later messages.
  uint32_t far_[kChunk + kMessagesInAVector], number_[kChunk];
  GroupScores keep_;
};

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
