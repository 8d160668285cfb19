// Sums from the rows of many matrices into the rows of many others, for collections and optimizers.
// Threads share the runs, and a long run is cut into fixed chunks, as reduce-inl.h describes.
#include "cc/cpu/device.h"
#include "cc/cpu/kernels/direct.h"
#include "cc/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/addressed.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/kernels/direct-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

void Reduce(Device& device, const AddressedRows& rows, const AddressedSums& out) {
  VisitFloat(rows.dtype, [&](auto element) {
    using T = decltype(element);
    SumAddressed<T>(device, rows, StoreAddressed<Accum<T>>{rows.widths, out, rows.runs.count - 1});
  });
}

bool SumDirectly(Device& device, const Collection& collection,
                 const std::vector<Feature>& features) {
  bool allowed = true;
  VisitFloat(collection.table_type, [&](auto element) {
    using T = decltype(element);
    allowed = SumDirectlyWith<AddressedFold<T>, Accum<T>>(device, collection, features);
  });
  return allowed;
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void Device::Reduce(const AddressedRows& rows, const AddressedSums& sums) {
  TSO_DISPATCH(Reduce)(*this, rows, sums);
}

bool SumDirectly(Device& device, const Collection& collection,
                 const std::vector<Feature>& features) {
  return TSO_DISPATCH(SumDirectly)(device, collection, features);
}

}  // namespace tso::cpu
#endif
