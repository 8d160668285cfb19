// The OpKernels of sampling a graph, on the CPU only. They check shapes and allocate outputs, and
// leave the work and its threads to the device's back end.
#include "cc/core/sampling.h"

#include "cc/kernels/edges.h"

namespace tso::kernels {
namespace {

Draws ReadDraws(const Call& call) {
  const Indices seed = IndicesOf(CheckShape("seed", call.Input("seed"), {2}));
  return Draws{0}.Branch(seed[0]).Branch(seed[1]);
}

int64_t GroupedNodes(const Call& call, const char* groups_name) {
  const tensorflow::OpInputList groups = call.InputList(groups_name);
  Check(groups.size() > 0 && groups[0].NumElements() > 0, "sampling needs the groups of a Graph");
  return groups[0].NumElements() - 1;
}

int64_t* ListOutput(Call& call, int index, int64_t size) {
  return static_cast<int64_t*>(call.Output(index, {size}).data());
}

class SampleNeighbors : public Kernel {
 public:
  explicit SampleNeighbors(Construction* c)
      : Kernel(c), fanouts_(Attr<std::vector<int64_t>>(c, "fanouts")) {}

 private:
  void Run(Call& call) const override {
    const int hops = (num_outputs() - 2) / 3;
    CheckCount("fanouts", fanouts_.size(), hops);
    for (int hop = 0; hop < hops; ++hop) CheckEntry("fanouts", fanouts_, hop, -1, kMaxEntries);
    call.backend().Run(SampleNeighborsArgs{
        ReadDestinations(call, GroupedNodes(call, "dst_groups")), IndicesOf(call.Input("seeds", 1)),
        IndicesOf(call.Input("exclude_edges", 1)), fanouts_, ReadDraws(call),
        ListOutput(call, 1, hops),
        [&](int hop, int64_t count) {
          return SampledEdges{ListOutput(call, 2 + hop, count),
                              ListOutput(call, 2 + hops + hop, count),
                              ListOutput(call, 2 + 2 * hops + hop, count)};
        },
        [&](int64_t count) { return ListOutput(call, 0, count); }});
  }

  std::vector<int64_t> fanouts_;
};

class SampleNonEdges : public Kernel {
 public:
  explicit SampleNonEdges(Construction* c) : Kernel(c), loops_(Attr<bool>(c, "loops")) {}

 private:
  void Run(Call& call) const override {
    const Edges edges =
        ReadEdges(call, GroupedNodes(call, "src_groups"), GroupedNodes(call, "dst_groups"));
    const bool avoids_loops = !loops_ && edges.from.num_nodes == edges.to.num_nodes;
    const int64_t count = call.SizeInput("count");
    call.backend().Run(SampleNonEdgesArgs{edges, avoids_loops, ReadDraws(call), count,
                                          ListOutput(call, 0, count), ListOutput(call, 1, count)});
  }

  bool loops_;
};

const Registration kSamplingKernels[] = {
    {CpuOnly{}, "Tso>SampleNeighbors", Make<SampleNeighbors>},
    {CpuOnly{}, "Tso>SampleNonEdges", Make<SampleNonEdges>},
};

}  // namespace
}  // namespace tso::kernels
