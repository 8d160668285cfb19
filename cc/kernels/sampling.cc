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

class SamplingKernel : public Kernel {
 public:
  explicit SamplingKernel(Construction* c)
      : Kernel(c), fanouts_(Attr<std::vector<int64_t>>(c, "fanouts")) {}

 protected:
  // The outputs end with three kinds of list, each for every hop and relation.
  SampleNeighborsArgs ArgsOf(Call& call, std::vector<NodeType> types,
                             std::vector<Relation> relations, int first_list) const {
    const int lists = (num_outputs() - first_list) / 3, count = relations.size();
    Check(lists == int64_t(fanouts_.size()) * count, "`fanouts` must have an entry for each hop");
    for (size_t hop = 0; hop < fanouts_.size(); ++hop) {
      CheckEntry("fanouts", fanouts_, hop, -1, kMaxEntries);
    }
    SampleNeighborsArgs args{std::move(types), std::move(relations), fanouts_, ReadDraws(call)};
    args.allocate_edges = [=, &call](int hop, int relation, int64_t size) {
      const int src = first_list + hop * count + relation;
      return SampledEdges{ListOutput(call, src, size), ListOutput(call, src + lists, size),
                          ListOutput(call, src + 2 * lists, size)};
    };
    return args;
  }

 private:
  std::vector<int64_t> fanouts_;
};

class SampleNeighbors : public SamplingKernel {
  using SamplingKernel::SamplingKernel;

  void Run(Call& call) const override {
    const Endpoints to = ReadDestinations(call, GroupedNodes(call, "dst_groups"));
    SampleNeighborsArgs args = ArgsOf(call, {{to.num_nodes, IndicesOf(call.Input("seeds", 1))}},
                                      {{to, 0, 0, IndicesOf(call.Input("exclude_edges", 1))}}, 2);
    args.nodes_after_hop = ListOutput(call, 1, args.fanouts.size());
    args.allocate_nodes = [&](int, int64_t count) { return ListOutput(call, 0, count); };
    call.backend().Run(args);
  }
};

class SampleRelations : public SamplingKernel {
 public:
  explicit SampleRelations(Construction* c)
      : SamplingKernel(c),
        src_types_(Attr<std::vector<int64_t>>(c, "src_types")),
        dst_types_(Attr<std::vector<int64_t>>(c, "dst_types")),
        latest_(Attr<bool>(c, "latest")) {}

 private:
  static std::vector<NodeType> ReadTypes(const Call& call) {
    const tensorflow::OpInputList seeds = call.InputList("seeds");
    const Indices sizes =
        IndicesOf(CheckShape("num_nodes", call.Input("num_nodes"), {seeds.size()}));
    std::vector<NodeType> types;
    for (int t = 0; t < seeds.size(); ++t) {
      Check(sizes[t] >= 0 && sizes[t] <= kMaxEntries, "`num_nodes[", t, "]` = ", sizes[t],
            " is not in [0, ", kMaxEntries, "]");
      types.push_back({sizes[t], IndicesOf(CheckRank("seeds", seeds[t], 1))});
    }
    return types;
  }

  Relation ReadRelation(const Call& call, int r, const std::vector<NodeType>& types) const {
    const int src = CheckEntry("src_types", src_types_, r, 0, types.size() - 1);
    const int dst = CheckEntry("dst_types", dst_types_, r, 0, types.size() - 1);
    const auto list = [&](const char* name) { return CheckRank(name, call.InputList(name)[r], 1); };
    const Indices index = IndicesOf(list("dst_index")), edges = IndicesOf(list("edge_numbers"));
    CheckLimit("the number of edges", index.size);
    // A sampled block may have a spare entry.
    Check(edges.size >= index.size, "`edge_numbers` must have an entry for each edge");
    const int64_t nodes = types[dst].num_nodes;
    const EdgeLists lists{IndicesOf(CheckShape("starts", list("starts"), {nodes + 1})), edges,
                          IndicesOf(CheckShape("neighbours", list("neighbours"), {index.size}))};
    return {{"dst_index", index, nodes, lists}, src, dst, IndicesOf(list("exclude_edges"))};
  }

  void Run(Call& call) const override {
    const std::vector<NodeType> types = ReadTypes(call);
    const int count = call.InputList("starts").size(), num_types = types.size();
    CheckCount("src_types", src_types_.size(), count);
    CheckCount("dst_types", dst_types_.size(), count);
    std::vector<Relation> relations;
    for (int r = 0; r < count; ++r) relations.push_back(ReadRelation(call, r, types));

    SampleNeighborsArgs args = ArgsOf(call, types, relations, 1 + 2 * num_types);
    args.latest = latest_;
    if (const Tensor* before = call.OptionalInput("before")) {
      int64_t seeds = 0;
      for (const NodeType& type : types) seeds += type.seeds.size;
      args.in_time = true;
      args.before =
          static_cast<const int64_t*>(CheckShape("before", *before, {seeds, count}).data());
    }
    args.nodes_after_hop = ListOutput(call, 0, args.fanouts.size() * num_types);
    args.allocate_nodes = [&](int type, int64_t size) { return ListOutput(call, 1 + type, size); };
    args.allocate_roots = [&](int type, int64_t size) {
      return ListOutput(call, 1 + num_types + type, size);
    };
    call.backend().Run(args);
  }

  std::vector<int64_t> src_types_, dst_types_;
  bool latest_;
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
    {CpuOnly{}, "Tso>SampleRelations", Make<SampleRelations>},
    {CpuOnly{}, "Tso>SampleNonEdges", Make<SampleNonEdges>},
};

}  // namespace
}  // namespace tso::kernels
