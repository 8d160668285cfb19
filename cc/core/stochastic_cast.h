#pragma once

#include "cc/core/philox.h"
#include "cc/core/views.h"

namespace tso {

struct CastArgs {
  ConstMatrix x;
  Matrix out;
  bool stochastic;  // Otherwise to nearest, ties to even.
  Philox random;
};

// Calls `visit(From{}, To{})`.
template <class Visitor>
void VisitCast(const CastArgs& args, Visitor visit) {
  VisitFloat(args.x.dtype, [&](auto from) {
    const auto with_target = [&](auto to) { visit(from, to); };
    if constexpr (kIsHalf<decltype(from)>) {
      Visit<int8_t, uint8_t, int16_t, int32_t>(args.out.dtype, with_target);
    } else {
      Visit<int8_t, uint8_t, int16_t, int32_t, Float16, BFloat16>(args.out.dtype, with_target);
    }
  });
}

}  // namespace tso
