#include "cc/cpu/device.h"
#include "cc/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/stochastic_cast.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/rounding-inl.h"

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
        if (args.stochastic) GenerateWords(args.random, i, count, random);
        CastBatch(x + i, args.stochastic ? random : nullptr, count, out + i);
      }
    });
  });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void Device::Cast(const CastArgs& args) { TSO_DISPATCH(Cast)(*this, args); }

}  // namespace tso::cpu
#endif
