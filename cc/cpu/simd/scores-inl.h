// Tiles of dot products, with a query in each lane and a key in each row. Keys are then read where
// they lie, and a maximum or a sum over them never crosses lanes.
#if defined(TSO_CPU_SCORES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TSO_CPU_SCORES_INL_H_
#undef TSO_CPU_SCORES_INL_H_
#else
#define TSO_CPU_SCORES_INL_H_
#endif

#include <limits>

#include "cc/core/block.h"
#include "cc/cpu/simd/exp-inl.h"
#include "cc/cpu/simd/panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

// A tile and its operands stay in the first cache.
inline constexpr int64_t kTileQueries = 64, kTileKeys = 8 * kPanelRows;

enum class Left { kAsItIs, kTransposed };
enum class Result { kStore, kAdd };

// `left @ right`, in the shape of `out` and to the depth of `right`.
template <class A, Left kLeft, Result kResult>
HWY_NOINLINE void Multiply(Block<const A> left, Block<const A> right, Block<A> out) {
  const int64_t row_step = kLeft == Left::kAsItIs ? left.stride : 1;
  const int64_t depth_step = kLeft == Left::kAsItIs ? 1 : left.stride;
  ForEachTile<A, kStripVectors>(out.cols, [&](auto strip) HWY_ATTR {
    for (int64_t first = 0; first < out.rows; first += kPanelRows) {
      const A* rows[kPanelRows];  // A last panel that is short does its last row several times.
      for (int r = 0; r < kPanelRows; ++r) {
        rows[r] = left.data + Min(first + r, out.rows - 1) * row_step;
      }
      PanelSums<A, decltype(strip)> sums;
      sums.AddProduct(
          right.rows, [&](int r, int64_t k) { return rows[r][k * depth_step]; },
          [&](int64_t k, int v)
              HWY_ATTR { return LoadWide(right[k] + strip.Col(v), strip.count); });
      sums.ForEach([out, first, strip](int r, int v, Vec<A> sum) HWY_ATTR {
        if (first + r >= out.rows) return;
        A* to = out[first + r] + strip.Col(v);
        StoreNarrow(kResult == Result::kAdd ? LoadWide(to, strip.count) + sum : sum, to,
                    strip.count);
      });
    }
  });
}

// Transposes some queries into `room`, times `scale`. Zeros fill up the last vector.
template <class A>
HWY_INLINE Block<const A> InLanes(Block<const A> queries, A* room, A scale = 1) {
  const int64_t width = RoundUp(queries.rows, kLanes<A>);
  const Block<A> lanes{room, queries.cols, width, width};
  for (int64_t col = 0; col < queries.cols; ++col) {
    hn::Store(hn::Zero(Tag<A>()), Tag<A>(), lanes[col] + width - kLanes<A>);
    for (int64_t q = 0; q < queries.rows; ++q) lanes[col][q] = queries[q][col] * scale;
  }
  return lanes;
}

template <class A>
class ScoreTile {
 public:
  HWY_INLINE ScoreTile(Block<const A> keys, Block<const A> query_lanes)
      : keys_(keys.rows), lanes_(query_lanes.cols) {
    Multiply<A, Left::kAsItIs, Result::kStore>(keys, query_lanes, {data_, keys_, lanes_, lanes_});
  }

  HWY_INLINE int64_t keys() const { return keys_; }
  HWY_INLINE int64_t lanes() const { return lanes_; }
  HWY_INLINE A* operator[](int64_t key) { return data_ + key * lanes_; }
  HWY_INLINE Vec<A> At(int64_t key, int64_t lane) const {
    return hn::Load(Tag<A>(), data_ + key * lanes_ + lane);
  }
  HWY_INLINE void Set(int64_t key, int64_t lane, Vec<A> values) {
    hn::Store(values, Tag<A>(), data_ + key * lanes_ + lane);
  }

  // Replaces each vector by `change(key, first lane, vector)`.
  template <class Change>
  HWY_INLINE void Transform(Change change) {
    for (int64_t lane = 0; lane < lanes_; lane += kLanes<A>) {
      for (int64_t key = 0; key < keys_; ++key) Set(key, lane, change(key, lane, At(key, lane)));
    }
  }

  // These take the tile for weights, and add the weighted rows of one side to those of the other.
  HWY_INLINE void AddToQueries(Block<const A> of_keys, Block<A> out) const {
    Multiply<A, Left::kTransposed, Result::kAdd>({data_, keys_, lanes_, lanes_}, of_keys, out);
  }
  HWY_INLINE void AddToKeys(Block<const A> of_queries, Block<A> out) const {
    Multiply<A, Left::kAsItIs, Result::kAdd>({data_, keys_, lanes_, lanes_}, of_queries, out);
  }

 private:
  HWY_ALIGN A data_[kTileKeys * kTileQueries];
  int64_t keys_, lanes_;
};

// For each lane, the highest logit so far, and the sum of `exp(logit - highest)`.
template <class A>
struct RunningSoftmax {
  HWY_ALIGN A highest[kTileQueries], sums[kTileQueries] = {};
  HWY_ALIGN A shrinkage[kTileQueries];  // What the last tile did to the terms before it.

  // Not -inf, which a masked logit could not be compared with.
  RunningSoftmax() { std::fill_n(highest, kTileQueries, std::numeric_limits<A>::lowest()); }

  // Turns the logits into their terms of the sums.
  HWY_INLINE void Absorb(ScoreTile<A>& tile) {
    const Tag<A> d;
    for (int64_t lane = 0; lane < tile.lanes(); lane += kLanes<A>) {
      const Vec<A> before = hn::Load(d, highest + lane);
      Vec<A> top = before, sum = hn::Zero(d);
      for (int64_t key = 0; key < tile.keys(); ++key) top = hn::Max(top, tile.At(key, lane));
      for (int64_t key = 0; key < tile.keys(); ++key) {
        const Vec<A> term = Exp<A>(tile.At(key, lane) - top);
        tile.Set(key, lane, term);
        sum += term;
      }
      const Vec<A> factor = Exp<A>(before - top);
      hn::Store(top, d, highest + lane);
      hn::Store(factor, d, shrinkage + lane);
      hn::Store(hn::MulAdd(hn::Load(d, sums + lane), factor, sum), d, sums + lane);
    }
  }

  HWY_INLINE A LogSum(int64_t lane) const { return highest[lane] + std::log(sums[lane]); }
};

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
