// A batch of one node's links. Their scores are worked on with a link to a lane, and their rows
// with a column to a lane.
#if defined(TSO_CPU_LINKS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TSO_CPU_LINKS_INL_H_
#undef TSO_CPU_LINKS_INL_H_
#else
#define TSO_CPU_LINKS_INL_H_
#endif

#include "cc/core/attention.h"
#include "cc/cpu/simd/exp-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

template <class A>
HWY_INLINE Vec<A> LeakyRelu(Vec<A> x) {
  return hn::IfThenElse(x > hn::Zero(Tag<A>()), x, x * hn::Set(Tag<A>(), kLeakySlope));
}

template <class A>
HWY_INLINE Vec<A> LeakySlope(Vec<A> x) {
  const Tag<A> d;
  return hn::IfThenElse(x > hn::Zero(d), hn::Set(d, 1), hn::Set(d, kLeakySlope));
}

// Lane k of the result is the sum of the lanes of `vectors[k]`.
template <class A, int kCount = kLanes<A>>
HWY_INLINE Vec<A> SumEach(const Vec<A>* vectors) {
  if constexpr (kCount == 1) {
    return vectors[0];
  } else {
    const Vec<A> low = SumEach<A, kCount / 2>(vectors),
                 high = SumEach<A, kCount / 2>(vectors + kCount / 2);
    return hn::ConcatEven(Tag<A>(), high, low) + hn::ConcatOdd(Tag<A>(), high, low);
  }
}

template <class A>
class LinkBatch {
 public:
  static constexpr int kSize = 32;

  struct alignas(64) PerLink {
    A values[kSize];

    HWY_INLINE Vec<A> Load(int first) const { return hn::Load(Tag<A>(), values + first); }
    HWY_INLINE void Store(int first, Vec<A> v) { hn::Store(v, Tag<A>(), values + first); }
  };

  // Where each link's row of a tensor starts.
  struct Rows {
    const A* starts[kSize];
  };

  LinkBatch(const Attention& attention, const LinksAtNodes& links) : a_(attention), links_(links) {}

  // Takes links from `begin` on, and moves it past them. Returns whether it found any.
  HWY_INLINE bool Take(int64_t node, int64_t& begin, int64_t end) {
    for (count = 0; begin < end && count < kSize; ++begin) {
      const Link link = links_.At(node, begin);
      src[count] = link.src, dst[count] = link.dst, number[count] = link.number;
      count += link.counts;
    }
    for (padded = count; padded % kLanes<A>; ++padded) {
      src[padded] = src[0], dst[padded] = dst[0], number[padded] = number[0];
    }
    Point(query_, a_.in.query, dst, a_.depth, links_.at_src);
    Point(key_, a_.in.key, src, a_.depth, !links_.at_src);
    Point(value_, a_.in.value, src, a_.width, !links_.at_src);
    if (a_.in.edge_key) Point(edge_key_, a_.in.edge_key, number, a_.depth, true);
    if (a_.in.edge_value) Point(edge_value_, a_.in.edge_value, number, a_.width, true);
    return count > 0;
  }

  HWY_INLINE void Point(Rows& rows, const void* tensor, const uint32_t* index, int64_t per_head,
                        bool is_far) const {
    const int64_t stride = a_.heads * per_head;
    for (int k = 0; k < padded; ++k)
      rows.starts[k] = static_cast<const A*>(tensor) + index[k] * stride;
    for (int k = 0; is_far && k < count; ++k)
      PrefetchRow(rows.starts[k], Min<int64_t>(stride, 128));
  }

  // From a tensor with one value for each head.
  HWY_INLINE void Gather(const void* tensor, const uint32_t* index, int64_t head,
                         PerLink& out) const {
    const A* column = static_cast<const A*>(tensor) + head;
    for (int k = 0; k < padded; ++k) out.values[k] = column[index[k] * a_.heads];
  }

  HWY_INLINE void Scatter(const PerLink& values, int64_t head, void* tensor) const {
    for (int k = 0; k < count; ++k)
      static_cast<A*>(tensor)[number[k] * a_.heads + head] = values.values[k];
  }

  // These give lanes of link k's row, where `col` counts from the first head.
  template <class Count>
  HWY_INLINE Vec<A> Query(int k, int64_t col, Count lanes) const {
    return LoadWide(query_.starts[k] + col, lanes);
  }
  template <class Count>
  HWY_INLINE Vec<A> Key(int k, int64_t col, Count lanes) const {
    const Vec<A> own = LoadWide(key_.starts[k] + col, lanes);
    return a_.in.edge_key ? own + LoadWide(edge_key_.starts[k] + col, lanes) : own;
  }
  template <class Count>
  HWY_INLINE Vec<A> Value(int k, int64_t col, Count lanes) const {
    const Vec<A> own = LoadWide(value_.starts[k] + col, lanes);
    return a_.in.edge_value ? own + LoadWide(edge_value_.starts[k] + col, lanes) : own;
  }

  // For each link, the dot product of `left(k, col, lanes)` and `right(k, col, lanes)` in a head.
  template <class Left, class Right>
  HWY_INLINE void Dots(int64_t head, int64_t size, Left left, Right right, PerLink& out) const {
    for (int first = 0; first < padded; first += kLanes<A>) {
      Vec<A> sums[kLanes<A>];
      for (Vec<A>& sum : sums) sum = hn::Zero(Tag<A>());
      ForEachVector<A>(size, [&](int64_t c, auto lanes) HWY_ATTR {
        const int64_t col = head * size + c;
#pragma GCC unroll 16
        for (int k = 0; k < kLanes<A>; ++k) {
          sums[k] = hn::MulAdd(left(first + k, col, lanes), right(first + k, col, lanes), sums[k]);
        }
      });
      out.Store(first, SumEach<A>(sums));
    }
  }

  // Scales a head's `sums`, and adds each link's `row(k, col, lanes)` times its weight.
  template <class Row>
  HWY_INLINE void Accumulate(int64_t head, int64_t size, const PerLink& weights, Row row, A* sums,
                             A scale = 1) const {
    const Tag<A> d;
    ForEachTile<A, 4>(size, [&](auto tile) HWY_ATTR {
      constexpr int kVectors = decltype(tile)::kVectors;
      Vec<A> totals[kVectors];
      for (int v = 0; v < kVectors; ++v)
        totals[v] = hn::Load(d, sums + tile.Col(v)) * hn::Set(d, scale);
      for (int k = 0; k < count; ++k) {
        for (int v = 0; v < kVectors; ++v) {
          const Vec<A> values = row(k, head * size + tile.Col(v), tile.count);
          totals[v] = hn::MulAdd(hn::Set(d, weights.values[k]), values, totals[v]);
        }
      }
      for (int v = 0; v < kVectors; ++v) hn::Store(totals[v], d, sums + tile.Col(v));
    });
  }

  // A GAT's queries and keys are single numbers, so their sums take a link to a lane too.
  HWY_INLINE bool HasScalarKeys() const {
    return a_.in.attention && a_.depth == 1 && !a_.in.edge_key;
  }

  // The lanes past the last link get -inf.
  HWY_NOINLINE void Score(int64_t head) {
    const Tag<A> d;
    const A* attention = static_cast<const A*>(a_.in.attention);
    if (HasScalarKeys()) {
      for (int k = 0; k < padded; ++k)
        summed.values[k] = query_.starts[k][head] + key_.starts[k][head];
      for (int k = 0; k < padded; k += kLanes<A>) {
        scores.Store(k, hn::Set(d, attention[head]) * LeakyRelu<A>(summed.Load(k)));
      }
    } else if (attention) {
      Dots(
          head, a_.depth,
          [&](int, int64_t col, auto lanes) HWY_ATTR { return LoadWide(attention + col, lanes); },
          [&](int k, int64_t col, auto lanes)
              HWY_ATTR { return LeakyRelu<A>(Query(k, col, lanes) + Key(k, col, lanes)); },
          scores);
    } else {
      Dots(
          head, a_.depth, [&](auto... at) HWY_ATTR { return Query(at...); },
          [&](auto... at) HWY_ATTR { return Key(at...); }, scores);
    }
    if (a_.in.bias) {
      PerLink bias;
      Gather(a_.in.bias, number, head, bias);
      for (int k = 0; k < padded; k += kLanes<A>) scores.Store(k, scores.Load(k) + bias.Load(k));
    }
    const int last = padded - kLanes<A>;
    scores.Store(last, hn::IfThenElse(hn::FirstN(d, count - last), scores.Load(last),
                                      hn::Set(d, -INFINITY)));
  }

  int count, padded;
  uint32_t src[kSize], dst[kSize], number[kSize];
  PerLink scores, summed;

 private:
  Rows query_, key_, value_, edge_key_, edge_value_;
  const Attention a_;
  const LinksAtNodes links_;
};

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
