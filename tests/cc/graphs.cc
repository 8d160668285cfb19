#include "tests/cc/graphs.h"

#include <cmath>

namespace tso::testing {

Edges Graph::forward() const {
  Edges edges{{"src_index", src_array.indices(), num_src},
              {"dst_index", dst_array.indices(), num_dst}};
  if (lists.empty()) return edges;
  edges.from.lists = {lists[0].indices(), lists[1].indices(), lists[2].indices()};
  edges.to.lists = {lists[3].indices(), lists[4].indices(), lists[5].indices()};
  return edges;
}

Graph WithInDegrees(const Integers& degrees, int64_t num_src) {
  const Integers dst = KeysWithLengths(degrees);
  return {RandomIntegers(dst.size(), num_src), dst, num_src, int64_t(degrees.size())};
}

Graph Grouped(Graph graph) {
  const int64_t size = graph.size();
  std::vector<Array> lists;
  for (int64_t rows : {graph.num_src + 1, size, size, graph.num_dst + 1, size, size}) {
    lists.emplace_back(DType::kInt32, rows, 1);
  }
  const Array src(DType::kInt32, size, 1), dst(DType::kInt32, size, 1);
  const auto words = [&](int i) { return lists[i].data<uint32_t>(); };
  std::vector<const Array*> outputs{&src, &dst};
  for (const Array& list : lists) outputs.push_back(&list);
  Run(GroupEdgesArgs{graph.forward(),
                     {src.data<uint32_t>(), words(0), words(1), words(2)},
                     {dst.data<uint32_t>(), words(3), words(4), words(5)}},
      outputs);
  return {graph.src, graph.dst, graph.num_src, graph.num_dst, src, dst, lists};
}

Doubles ReduceByLoop(const Integers& receivers, int64_t nodes, int64_t width, Reduction reduction,
                     const std::function<double(int64_t, int64_t)>& message) {
  Doubles results(nodes * width), counts(nodes);
  for (size_t e = 0; e < receivers.size(); ++e) {
    const bool first = counts[receivers[e]]++ == 0;
    for (int64_t c = 0; c < width; ++c) {
      double& result = results[receivers[e] * width + c];
      const double value = message(e, c);
      if (reduction == Reduction::kSum || reduction == Reduction::kMean) {
        result += value;
      } else if (first || std::isnan(value) ||
                 (reduction == Reduction::kMax ? value > result : value < result)) {
        result = value;
      }
    }
  }
  for (size_t i = 0; reduction == Reduction::kMean && i < results.size(); ++i) {
    results[i] /= std::max(counts[i / width], 1.0);
  }
  return results;
}

}  // namespace tso::testing
