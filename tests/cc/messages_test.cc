#include <cmath>

#include "cc/core/edge_softmax.h"
#include "cc/core/messages.h"
#include "tests/cc/graphs.h"

namespace tso::testing {
namespace {

constexpr MessageOp kOps[] = {MessageOp::kAdd, MessageOp::kSub,  MessageOp::kMul,
                              MessageOp::kDiv, MessageOp::kLeft, MessageOp::kRight};

struct Layout {
  int64_t columns, span;
};

// Signed powers of two: every op on them is exact, and ties are common.
Array Powers(DType dtype, int64_t rows, int64_t cols) {
  const Array array(dtype, rows, cols);
  const Integers picks = RandomIntegers(array.size(), 8);
  for (int64_t i = 0; i < array.size(); ++i) {
    array.Set(i, std::ldexp(picks[i] % 2 ? 0.25 : -0.25, picks[i] / 2));
  }
  return array;
}

double Combine(MessageOp op, double left, double right) {
  const double results[] = {left + right, left - right, left * right, left / right, left, right};
  return results[static_cast<int>(op)];
}

void CheckMessages(const Graph& graph, DType dtype, Layout layout, MessageOp op) {
  const int64_t columns = layout.columns, span = layout.span, width = columns * span;
  SetContext(Message(Name(dtype), ", ", columns, " spans of ", span, ", op ", int(op)));
  const DType wide = AccumOf(dtype);
  const Array x = Powers(wide, graph.num_src, width), at_dst = Powers(wide, graph.num_dst, width);
  const Array y = Powers(dtype, graph.size(), columns), result(wide, graph.num_dst, width);
  const auto message = [&](int64_t e, int64_t c) {
    return Combine(op, x(graph.src[e], c), y(e, c / span));
  };
  for (Reduction reduction : kReductions) {
    Run(SendUeRecvArgs{graph.forward(), false, x, y, op, reduction, {}, result}, {&result});
    ExpectClose(result, ReduceByLoop(graph.dst, graph.num_dst, width, reduction, message));
  }

  for (bool masked : {false, true}) {
    const Winners winners{masked, op, x, y, result};
    const auto counts = [&](int64_t e, int64_t c) {
      return !masked || message(e, c) == result(graph.dst[e], c);
    };
    const Array at_src(wide, graph.num_src, width), per_edge(dtype, graph.size(), columns);
    Run(SendUeRecvArgs{graph.forward(), true, at_dst, y, op, Reduction::kSum, winners, at_src},
        {&at_src});
    ExpectClose(
        at_src,
        ReduceByLoop(graph.src, graph.num_src, width, Reduction::kSum, [&](int64_t e, int64_t c) {
          return counts(e, c) * Combine(op, at_dst(graph.dst[e], c), y(e, c / span));
        }));

    Doubles sums(per_edge.size());
    for (int64_t e = 0; e < graph.size(); ++e) {
      for (int64_t c = 0; c < width; ++c) {
        sums[e * columns + c / span] +=
            counts(e, c) * Combine(op, x(graph.src[e], c), at_dst(graph.dst[e], c));
      }
    }
    Run(SendUvArgs{graph.forward(), x, at_dst, op, winners, per_edge}, {&per_edge});
    ExpectClose(per_edge, sums);
  }
}

void CheckSoftmax(const Graph& graph, DType dtype, int64_t width) {
  SetContext(Message(Name(dtype), ", softmax of width ", width));
  const int64_t size = graph.size(), nodes = graph.num_dst;
  const Array scores = Array::Random(dtype, size, width), grad = Array::Random(dtype, size, width);
  const Array log_sums_grad = Array::Random(dtype, nodes, width), log_sums(dtype, nodes, width);
  const Array shares(dtype, size, width), scores_grad(dtype, size, width);
  for (int64_t i = 0; i < scores.size(); i += 7) scores.Set(i, -INFINITY);
  Run(EdgeSoftmaxArgs{graph.forward().to, scores, shares, log_sums}, {&shares, &log_sums});
  Run(EdgeSoftmaxGradArgs{graph.forward().to, shares, grad, log_sums_grad, scores_grad},
      {&scores_grad});

  Doubles sums = ReduceByLoop(graph.dst, nodes, width, Reduction::kSum,
                              [&](int64_t e, int64_t c) { return std::exp(scores(e, c)); });
  const Doubles pulls =
      ReduceByLoop(graph.dst, nodes, width, Reduction::kSum,
                   [&](int64_t e, int64_t c) { return shares(e, c) * grad(e, c); });
  Doubles expected, expected_grad;
  for (int64_t i = 0; i < scores.size(); ++i) {
    const int64_t at = graph.dst[i / width] * width + i % width;
    expected.push_back(sums[at] ? std::exp(scores[i]) / sums[at] : 0);
    expected_grad.push_back(expected[i] * (grad[i] - pulls[at] + log_sums_grad[at]));
  }
  for (double& sum : sums) sum = std::log(sum);
  ExpectClose(shares, expected);
  ExpectClose(log_sums, sums);
  ExpectClose(scores_grad, expected_grad);
}

TEST(MessagesMatchALoopForEveryOpAndLayout) {
  const Graph graph = WithInDegrees({0, 1, 2, 0, 9, 3}, 5);
  for (MessageOp op : kOps) {
    CheckMessages(graph, DType::kFloat32, {3, 4}, op);
    CheckMessages(graph, DType::kFloat64, {5, 1}, op);
    CheckMessages(graph, DType::kFloat16, {8, 1}, op);
  }
  for (DType dtype : kFloatTypes) {
    for (Layout layout :
         {Layout{1, 1}, {17, 1}, {12, 1}, {1, 85}, {1, 132}, {8, 8}, {7, 6}, {2, 0}, {0, 2}}) {
      CheckMessages(graph, dtype, layout, MessageOp::kMul);
    }
  }
}

TEST(MessagesTakeLongRunsGroupedEdgesAndNone) {
  for (const Graph& graph : {Grouped(WithInDegrees({2, 2100, 0}, 2)), WithInDegrees({0}, 0)}) {
    CheckMessages(graph, DType::kBFloat16, {2, 2}, MessageOp::kMul);
    CheckSoftmax(graph, DType::kFloat64, 2);
  }
}

TEST(MessagesSoftmaxMatchesALoop) {
  for (DType dtype : {DType::kFloat32, DType::kFloat64}) {
    for (int64_t width : kWidths) CheckSoftmax(WithInDegrees({0, 1, 2, 30, 1}, 1), dtype, width);
  }
}

TEST(MessagesNameABadIndex) {
  const Array x = Powers(DType::kFloat32, 2, 2), out(DType::kFloat32, 2, 2);
  const Graph graph{{0, 1}, {0, 2}, 2, 2};
  const char* message = "`dst_index[1]` = 2 is not in [0, 2)";
  ExpectError(
      SendUeRecvArgs{graph.forward(), true, x, x, MessageOp::kMul, Reduction::kSum, {}, out},
      message, {&out});
  ExpectError(SendUvArgs{graph.forward(), x, x, MessageOp::kMul, {}, out}, message, {&out});
  ExpectError(EdgeSoftmaxArgs{graph.forward().to, x, out, out}, message, {&out});
}

LARGE_TEST(MessagesTakeOneHugeRunAndManySmallOnes) {
  for (const Graph& graph : {WithInDegrees({2, 1'000'000}, 100'000),
                             Grouped(WithInDegrees(RandomIntegers(100'000, 8), 50'000))}) {
    CheckMessages(graph, DType::kFloat64, {2, 2}, MessageOp::kMul);
    CheckSoftmax(graph, DType::kFloat32, 4);
  }
}

}  // namespace
}  // namespace tso::testing
