// Reads the edges that every graph op takes, and has the OpKernel that groups them into a Graph.
#include "cc/kernels/edges.h"

namespace tso::kernels {
namespace {

// Sizes are refused here, before an output is allocated for them.
Endpoints ReadIndex(const Call& call, const char* name, int64_t num_nodes) {
  const Indices index = IndicesOf(call.Input(name, 1));
  CheckLimit("the number of edges", index.size);
  CheckLimit("the number of nodes", num_nodes);
  return {name, index, num_nodes};
}

Endpoints ReadEnd(const Call& call, const char* name, const char* groups_name, int64_t num_nodes) {
  Endpoints end = ReadIndex(call, name, num_nodes);
  const tensorflow::OpInputList groups = call.InputList(groups_name);
  if (groups.size() == 0) return end;
  Check(groups.size() == 3, "`", groups_name, "` takes 0 or 3 tensors, but got ", groups.size());
  const int64_t grouped_nodes = CheckRank("graph.starts", groups[0], 1).NumElements() - 1;
  Check(grouped_nodes == num_nodes, "the graph's `", name, "` chooses among ", grouped_nodes,
        " nodes, but the data for them has ", num_nodes, " rows");
  const TensorShape per_edge{end.index.size};
  // A spare entry at the end marks a sampled block.
  const bool is_marked = groups[1].shape() == TensorShape{end.index.size + 1};
  const Tensor edges = is_marked ? groups[1].Slice(0, end.index.size) : groups[1];
  end.lists = {IndicesOf(groups[0]), IndicesOf(CheckShape("graph.edges", edges, per_edge)),
               IndicesOf(CheckShape("graph.neighbours", groups[2], per_edge))};
  return end;
}

class GroupEdges : public Kernel {
  using Kernel::Kernel;

  void Run(Call& call) const override {
    const Tensor& src = call.Input("src_index", 1);
    CheckShape("dst_index", call.Input("dst_index"), src.shape());
    const Edges edges{ReadIndex(call, "src_index", call.SizeInput("num_src")),
                      ReadIndex(call, "dst_index", call.SizeInput("num_dst"))};
    int output = 0;
    const auto words = [&](int64_t size) {
      return static_cast<uint32_t*>(call.Output(output++, {size}).data());
    };
    const auto outputs_for = [&](const Endpoints& end) {
      return GroupedEnd{words(edges.size()), words(end.num_nodes + 1), words(edges.size()),
                        words(edges.size())};
    };
    call.backend().Run(GroupEdgesArgs{edges, outputs_for(edges.from), outputs_for(edges.to)});
  }
};

const Registration kEdgesKernels("Tso>GroupEdges", Make<GroupEdges>, {"num_src", "num_dst"});

}  // namespace

Endpoints ReadDestinations(const Call& call, int64_t num_dst) {
  return ReadEnd(call, "dst_index", "dst_groups", num_dst);
}

Edges ReadEdges(const Call& call, int64_t num_src, int64_t num_dst) {
  const Endpoints from = ReadEnd(call, "src_index", "src_groups", num_src);
  CheckShape("dst_index", call.Input("dst_index"), {from.index.size});
  return {from, ReadDestinations(call, num_dst)};
}

}  // namespace tso::kernels
