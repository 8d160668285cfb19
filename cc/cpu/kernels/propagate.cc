// GCN's normalised sum, with a float32 row scaled while it is at hand. The edges into a node are
// one run. Threads share the runs, and a long run is cut into fixed chunks, as reduce-inl.h
// describes.
#include "cc/engine/propagate.h"

#include "cc/cpu/device.h"
#include "cc/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/propagate.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/kernels/reduce-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

void SumAndScale(Device& device, const Gather& scaled, const engine::NodeScale<float>* nodes,
                 Matrix out) {
  const ConstMatrix own = scaled.table;
  const auto finish = [=](int64_t node, float* sums) HWY_ATTR {
    const Tag<float> d;
    const engine::NodeScale<float> factors = nodes[node];
    ForEachVector<float>(out.cols, [&](int64_t col, auto count) HWY_ATTR {
      Vec<float> sum = hn::Load(d, sums + col);
      if (factors.extra_loops != 0) {
        sum += hn::Set(d, factors.extra_loops) * LoadWide(own.Row<float>(node) + col, count);
      }
      StoreNarrow(hn::Set(d, factors.scale) * sum, out.Row<float>(node) + col, count);
    });
  };
  ReduceRows<float, SumReducer>(device, scaled, ReadRow<float>{own.Row<float>(0)}, finish);
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void SumAndScale(Device& device, const Gather& scaled, const engine::NodeScale<float>* nodes,
                 Matrix out) {
  TSO_DISPATCH(SumAndScale)(device, scaled, nodes, out);
}

const uint32_t* CountLoops(Device& device, const InEdges& edges) {
  const uint32_t *starts = edges.runs.starts, *senders = edges.senders;
  return engine::Tabulate<uint32_t>(device, edges.runs.count, [=](int64_t node) {
    return std::count(senders + starts[node], senders + starts[node + 1], uint32_t(node));
  });
}

const Implement<PropagateArgs> kPropagate(engine::Run);

}  // namespace tso::cpu
#endif
