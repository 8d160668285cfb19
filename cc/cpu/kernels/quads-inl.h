// A node's links, four heads at a time. A link's scores fill a quad of lanes, and its row is read
// whole.
#if defined(TSO_CPU_QUADS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TSO_CPU_QUADS_INL_H_
#undef TSO_CPU_QUADS_INL_H_
#else
#define TSO_CPU_QUADS_INL_H_
#endif

#include <utility>

#include "cc/cpu/kernels/links-inl.h"
#include "cc/cpu/kernels/reduce-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

inline constexpr int kQuad = 4;
using QuadTag = hn::FixedTag<float, kQuad>;
using Quad = hn::Vec<QuadTag>;

inline bool FitsQuads(const Attention& a) {
  return a.dtype == DType::kFloat32 && a.heads % kQuad == 0 && !a.in.bias && !a.in.edge_key &&
         !a.in.edge_value;
}

// The same quad in all of a vector's lanes.
HWY_INLINE Vec<float> Repeated(Quad quad) {
  alignas(16) float lanes[kQuad];
  hn::Store(quad, QuadTag(), lanes);
  return hn::LoadDup128(Tag<float>(), lanes);
}

template <class Reducer>
HWY_INLINE Quad AcrossQuads(Reducer reducer, Vec<float> quads) {
  HWY_ALIGN float lanes[kLanes<float>];
  hn::Store(quads, Tag<float>(), lanes);
  Quad result = hn::Load(QuadTag(), lanes);
  for (int i = kQuad; i < kLanes<float>; i += kQuad)
    result = Combine(reducer, result, hn::Load(QuadTag(), lanes + i));
  return result;
}

// For the usual sizes of a head, all columns are at constant offsets, which frees many registers.
template <class Visitor>
HWY_INLINE void VisitHeadSize(int64_t size, Visitor visit) {
  if (size == 8) return visit(std::integral_constant<int64_t, 8>());
  if (size == 16) return visit(std::integral_constant<int64_t, 16>());
  if (size == 32) return visit(std::integral_constant<int64_t, 32>());
  visit(size);
}

// Some links of a node's run.
class QuadLinks {
 public:
  // Where rows are read more than once, those of a batch stay in the first cache meanwhile.
  static int BatchSize(const Attention& a) { return HasScalarKeys(a) ? kChunk : 48; }

  // A quad for each link, and then up to a vector of padding.
  struct alignas(64) Quads {
    float lanes[kChunk * kQuad + kLanes<float>];

    HWY_INLINE Vec<float> Load(int first) const { return hn::Load(Tag<float>(), lanes + first); }
    HWY_INLINE void Store(int first, Vec<float> v) { hn::Store(v, Tag<float>(), lanes + first); }
    HWY_INLINE Vec<float> Broadcast(int lane) const { return hn::Set(Tag<float>(), lanes[lane]); }
    HWY_INLINE void Set(int link, Quad quad) { hn::Store(quad, QuadTag(), lanes + link * kQuad); }
    HWY_INLINE void Pad(int links, float value) {
      hn::StoreU(hn::Set(Tag<float>(), value), Tag<float>(), lanes + links * kQuad);
    }
  };

  QuadLinks(const Attention& a, const LinksAtNodes& links) : a_(a), links_(links) {}

  // Takes a batch from `next` on, and moves that past it. This is what LinksAtNodes::At gives for
  // each entry, without its branches.
  HWY_INLINE void Take(int64_t node, int64_t& next, int64_t end) {
    end = Min(end, next + BatchSize(a_));
    const int64_t begin = std::exchange(next, end);
    const bool ends_in_loop =
        node < links_.num_loops && begin < end && end == links_.runs.starts[node + 1];
    const int64_t loops_before = Min<int64_t>(node, links_.num_loops);
    const uint32_t dropped = links_.drops_loops ? node : UINT32_MAX;
    const uint32_t *neighbours = links_.neighbours, *edges = a_.keep ? links_.edges : nullptr;
    int found = 0;
    for (int64_t e = begin - loops_before; e < end - ends_in_loop - loops_before; ++e) {
      if (edges) number_[found] = edges[e];
      found += (far_[found] = neighbours[e]) != dropped;
    }
    if (ends_in_loop) far_[found] = node, number_[found++] = links_.num_edges + node;
    count = found;
    node_ = node;
    if (found > 0) std::fill_n(far_ + found, kLinksInAVector - 1, far_[0]);
    const int64_t ahead = begin - loops_before + kPrefetchEntries;
    ahead_ = ahead + count + kLinksInAVector <= links_.num_edges ? neighbours + ahead : far_;
  }

  // Four heads of one row of a `[rows, heads]` tensor.
  HWY_INLINE Quad At(const void* tensor, int64_t row, int64_t head) const {
    return hn::LoadU(QuadTag(), static_cast<const float*>(tensor) + row * a_.heads + head);
  }
  HWY_INLINE Quad AtFarEnd(const void* tensor, int link, int64_t head) const {
    hwy::Prefetch(static_cast<const float*>(tensor) + ahead_[link] * a_.heads + head);
    return At(tensor, far_[link], head);
  }

  // Dropout's factors, or null.
  HWY_INLINE const Quads* Keep(int64_t head) {
    if (!a_.keep) return nullptr;
    for (int link = 0; link < count; ++link) keep_.Set(link, At(a_.keep, number_[link], head));
    keep_.Pad(count, 0);
    return &keep_;
  }

  // Gives lanes of the node's own row, where a column counts from the first head.
  HWY_INLINE auto Near(const void* tensor, int64_t size) const {
    const float* row = static_cast<const float*>(tensor) + node_ * a_.heads * size;
    return [=](int64_t col, auto lanes) HWY_ATTR { return LoadWide(row + col, lanes); };
  }

  const void* NearScored() const { return links_.at_src ? a_.in.key : a_.in.query; }
  const void* FarScored() const { return links_.at_src ? a_.in.query : a_.in.key; }

  // The padding gets -inf.
  HWY_INLINE void Score(int64_t head, Quads& scores) const {
    if (HasScalarKeys(a_)) {
      const Quad own = At(NearScored(), node_, head), factor = At(a_.in.attention, 0, head);
      const void* others = FarScored();
      for (int link = 0, size = count; link < size; ++link)
        scores.Set(link, factor * LeakyRelu<float>(own + AtFarEnd(others, link, head)));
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
                       Quads& dots) const {
    const auto own = Near(near, size);
    SumColumns(far, size, head, dots,
               [=](Vec<float> other, int64_t col, auto lanes, Vec<float> sum)
                   HWY_ATTR { return hn::MulAdd(own(col, lanes), other, sum); });
  }

  // Adds the links' terms to four heads' sums. `add(far, col, lanes, i, totals)` adds to a vector
  // of each set of sums, where i is the link's and head's place in a Quads. A head's sum takes
  // whole vectors, and the next head's starts `stride` further on.
  template <bool kFetches, int kSets, class Add>
  HWY_NOINLINE void AddLinks(const void* rows, int64_t head_size, int64_t head,
                             float* const (&sums)[kSets], int64_t stride, Add add) const {
    const Tag<float> d;
    const int64_t row_size = a_.heads * head_size;
    VisitHeadSize(head_size, [&](auto size) HWY_ATTR {
      ForEachTile<float, 2>(size, [&](auto tile) __attribute__((always_inline)) HWY_ATTR {
        constexpr int kVectors = decltype(tile)::kVectors,
                      kHeads = Min(kQuad, 8 / kSets / kVectors);
        for (int first = 0; first < kQuad; first += kHeads) {
          const int64_t left = (head + first) * size + tile.first;
          const float* top = static_cast<const float*>(rows) + left;
          Vec<float> totals[kHeads * kVectors * kSets];
          for (Vec<float>& total : totals) total = hn::Zero(d);
          for (int64_t link = 0, links = count; link < links; ++link) {
            const float* row = top + far_[link] * row_size;
#pragma GCC unroll 4
            for (int h = 0; h < kHeads; ++h) {
              if (kFetches) hwy::Prefetch(top + ahead_[link] * row_size + h * size);
#pragma GCC unroll 2
              for (int v = 0; v < kVectors; ++v) {
                const int64_t col = h * size + v * kLanes<float>;
                add(LoadWide(row + col, tile.count), left + col, tile.count,
                    link * kQuad + first + h, totals + (h * kVectors + v) * kSets);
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
  HWY_INLINE void AddWeighted(const void* rows, int64_t size, int64_t head, const Quads* weights,
                              float* const (&sums)[kSets], int64_t stride) const {
    AddLinks<kFetches>(rows, size, head, sums, stride,
                       [=](Vec<float> far, int64_t, auto, int64_t i, Vec<float>* totals) HWY_ATTR {
                         for (int set = 0; set < kSets; ++set)
                           totals[set] = hn::MulAdd(weights[set].Broadcast(i), far, totals[set]);
                       });
  }

  int count;

 private:
  static constexpr int kLinksInAVector = kLanes<float> / kQuad;

  // For each link, sums over each head's columns. `add(far, col, lanes, sum)` returns the next sum.
  template <class Add>
  HWY_NOINLINE void SumColumns(const void* rows, int64_t head_size, int64_t head, Quads& out,
                               Add add) const {
    const int64_t row_size = a_.heads * head_size;
    if (head_size == 0) std::fill_n(out.lanes, count * kQuad, 0);
    VisitHeadSize(head_size, [&](auto size) HWY_ATTR {
      ForEachTile<float, 2>(size, [&](auto tile) __attribute__((always_inline)) HWY_ATTR {
        const int64_t left = head * size + tile.first;
        const float* top = static_cast<const float*>(rows) + left;
        for (int64_t first = 0, links = count; first < links; first += kLinksInAVector) {
          Vec<float> sums[kLanes<float>];
#pragma GCC unroll 16
          for (int k = 0; k < kLanes<float>; ++k) {
            const int64_t link = first + k / kQuad, start = k % kQuad * size;
            hwy::Prefetch(top + ahead_[link] * row_size + start);
            sums[k] = hn::Zero(Tag<float>());
#pragma GCC unroll 2
            for (int v = 0; v < tile.kVectors; ++v) {
              const int64_t col = start + v * kLanes<float>;
              const Vec<float> far = LoadWide(top + far_[link] * row_size + col, tile.count);
              sums[k] = add(far, left + col, tile.count, sums[k]);
            }
          }
          const Vec<float> quads = SumEach<float>(sums);
          out.Store(first * kQuad, tile.first ? out.Load(first * kQuad) + quads : quads);
        }
      });
    });
  }

  const Attention a_;
  const LinksAtNodes links_;
  int64_t node_;
  const uint32_t* ahead_;  // The far ends of as many later links.
  uint32_t far_[kChunk + kLinksInAVector], number_[kChunk];
  Quads keep_;
};

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
