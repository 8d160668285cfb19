// Messages of one operand. Device::Reduce does most of the work, and this file adds the gradient of
// max and min, which sums only where a sender has won. Threads share the runs, and a long run is
// cut into fixed chunks, as reduce-inl.h describes.
#include "cc/engine/send_recv.h"
#include "cc/cpu/device.h"
#include "cc/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/send_recv.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/kernels/reduce-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {
namespace {

template <class T>
struct ReadMatching {
  static constexpr int kMaxVectors = 8;

  const T* table;
  const T* row_keys;
  ConstMatrix run_keys;

  HWY_INLINE void Prefetch(int64_t, int64_t offset, int64_t col, int64_t width) const {
    PrefetchTile(table + offset + col, width);
    PrefetchTile(row_keys + offset + col, width);
  }

  template <class Count>
  HWY_INLINE Vec<T> operator()(int64_t run, int64_t, int64_t offset, int64_t col,
                               Count count) const {
    const auto equal = hn::Eq(LoadWide(row_keys + offset + col, count),
                              LoadWide(run_keys.Row<T>(run) + col, count));
    return hn::IfThenElseZero(equal, LoadWide(table + offset + col, count));
  }
};

}  // namespace

void SumMatching(Device& device, const Gather& gather, ConstMatrix row_keys, ConstMatrix run_keys,
                 Matrix out) {
  VisitFloat(out.dtype, [&](auto element) {
    using T = decltype(element);
    const ReadMatching<T> read{gather.table.Row<T>(0), row_keys.Row<T>(0), run_keys};
    ReduceAndStore<T, SumReducer>(device, gather, read, /*mean=*/false, out);
  });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void SumMatching(Device& device, const Gather& gather, ConstMatrix row_keys, ConstMatrix run_keys,
                 Matrix out) {
  TSO_DISPATCH(SumMatching)(device, gather, row_keys, run_keys, out);
}

const Implement<SendRecvArgs> kSendRecv(engine::Run);
const Implement<SendSharesArgs> kSendShares(engine::Run);
const Implement<SendMatchingArgs> kSendMatching(engine::Run);
const Implement<GroupEdgesArgs> kGroupEdges(engine::Run);

}  // namespace tso::cpu
#endif
