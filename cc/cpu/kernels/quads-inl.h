// A GAT's links, four heads at a time. Its queries and keys are single numbers, so a link's scores
// fill a quad of lanes as they are loaded, and its gradients need no dot product for each link.
#if defined(TSO_CPU_QUADS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TSO_CPU_QUADS_INL_H_
#undef TSO_CPU_QUADS_INL_H_
#else
#define TSO_CPU_QUADS_INL_H_
#endif

#include "cc/core/attention.h"
#include "cc/cpu/kernels/reduce-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

inline constexpr int kQuad = 4;
using QuadTag = hn::FixedTag<float, kQuad>;
using Quad = hn::Vec<QuadTag>;

inline bool FitsQuads(const Attention& a) {
  return a.dtype == DType::kFloat32 && a.heads % kQuad == 0 && a.depth == 1 && a.in.attention &&
         !a.in.bias && !a.in.edge_key && !a.in.edge_value;
}

// The same quad in all of a vector's lanes.
HWY_INLINE Vec<float> Repeated(Quad quad) {
  alignas(16) float lanes[kQuad];
  hn::Store(quad, QuadTag(), lanes);
  return hn::LoadDup128(Tag<float>(), lanes);
}

HWY_INLINE Quad SumOfQuads(Vec<float> quads) {
  HWY_ALIGN float lanes[kLanes<float>];
  hn::Store(quads, Tag<float>(), lanes);
  Quad sum = hn::Load(QuadTag(), lanes);
  for (int i = kQuad; i < kLanes<float>; i += kQuad) sum += hn::Load(QuadTag(), lanes + i);
  return sum;
}

// The links of one chunk of a node's run.
class QuadLinks {
 public:
  // A quad for each link, and then up to a vector of padding.
  struct alignas(64) Quads {
    float lanes[kChunk * kQuad + kLanes<float>];

    HWY_INLINE Vec<float> Load(int first) const { return hn::Load(Tag<float>(), lanes + first); }
    HWY_INLINE void Store(int first, Vec<float> v) { hn::Store(v, Tag<float>(), lanes + first); }
    HWY_INLINE void Set(int link, Quad quad) { hn::Store(quad, QuadTag(), lanes + link * kQuad); }
    HWY_INLINE void Pad(int links, float value) {
      hn::StoreU(hn::Set(Tag<float>(), value), Tag<float>(), lanes + links * kQuad);
    }
  };

  QuadLinks(const Attention& a, const LinksAtNodes& links) : a_(a), links_(links) {}

  // What LinksAtNodes::At gives for each entry, without its branches.
  HWY_INLINE void Find(int64_t node, int64_t begin, int64_t end) {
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
    const int64_t ahead = begin - loops_before + kPrefetchEntries;
    ahead_ = ahead + count <= links_.num_edges ? neighbours + ahead : far_;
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

  // For each set of weights, the sums over the links of four heads of the far ends' rows. A head's
  // sum takes whole vectors, and the next head's starts `stride` further on.
  template <int kSets>
  HWY_NOINLINE void SumRows(const void* rows, int64_t head, const Quads (&weights)[kSets],
                            float* const (&sums)[kSets], int64_t stride) const {
    const Tag<float> d;
    const int64_t width = a_.width, row_size = a_.heads * width;
    ForEachTile<float, 2>(width, [&](auto tile) HWY_ATTR {
      constexpr int kVectors = decltype(tile)::kVectors, kHeads = Min(kQuad, 8 / kSets / kVectors);
      for (int first = 0; first < kQuad; first += kHeads) {
        const float* top = static_cast<const float*>(rows) + (head + first) * width + tile.first;
        Vec<float> totals[kHeads * kVectors * kSets];
        for (Vec<float>& total : totals) total = hn::Zero(d);
        for (int64_t link = 0, size = count; link < size; ++link) {
          const float *row = top + far_[link] * row_size, *later = top + ahead_[link] * row_size;
#pragma GCC unroll 4
          for (int h = 0; h < kHeads; ++h) {
            hwy::Prefetch(later + h * width);
            for (int v = 0; v < kVectors; ++v) {
              const Vec<float> values = LoadWide(row + h * width + v * kLanes<float>, tile.count);
              for (int set = 0; set < kSets; ++set) {
                Vec<float>& total = totals[(h * kVectors + v) * kSets + set];
                total = hn::MulAdd(hn::Set(d, weights[set].lanes[link * kQuad + first + h]), values,
                                   total);
              }
            }
          }
        }
#pragma GCC unroll 8
        for (int i = 0; i < kHeads * kVectors * kSets; ++i) {
          const int h = i / kSets / kVectors, v = i / kSets % kVectors;
          hn::Store(totals[i], d, sums[i % kSets] + (first + h) * stride + tile.Col(v));
        }
      }
    });
  }

  int count;

 private:
  const Attention a_;
  const LinksAtNodes links_;
  const uint32_t* ahead_;  // The far ends of as many later links.
  uint32_t far_[kChunk], number_[kChunk];
  Quads keep_;
};

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
