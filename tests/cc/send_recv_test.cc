#include <cmath>

#include "cc/core/propagate.h"
#include "cc/core/send_recv.h"
#include "tests/cc/graphs.h"

namespace tso::testing {
namespace {

void CheckGradient(const Graph& graph, const Array& x, const Array& out, const Doubles& counts,
                   Reduction reduction) {
  const int64_t width = x.view.cols;
  const Array grad = Array::Random(x.view.dtype, graph.num_dst, width),
              x_grad(x.view.dtype, graph.num_src, width);
  Doubles expected(x.size());
  for (size_t e = 0; e < graph.src.size(); ++e) {
    const int64_t s = graph.src[e], d = graph.dst[e];
    for (int64_t c = 0; c < width; ++c) {
      expected[s * width + c] +=
          grad(d, c) * (reduction == Reduction::kMean ? 1 / counts[d] : x(s, c) == out(d, c));
    }
  }
  if (reduction == Reduction::kMean) {
    Run(SendSharesArgs{graph.backward(), grad, x_grad}, {&x_grad});
  } else {
    Run(SendMatchingArgs{graph.backward(), grad, out, x, x_grad}, {&x_grad});
  }
  ExpectClose(x_grad, expected);
}

void CheckSendRecv(const Graph& graph, const Array& x, Reduction reduction) {
  const DType dtype = x.view.dtype;
  const int64_t width = x.view.cols;
  SetContext(Message(Name(dtype), ", width ", width, ", reduction ", int(reduction)));
  Doubles counts(graph.num_dst);
  for (int64_t node : graph.dst) ++counts[node];
  Doubles expected = ReduceByLoop(graph.dst, graph.num_dst, width, reduction,
                                  [&](int64_t e, int64_t c) { return x(graph.src[e], c); });
  if (dtype >= DType::kInt8) {
    for (double& value : expected) value = std::trunc(value);
  }
  const Array out(dtype, graph.num_dst, width), dst_count(DType::kInt32, graph.num_dst, 1);
  Run(SendRecvArgs{graph.forward(), x, reduction, out, dst_count.data<int32_t>()},
      {&out, &dst_count});
  ExpectClose(out, expected);
  ExpectClose(dst_count, counts);
  if (dtype < DType::kInt8 && reduction != Reduction::kSum)
    CheckGradient(graph, x, out, counts, reduction);
}

void CheckEveryReduction(const Graph& graph, DType dtype, int64_t width, int skew = 0) {
  const Array x = Array::Random(dtype, graph.num_src, width, skew);
  for (Reduction reduction : kReductions) CheckSendRecv(graph, x, reduction);
}

TEST(SendRecvMatchesALoopAtAwkwardWidths) {
  const Graph graph = WithInDegrees({0, 1, 2, 5, 0, 0, 37, 3, 4, 0}, 11);
  for (DType dtype : kFloatTypes) {
    for (int64_t width : kWidths) CheckEveryReduction(graph, dtype, width);
    CheckEveryReduction(graph, dtype, 16, /*skew=*/1);
  }
  for (DType dtype : {DType::kInt32, DType::kInt64}) {
    for (int64_t width : {3, 20}) CheckEveryReduction(graph, dtype, width);
  }
}

TEST(SendRecvSplitsLongRuns) {
  const Graph graph = WithInDegrees({3, 256, 257, 0, 1024, 1025, 2048, 17000, 1}, 7);
  CheckEveryReduction(graph, DType::kBFloat16, 8);
  CheckEveryReduction(graph, DType::kFloat64, 3);
}

TEST(SendRecvTakesGroupedEdges) {
  CheckEveryReduction(Grouped(WithInDegrees({0, 3, 40, 0, 1}, 7)), DType::kFloat32, 8);
  // Adding a few values many times over piles float32's rounding up on one side.
  CheckEveryReduction(Grouped(WithInDegrees({0, 3, 1500, 0, 1}, 7)), DType::kFloat64, 8);
  CheckEveryReduction(Grouped(WithInDegrees({0, 0}, 0)), DType::kFloat32, 8);
}

TEST(SendRecvRefusesForgedGroupsOrFindsNoEdgesInThem) {
  const Array x = Array::Random(DType::kFloat32, 3, 4), out(DType::kFloat32, 3, 4);
  const Graph graph = Grouped(WithInDegrees({2, 2, 2}, 3));
  const SendRecvArgs args{graph.forward(), x, Reduction::kSum, out};
  const auto check = [&](const char* message) {
    if (kDeviceUnderTest == DeviceKind::kCpu) return ExpectError(args, message, {&out});
    out.Randomize(0, out.size());
    Run(args, {&out});
    ExpectClose(out, Doubles(out.size()));
  };
  graph.lists[5].Set(4, 3);
  check("`graph.neighbours[4]` = 3 is not in [0, 3)");
  graph.lists[3].Set(1, 5);
  check("`graph.starts[1]` is out of order");
}

TEST(SendSharesChecksSendersThatAreNotGrouped) {
  const Array x = Array::Random(DType::kFloat32, 3, 4), out(DType::kFloat32, 3, 4);
  const Graph graph = Grouped(WithInDegrees({2, 2, 2}, 3));
  Edges edges = graph.forward();
  edges.from.lists = {};
  graph.src_array.Set(1, INT32_MIN);
  ExpectError(SendSharesArgs{edges, x, out}, "`src_index[1]` = -2147483648 is not in", {&out});
}

TEST(SendRecvKeepsNanAndInfinity) {
  const Array x = Array::Of(DType::kFloat32, {1, NAN, 3, -INFINITY, INFINITY});
  const Graph graph{{0, 1, 2, 1, 0, 2, 1, 3, 4}, {0, 0, 0, 1, 1, 2, 2, 3, 4}, 5, 6};
  for (Reduction reduction : {Reduction::kMax, Reduction::kMin}) CheckSendRecv(graph, x, reduction);
}

TEST(SendRecvTakesEmptyInput) {
  CheckEveryReduction(WithInDegrees({0, 0}, 0), DType::kFloat32, 4);
  CheckEveryReduction(WithInDegrees({}, 3), DType::kFloat32, 4);
  CheckEveryReduction(WithInDegrees({2, 1}, 3), DType::kFloat32, 0);
}

TEST(SendRecvNamesTheFirstBadIndex) {
  const Array x = Array::Random(DType::kFloat32, 3, 4), out(DType::kFloat32, 3, 4);
  Integers late(3000);
  late[1234] = late[2999] = int64_t{1} << 32;
  const Graph wraps{Integers(3000), late, 3, 3}, both{{0, -1}, {3, 0}, 3, 3};
  ExpectError(SendRecvArgs{wraps.forward(), x, Reduction::kSum, out},
              "`dst_index[1234]` = 4294967296 is not in [0, 3)", {&out});
  ExpectError(SendSharesArgs{both.forward(), x, out}, "`src_index[1]` = -1", {&out});
  ExpectError(SendMatchingArgs{both.backward(), x, x, x, out}, "`dst_index[0]` = 3", {&out});
}

LARGE_TEST(SendRecvTakesOneHugeRunAndManySmallOnes) {
  CheckEveryReduction(WithInDegrees({2, 2'000'000, 5}, 100'000), DType::kFloat64, 4);
  CheckEveryReduction(WithInDegrees(RandomIntegers(100'000, 8), 50'000), DType::kFloat32, 24);
}

LARGE_TEST(SendRecvReachesPastTwoToThe31) {
  const int64_t width = 256, rows = (1 << 23) + 3, last = (rows - 1) * width;
  const Array x(DType::kBFloat16, rows, width), out(DType::kBFloat16, rows, width);
  x.Randomize(last, width);
  Doubles expected;
  for (int64_t c = 0; c < width; ++c) expected.push_back(2 * x[last + c]);
  const Graph graph{{rows - 1, rows - 1}, {rows - 1, rows - 1}, rows, rows};
  Run(SendRecvArgs{graph.forward(), x, Reduction::kSum, out}, {&out});
  ExpectClose(out, expected, last);
}

TEST(PropagationMatchesALoopBothWays) {
  constexpr int64_t kNodes = 90, kCells = kNodes * kNodes;
  Integers in_degrees = RandomIntegers(kNodes, 5);
  in_degrees[3] = 1100;
  const Graph graph = WithInDegrees(in_degrees, kNodes);
  for (int variant = 0; variant < 8; ++variant) {
    const bool loops = variant & 1, transposed = variant & 2;
    const int64_t width = kWidths[variant % 5];
    Doubles adjacency(kCells), degrees(kNodes), expected(kNodes * width);
    for (int64_t e = 0; e < graph.size(); ++e) ++adjacency[graph.dst[e] * kNodes + graph.src[e]];
    for (int node = 0; loops && node < kNodes; ++node) adjacency[node * (kNodes + 1)] = 1;
    for (int cell = 0; cell < kCells; ++cell) degrees[cell / kNodes] += adjacency[cell];
    const Array x = Array::Random(DType::kFloat32, kNodes, width),
                out(DType::kFloat32, kNodes, width);
    for (int64_t term = 0; term < kCells * width; ++term) {
      const int64_t to = term / width / kNodes, from = term / width % kNodes, col = term % width;
      const double weight = adjacency[transposed ? from * kNodes + to : to * kNodes + from],
                   both = degrees[to] * degrees[from];
      expected[to * width + col] += both ? weight * x(from, col) / std::sqrt(both) : 0;
    }
    const Graph given = variant & 4 ? Grouped(graph) : graph;
    Run(PropagateArgs{given.forward(), loops, transposed, x, out}, {&out});
    ExpectClose(out, expected);
  }
}

}  // namespace
}  // namespace tso::testing
