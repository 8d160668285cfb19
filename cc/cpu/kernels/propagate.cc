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
    // Among so many random rows, the hardware loses track of those that come in order.
    const int64_t later = Min(node + 4, out.rows - 1), width = Min<int64_t>(out.cols, 128);
    PrefetchTile(own.Row<float>(later), width);
    PrefetchTile(out.Row<float>(later), width);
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

const uint32_t* CountLoops(Device& device, const InEdges& edges) {
  const Runs runs = edges.runs;
  const uint32_t* senders = edges.senders;
  uint32_t* loops = device.scratch().Allocate<uint32_t>(runs.count);
  const int64_t parts = device.TasksFor(runs.max_entries / 2.0 + 16.0 * runs.count);
  device.RunTasks(parts, [=](int, int64_t part) HWY_ATTR {
    const hn::ScalableTag<uint32_t> d;
    const int64_t lanes = hn::Lanes(d), last = FirstRunOfPart(runs, parts, part + 1);
    for (int64_t node = FirstRunOfPart(runs, parts, part); node < last; ++node) {
      const auto own = hn::Set(d, node);
      int64_t e = runs.starts[node], end = runs.starts[node + 1], count = 0;
      for (; e + lanes <= end; e += lanes)
        count += hn::CountTrue(d, hn::LoadU(d, senders + e) == own);
      // Reading on into the next run spares a branch on the length of the rest.
      const auto is_loop = hn::LoadN(d, senders + e, runs.starts[runs.count] - e) == own;
      loops[node] = count + hn::CountTrue(d, hn::And(is_loop, hn::FirstN(d, end - e)));
    }
  });
  return loops;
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
  return TSO_DISPATCH(CountLoops)(device, edges);
}

const Implement<PropagateArgs> kPropagate(engine::Run);

}  // namespace tso::cpu
#endif
