// How two values combine. The CPU's vector forms are in cc/cpu/simd/lanes-inl.h.
#pragma once

#include <cmath>

#include "cc/core/dtype.h"

namespace tso {

enum class Reduction { kSum, kMean, kMax, kMin };

struct SumReducer {
  template <class A>
  TSO_HOST_DEVICE static A Identity() {
    return 0;
  }

  template <class A>
  TSO_HOST_DEVICE static A Combine(A total, A value) {
    if constexpr (std::is_integral_v<A>) {
      return static_cast<A>(static_cast<uint64_t>(total) + static_cast<uint64_t>(value));
    } else {
      return total + value;
    }
  }
};

template <bool kLargest>
struct ExtremeReducer {
  template <class A>
  TSO_HOST_DEVICE static A Identity() {
    if constexpr (std::is_integral_v<A>) {
      return kLargest ? INT64_MIN : INT64_MAX;
    } else {
      return kLargest ? -A(INFINITY) : A(INFINITY);
    }
  }

  // NaN beats every number, and the earlier of two equals stays.
  template <class A>
  TSO_HOST_DEVICE static bool Beats(A value, A best) {
    return best == best && !(kLargest ? value <= best : value >= best);
  }

  template <class A>
  TSO_HOST_DEVICE static A Combine(A best, A value) {
    return Beats(value, best) ? value : best;
  }
};

using MaxReducer = ExtremeReducer<true>;
using MinReducer = ExtremeReducer<false>;

template <class Visitor>
void VisitReducer(Reduction reduction, Visitor visit) {
  if (reduction == Reduction::kMax) return visit(MaxReducer{});
  if (reduction == Reduction::kMin) return visit(MinReducer{});
  visit(SumReducer{});
}

}  // namespace tso
