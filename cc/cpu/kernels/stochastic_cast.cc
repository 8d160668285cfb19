// Rounds values at random or to nearest, a vector at a time. Threads share batches of elements, and
// an element's random word depends on its place alone.
#include "cc/core/stochastic_cast.h"
#include "cc/cpu/device.h"
#include "cc/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/stochastic_cast.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/simd/rounding-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

void Cast(Device& device, const CastArgs& args) {
  const int64_t size = args.x.size();
  VisitCast(args, [&](auto from, auto to) {
    const auto* x = static_cast<const decltype(from)*>(args.x.data);
    auto* out = static_cast<decltype(to)*>(args.out.data);
    device.ForEachRange(CeilDiv(size, kBatch), 2 * kBatch, [&](int, int64_t first, int64_t last) {
      uint32_t random[kBatch];
      for (int64_t i = first * kBatch; i < last * kBatch; i += kBatch) {
        const int64_t count = std::min(kBatch, size - i);
        const auto fetch = [=](int64_t first, int64_t size) HWY_ATTR {
          PrefetchTile(x + i + first, size);
          PrefetchTile(out + i + first, size);
        };
        if (args.stochastic) GenerateWords(args.random, i, count, random, fetch);
        CastBatch(x + i, args.stochastic ? random : nullptr, count, out + i);
      }
    });
  });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void Cast(Device& device, const CastArgs& args) { TSO_DISPATCH(Cast)(device, args); }

const Implement<CastArgs> kCast(Cast);

}  // namespace tso::cpu
#endif
