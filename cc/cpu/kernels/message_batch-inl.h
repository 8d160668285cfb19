// A batch of one node's messages, and their scores. The node is the near end of each, and its
// neighbour the far one.
#if defined(TSO_CPU_MESSAGE_BATCH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TSO_CPU_MESSAGE_BATCH_INL_H_
#undef TSO_CPU_MESSAGE_BATCH_INL_H_
#else
#define TSO_CPU_MESSAGE_BATCH_INL_H_
#endif

#include "cc/core/attention.h"
#include "cc/cpu/kernels/message_rows-inl.h"
#include "cc/cpu/simd/exp-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

template <class A, class V>
HWY_INLINE V LeakyRelu(V x) {
  return hn::Max(x, x * hn::Set(hn::DFromV<V>(), A(kLeakySlope)));
}

template <class A>
HWY_INLINE Vec<A> LeakySlope(Vec<A> x) {
  const Tag<A> d;
  return hn::IfThenElse(x > hn::Zero(d), hn::Set(d, 1), hn::Set(d, kLeakySlope));
}

// FiniteShift, lane by lane.
template <class V>
HWY_INLINE V FiniteShifts(V largest) {
  return hn::IfThenZeroElse(largest == hn::Set(hn::DFromV<V>(), -INFINITY), largest);
}

// A GAT's queries and keys are single numbers, so its scores need no dot products.
inline bool HasScalarKeys(const Attention& a) {
  return a.in.attention && a.depth == 1 && !a.in.edge_key;
}

template <class A>
class MessageBatch : public MessageCount {
 public:
  using Starts = const A* [kMessagesInABatch];

  // The far ends' rows of `carried` are what the pass sums: the values, or the gradient.
  MessageBatch(const Attention& a, const MessagesAtNodes& messages, const void* carried,
               bool numbered)
      : a_(a),
        messages_(messages),
        carried_(static_cast<const A*>(carried)),
        near_scored_(static_cast<const A*>(messages.at_src ? a.in.key : a.in.query)),
        far_scored_(static_cast<const A*>(messages.at_src ? a.in.query : a.in.key)),
        numbered_(numbered || a.keep || a.in.bias || a.in.edge_key || a.in.edge_value) {}

  // Takes messages from `begin` on, and moves it past them. Returns whether it found any.
  HWY_INLINE bool Take(int64_t node, int64_t& begin, int64_t end) {
    node_ = node;
    for (count = 0; count == 0 && begin < end;) Find(begin, end);
    if (count == 0) return false;
    for (padded = count; padded % kLanes<A>; ++padded)
      far[padded] = far[0], number[padded] = number[0];
    Point(carried_rows_, carried_, far, a_.width);
    if (!HasScalarKeys(a_)) Point(scored_rows_, far_scored_, far, a_.depth);
    if (a_.in.edge_key) Point(edge_key_rows_, a_.in.edge_key, number, a_.depth);
    if (a_.in.edge_value) Point(edge_value_rows_, a_.in.edge_value, number, a_.width);
    return true;
  }

  // Fetches a head's columns of as many later messages as there are in this batch. A head at a
  // time, they arrive while others are worked on.
  HWY_INLINE void Prefetch(int64_t head) const {
    PrefetchAhead(carried_, head, a_.width);
    if (HasScalarKeys(a_) ? head == 0 : far_scored_ != carried_)
      PrefetchAhead(far_scored_, head, a_.depth);
  }

  HWY_INLINE void PrefetchAhead(const void* tensor, int64_t head, int64_t size) const {
    const int64_t stride = a_.heads * size;
    for (int64_t col = head * size; col < Min<int64_t>((head + 1) * size, 256);
         col += 64 / sizeof(A)) {
      const A* column = static_cast<const A*>(tensor) + col;
#pragma GCC unroll 4
      for (int64_t e = ahead_; e < ahead_end_; ++e)
        hwy::Prefetch(column + messages_.neighbours[e] * stride);
    }
  }

  RowOfAll<A> Near(const void* tensor, int64_t size) const {
    return {static_cast<const A*>(tensor) + node_ * a_.heads * size};
  }
  RowOfEach<A> Carried() const { return {carried_rows_}; }
  RowOfEach<A> FarScored() const { return {scored_rows_}; }
  RowOfEach<A> EdgeKeys() const { return {edge_key_rows_}; }
  RowOfEach<A> EdgeValues() const { return {edge_value_rows_}; }

  // Calls `visit` with the rows of `query + key`.
  template <class Visitor>
  HWY_INLINE void VisitSums(Visitor visit) const {
    const auto near = Near(near_scored_, a_.depth);
    const auto far = FarScored(), edge = EdgeKeys();
    if (!a_.in.edge_key)
      return visit([=](auto... at) HWY_ATTR { return near(at...) + far(at...); });
    visit([=](auto... at) HWY_ATTR { return near(at...) + far(at...) + edge(at...); });
  }

  // The dot products of a destination's row with a source's, to which an edge's may be added.
  HWY_INLINE void Dots(int64_t head, int64_t size, RowOfAll<A> near, RowOfEach<A> far,
                       RowOfEach<A> edge, bool has_edge, PerMessage<A>& out) const {
    DotEach(*this, head * size, size, near, far, out);
    if (!has_edge) return;
    messages_.at_src ? DotEach<true>(*this, head * size, size, far, edge, out)
                     : DotEach<true>(*this, head * size, size, near, edge, out);
  }

  HWY_INLINE void Scatter(const PerMessage<A>& values, int64_t head, void* tensor) const {
    for (int k = 0; k < count; ++k)
      static_cast<A*>(tensor)[number[k] * a_.heads + head] = values.values[k];
  }

  // The heads must come in order. The lanes past the last message get -inf.
  HWY_INLINE void Score(int64_t head) {
    const Tag<A> d;
    const A* attention = static_cast<const A*>(a_.in.attention);
    if (HasScalarKeys(a_)) {
      const PerMessage<A>& others = far_keys_.Read(*this, far_scored_, far, a_.heads, head);
      const Vec<A> own = hn::Set(d, near_scored_[node_ * a_.heads + head]),
                   factor = hn::Set(d, attention[head]);
      for (int k = 0, size = padded; k < size; k += kLanes<A>) {
        const Vec<A> sum = own + others.Load(k);
        summed.Store(k, sum);
        scores.Store(k, factor * LeakyRelu<A>(sum));
      }
    } else if (attention) {
      VisitSums([&](auto sum) HWY_ATTR {
        DotEach(
            *this, head * a_.depth, a_.depth, RowOfAll<A>{attention},
            [=](auto... at) HWY_ATTR { return LeakyRelu<A>(sum(at...)); }, scores);
      });
    } else {
      Dots(head, a_.depth, Near(near_scored_, a_.depth), FarScored(), EdgeKeys(), a_.in.edge_key,
           scores);
    }
    if (a_.in.bias) {
      const PerMessage<A>& bias = biases_.Read(*this, a_.in.bias, number, a_.heads, head);
      for (int k = 0; k < padded; k += kLanes<A>) scores.Store(k, scores.Load(k) + bias.Load(k));
    }
    const int last = padded - kLanes<A>;
    scores.Store(last, hn::IfThenElse(hn::FirstN(d, count - last), scores.Load(last),
                                      hn::Set(d, -INFINITY)));
  }

  // Dropout's factors, or null.
  HWY_INLINE const PerMessage<A>* Keep(int64_t head) {
    return a_.keep ? &keeps_.Read(*this, a_.keep, number, a_.heads, head) : nullptr;
  }

  uint32_t far[kMessagesInABatch], number[kMessagesInABatch] = {};
  PerMessage<A> scores, summed;

 private:
  // What MessagesAtNodes::At gives for each entry, without its branches.
  HWY_INLINE void Find(int64_t& begin, int64_t end) {
    const bool ends_in_loop =
        node_ < messages_.num_loops && end == messages_.runs.starts[node_ + 1];
    const int64_t stop = Min(end - ends_in_loop, begin + kMessagesInABatch);
    const int64_t loops_before = Min<int64_t>(node_, messages_.num_loops);
    const uint32_t dropped = messages_.drops_loops ? node_ : UINT32_MAX;
    const uint32_t *neighbours = messages_.neighbours,
                   *edges = numbered_ ? messages_.edges : nullptr;
    int found = 0;
    for (int64_t e = begin - loops_before; e < stop - loops_before; ++e) {
      if (edges) number[found] = edges[e];
      found += (far[found] = neighbours[e]) != dropped;
    }
    ahead_ = begin - loops_before + kMessagesInABatch;
    ahead_end_ = Min<int64_t>(ahead_ + stop - begin, messages_.num_edges);
    begin = stop;
    if (ends_in_loop && begin + 1 == end && found < kMessagesInABatch) {
      far[found] = node_, number[found++] = messages_.num_edges + node_;
      ++begin;
    }
    count = found;
  }

  HWY_INLINE void Point(Starts& starts, const void* tensor, const uint32_t* rows,
                        int64_t size) const {
    const int64_t stride = a_.heads * size;
    for (int k = 0; k < padded; ++k) starts[k] = static_cast<const A*>(tensor) + rows[k] * stride;
  }

  const Attention a_;
  const MessagesAtNodes messages_;
  const A *carried_, *near_scored_, *far_scored_;
  bool numbered_;
  int64_t node_, ahead_, ahead_end_;
  Starts carried_rows_, scored_rows_, edge_key_rows_, edge_value_rows_;
  HeadColumns<A> far_keys_, biases_, keeps_;
};

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
