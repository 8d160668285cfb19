// Arithmetic on a batch of messages. Numbers are worked on with a message to a lane, and rows with
// a column to a lane.
#if defined(TSO_CPU_MESSAGE_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TSO_CPU_MESSAGE_ROWS_INL_H_
#undef TSO_CPU_MESSAGE_ROWS_INL_H_
#else
#define TSO_CPU_MESSAGE_ROWS_INL_H_
#endif

#include "cc/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

inline constexpr int kMessagesInABatch = 32;

// Past `count`, the messages repeat the first up to a whole number of vectors.
struct MessageCount {
  int count, padded;
};

template <class A>
struct alignas(64) PerMessage {
  A values[kMessagesInABatch];

  HWY_INLINE Vec<A> Load(int first) const { return hn::Load(Tag<A>(), values + first); }
  HWY_INLINE void Store(int first, Vec<A> v) { hn::Store(v, Tag<A>(), values + first); }
};

// These two give lanes of message k's row, where `col` counts from the first head.
template <class A>
struct RowOfEach {
  const A* const* starts;

  template <class Count>
  HWY_INLINE Vec<A> operator()(int64_t k, int64_t col, Count lanes) const {
    return LoadWide(starts[k] + col, lanes);
  }
};

template <class A>
struct RowOfAll {
  const A* start;

  template <class Count>
  HWY_INLINE Vec<A> operator()(int64_t, int64_t col, Count lanes) const {
    return LoadWide(start + col, lanes);
  }
};

// Lane k of the result is the sum of the lanes of `vectors[k]`. Shuffles within 16 bytes are the
// cheap ones, so they do most of it.
template <class A, int kCount = kLanes<A>>
HWY_INLINE Vec<A> SumEach(const Vec<A>* vectors) {
  if constexpr (kCount == 1) {
    return vectors[0];
  } else {
    constexpr int kBytes = kCount / 2 * sizeof(A);
    const Tag<A> d;
    const Vec<A> a = SumEach<A, kCount / 2>(vectors),
                 b = SumEach<A, kCount / 2>(vectors + kCount / 2);
    if constexpr (kBytes < 16) {
      const hn::Repartition<hwy::FloatFromSize<kBytes>, Tag<A>> parts;
      const auto low = hn::BitCast(parts, a), high = hn::BitCast(parts, b);
      return hn::BitCast(d, hn::InterleaveLower(parts, low, high)) +
             hn::BitCast(d, hn::InterleaveUpper(parts, low, high));
    } else if constexpr (kBytes == 16) {
      return hn::OddEvenBlocks(b, a) + hn::SwapAdjacentBlocks(hn::OddEvenBlocks(a, b));
    } else {
      return hn::ConcatLowerLower(d, b, a) + hn::ConcatUpperUpper(d, b, a);
    }
  }
}

// For each message, the dot product of two rows' columns from `first` on.
template <bool kAdds = false, class A, class Left, class Right>
HWY_NOINLINE void DotEach(MessageCount messages, int64_t first, int64_t size, Left left,
                          Right right, PerMessage<A>& out) {
  for (int64_t base = 0; base < messages.padded; base += kLanes<A>) {
    Vec<A> sums[kLanes<A>];
    for (Vec<A>& sum : sums) sum = hn::Zero(Tag<A>());
    ForEachTile<A, 2>(size, [&](auto tile) HWY_ATTR {
#pragma GCC unroll 16
      for (int k = 0; k < kLanes<A>; ++k) {
        for (int v = 0; v < tile.kVectors; ++v) {
          const int64_t col = first + tile.Col(v);
          sums[k] = hn::MulAdd(left(base + k, col, tile.count), right(base + k, col, tile.count),
                               sums[k]);
        }
      }
    });
    out.Store(base, kAdds ? out.Load(base) + SumEach<A>(sums) : SumEach<A>(sums));
  }
}

// Scales `sums`, and adds each message's columns from `first` on, times its weight.
template <class A, class Row>
HWY_NOINLINE void AddWeighted(MessageCount messages, int64_t first, int64_t size,
                              const PerMessage<A>& weights, Row row, A* sums, A scale = 1) {
  const Tag<A> d;
  ForEachTile<A, 4>(size, [&](auto tile) HWY_ATTR {
    // A sum must wait for the one before it, so a narrow tile keeps several.
    constexpr int kVectors = decltype(tile)::kVectors, kChains = kVectors == 4 ? 2 : 4;
    Vec<A> totals[kChains][kVectors];
    for (int c = 0; c < kChains; ++c) {
      for (int v = 0; v < kVectors; ++v) {
        totals[c][v] = c ? hn::Zero(d) : hn::Load(d, sums + tile.Col(v)) * hn::Set(d, scale);
      }
    }
    const auto add = [&](int64_t k, Vec<A>* chain) HWY_ATTR {
      for (int v = 0; v < kVectors; ++v) {
        const Vec<A> values = row(k, first + tile.Col(v), tile.count);
        chain[v] = hn::MulAdd(hn::Set(d, weights.values[k]), values, chain[v]);
      }
    };
    int64_t k = 0;
    for (; k + kChains <= messages.count; k += kChains) {
      for (int c = 0; c < kChains; ++c) add(k + c, totals[c]);
    }
    for (; k < messages.count; ++k) add(k, totals[0]);
    for (int v = 0; v < kVectors; ++v) {
      for (int c = 1; c < kChains; ++c) totals[0][v] += totals[c][v];
      hn::Store(totals[0][v], d, sums + tile.Col(v));
    }
  });
}

// Gathers the columns of a `[rows, heads]` tensor, which must be asked for in order. Four heads
// take one load for each message, and a transposition.
template <class A>
class HeadColumns {
 public:
  HWY_INLINE const PerMessage<A>& Read(MessageCount messages, const void* tensor,
                                       const uint32_t* rows, int64_t heads, int64_t head) {
    if (head % kGroup == 0)
      Gather(messages, static_cast<const A*>(tensor) + head, rows, heads, heads - head);
    return columns_[head % kGroup];
  }

 private:
  static constexpr int kGroup = 4;

  HWY_NOINLINE void Gather(MessageCount messages, const A* first, const uint32_t* rows,
                           int64_t heads, int64_t left) {
    if (left < kGroup) {
      for (int h = 0; h < left; ++h) {
        for (int k = 0; k < messages.padded; ++k)
          columns_[h].values[k] = first[rows[k] * heads + h];
      }
      return;
    }
    alignas(64) A staged[kMessagesInABatch * kGroup];
    for (int k = 0; k < messages.padded; ++k) {
      std::memcpy(staged + k * kGroup, first + rows[k] * heads, kGroup * sizeof(A));
    }
    for (int k = 0; k < messages.padded; k += kLanes<A>) {
      Vec<A> of[kGroup];
      hn::LoadInterleaved4(Tag<A>(), staged + k * kGroup, of[0], of[1], of[2], of[3]);
      for (int h = 0; h < kGroup; ++h) columns_[h].Store(k, of[h]);
    }
  }

  PerMessage<A> columns_[kGroup];
};

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
