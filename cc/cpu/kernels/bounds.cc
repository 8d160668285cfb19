// Checks that indices lie in a range, a vector at a time, for the range that the caller's thread
// was given. The baseline has no 64-bit comparison for the compiler to use.
#include "cc/cpu/device.h"
#include "cc/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/bounds.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {
namespace {

template <class Int>
bool AllWithin(const InRange& range, int64_t i, int64_t end) {
  const hn::ScalableTag<Int> d;
  const auto* indices = static_cast<const Int*>(range.indices.data);
  const auto low = hn::Set(d, range.low);
  const auto high = hn::Set(d, Min(range.end - 1, int64_t{hwy::LimitsMax<Int>()}));
  auto outside = hn::MaskFalse(d);
  for (const int64_t lanes = hn::Lanes(d); i + lanes <= end; i += lanes) {
    const auto values = hn::LoadU(d, indices + i);
    outside = hn::Or(outside, hn::Or(hn::Lt(values, low), hn::Gt(values, high)));
  }
  while (i < end && range(i)) ++i;
  return i == end && hn::AllFalse(d, outside);
}

}  // namespace

bool AllHold(const InRange& range, int64_t begin, int64_t end) {
  return (range.indices.wide ? AllWithin<int64_t> : AllWithin<int32_t>)(range, begin, end);
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

bool Device::AllHold(const InRange& range, int64_t begin, int64_t end) {
  return TSO_DISPATCH(AllHold)(range, begin, end);
}

}  // namespace tso::cpu
#endif
