// The operands of cc/core/messages.h, a vector of columns at a time.
#if defined(TSO_CPU_MESSAGES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TSO_CPU_MESSAGES_INL_H_
#undef TSO_CPU_MESSAGES_INL_H_
#else
#define TSO_CPU_MESSAGES_INL_H_
#endif

#include "cc/core/messages.h"
#include "cc/cpu/device.h"
#include "cc/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

template <class V>
HWY_INLINE V ApplyLanes(MessageOp op, V left, V right) {
  if (op == MessageOp::kMul) return left * right;
  if (op == MessageOp::kAdd) return left + right;
  if (op == MessageOp::kSub) return left - right;
  if (op == MessageOp::kDiv) return left / right;
  return op == MessageOp::kLeft ? left : right;
}

// Reads edge data at a node's width: one load and one shuffle repeat each column over its span.
template <class T>
class SpreadEdges {
 public:
  SpreadEdges(Device& device, ConstMatrix y, int64_t width) : data_(y.Row<T>(0)), cols_(y.cols) {
    const int64_t padded = RoundUp(width, kLanes<T>), span = Max<int64_t>(width / y.cols, 1);
    first_cols_ = device.scratch().Allocate<int64_t>(padded / kLanes<T>);
    lanes_ = device.scratch().Allocate<Lane>(padded);
    for (int64_t col = 0; col < padded; ++col) {
      if (col % kLanes<T> == 0) first_cols_[col / kLanes<T>] = col / span;
      lanes_[col] = col / span - first_cols_[col / kLanes<T>];
    }
    one_col_per_vector_ = y.cols == 1 || span % kLanes<T> == 0;
  }

  HWY_INLINE int64_t FirstCol(uint64_t col) const { return first_cols_[col / kLanes<T>]; }
  HWY_INLINE void Prefetch(int64_t edge, int64_t col) const {
    hwy::Prefetch(data_ + edge * cols_ + FirstCol(col));
  }

  HWY_INLINE Vec<T> operator()(int64_t edge, int64_t col) const {
    const int64_t at = edge * cols_ + FirstCol(col);
    if (!kIsHalf<T> && one_col_per_vector_) return hn::Set(Tag<T>(), Widen(data_[at]));
    return hn::TableLookupLanes(LoadWide(data_ + at, cols_ - FirstCol(col)),
                                hn::SetTableIndices(Tag<T>(), lanes_ + col));
  }

 private:
  using Lane = hwy::MakeSigned<Accum<T>>;

  const T* data_;
  int64_t cols_;
  int64_t* first_cols_;
  Lane* lanes_;
  bool one_col_per_vector_;
};

// Zeroes the lanes of a message that did not win.
template <class T>
struct KeepWinners {
  Winners winners;
  SpreadEdges<T> y;

  template <class Count>
  HWY_INLINE Vec<T> operator()(Vec<T> values, int64_t src, int64_t edge, int64_t dst, int64_t col,
                               Count count) const {
    using A = Accum<T>;
    const Vec<T> message =
        ApplyLanes(winners.op, LoadWide(winners.x.Row<A>(src) + col, count), y(edge, col));
    return hn::IfThenElseZero(message == LoadWide(winners.result.Row<A>(dst) + col, count), values);
  }
};

struct KeepAll {
  template <class V, class... Position>
  HWY_INLINE V operator()(V values, Position...) const {
    return values;
  }
};

// As an op, says at compile time that it is a product: attention and weighted edges need no more.
using Product = std::integral_constant<MessageOp, MessageOp::kMul>;

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
