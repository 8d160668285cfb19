// Fused attention against a loop, and its gradients against differences of that loop.
#include "cc/core/attention.h"

#include <cmath>

#include "cc/core/block_products.h"
#include "tests/cc/graphs.h"

namespace tso::testing {
namespace {

enum { kQuery, kKey, kValue, kAttention, kBias, kEdgeKey, kEdgeValue, kKeep, kNumTensors };

struct AttentionCase {
  Graph graph;
  bool self_loops;
  int64_t heads, depth, width;
  int present;  // A bit for each optional tensor.
  DType dtype = DType::kFloat64;
  double slope_tolerance = 1e-5;

  bool Has(int tensor) const { return tensor <= kValue || present >> (tensor - kAttention) & 1; }
  int64_t Messages() const { return graph.size() + self_loops * graph.num_dst; }

  std::vector<Array> Tensors() const {
    const int64_t rows[] = {graph.num_dst, graph.num_src, graph.num_src, 1,
                            Messages(),    Messages(),    Messages(),    Messages()};
    const int64_t cols[] = {depth, depth, width, depth, 1, depth, width, 1};
    std::vector<Array> tensors;
    for (int t = 0; t < kNumTensors; ++t)
      tensors.push_back(Array::Random(dtype, Has(t) * rows[t], heads * cols[t]));
    // As in a layer. Scores in the tens would leave float32 too few digits for their differences.
    const Array& factor = tensors[Has(kAttention) ? kAttention : kQuery];
    for (int64_t i = 0; i < factor.size(); ++i) factor.Set(i, factor[i] / std::sqrt(depth));
    return tensors;
  }

  template <class Pointer>
  AttentionTensors<Pointer> Pointers(const std::vector<Array>& tensors) const {
    const auto at = [&](int t) { return Has(t) ? tensors[t].view.data : nullptr; };
    return {at(0), at(1), at(2), at(3), at(4), at(5), at(6)};
  }

  // The output, and then the shares.
  Doubles ByLoop(const std::vector<Doubles>& in) const {
    const auto read = [&](int t, int64_t i) { return Has(t) ? in[t][i] : double(t == kKeep); };
    // In doubles, the rounding of a hub's sums would show in the differences.
    std::vector<long double> out(graph.num_dst * heads * width), sums(graph.num_dst * heads);
    Doubles shares(Messages() * heads);
    for (bool has_sums : {false, true}) {
      for (int64_t slice = 0; slice < Messages() * heads; ++slice) {
        const int64_t message = slice / heads, h = slice % heads, loop = message - graph.size();
        if (self_loops && loop < 0 && graph.src[message] == graph.dst[message]) continue;
        const int64_t src = (loop < 0 ? graph.src[message] : loop) * heads + h,
                      dst = (loop < 0 ? graph.dst[message] : loop) * heads + h;
        double score = read(kBias, slice);
        for (int64_t c = 0; c < depth && !has_sums; ++c) {
          const double q = in[kQuery][dst * depth + c],
                       k = in[kKey][src * depth + c] + read(kEdgeKey, slice * depth + c);
          score += Has(kAttention) ? in[kAttention][h * depth + c] * std::max(q + k, 0.2 * (q + k))
                                   : q * k;
        }
        has_sums ? shares[slice] /= sums[dst] : sums[dst] += shares[slice] = std::exp(score);
        for (int64_t c = 0; c < width && has_sums; ++c) {
          out[dst * width + c] +=
              shares[slice] * read(kKeep, slice) *
              (in[kValue][src * width + c] + read(kEdgeValue, slice * width + c));
        }
      }
    }
    shares.insert(shares.begin(), out.begin(), out.end());
    return shares;
  }
};

Doubles Values(const Array& array) {
  Doubles values;
  for (int64_t i = 0; i < array.size(); ++i) values.push_back(array[i]);
  return values;
}

void CheckAttention(const AttentionCase& c) {
  SetContext(Message(Name(c.dtype), ", ", c.heads, " heads of ", c.depth, " and ", c.width,
                     ", tensors ", c.present));
  const std::vector<Array> in = c.Tensors(), grads = c.Tensors(), directions = c.Tensors();
  const Attention attention{c.graph.forward(),
                            c.self_loops,
                            c.dtype,
                            c.heads,
                            c.depth,
                            c.width,
                            c.Pointers<const void*>(in),
                            c.Has(kKeep) ? in[kKeep].view.data : nullptr};
  const int64_t nodes = c.graph.num_dst;
  const Array out(c.dtype, nodes, c.heads * c.width), log_sums(c.dtype, nodes, c.heads),
      shares(c.dtype, c.Messages(), c.heads);
  Run(AttentionArgs{attention, out.view.data, log_sums.view.data, shares.view.data},
      {&out, &log_sums, &shares});
  std::vector<Doubles> values;
  for (const Array& tensor : in) values.push_back(Values(tensor));
  const Doubles expected = c.ByLoop(values);
  ExpectClose(out, Doubles(expected.begin(), expected.begin() + out.size()));
  ExpectClose(shares, Doubles(expected.begin() + out.size(), expected.end()));
  Run(AttentionArgs{attention, out.view.data, log_sums.view.data, nullptr}, {&out, &log_sums});
  ExpectClose(out, Doubles(expected.begin(), expected.begin() + out.size()));

  const Array grad = Array::Random(c.dtype, nodes, c.heads * c.width);
  Run(AttentionGradArgs{attention, out.view.data, log_sums.view.data, grad.view.data, nullptr,
                        nullptr, c.Pointers<void*>(grads)},
      {&grads[0], &grads[1], &grads[2], &grads[3], &grads[4], &grads[5], &grads[6]});
  for (int t = 0; t < kKeep; ++t) {
    constexpr double kStep = 1e-8;
    double slope = 0, scale = 1, difference = 0;
    for (int64_t i = 0; i < grads[t].size(); ++i) {
      slope += grads[t][i] * directions[t][i];
      scale += std::abs(grads[t][i] * directions[t][i]);
    }
    for (double sign : {1, -1}) {
      std::vector<Doubles> moved = values;
      for (int64_t i = 0; i < grads[t].size(); ++i) moved[t][i] += sign * kStep * directions[t][i];
      const Doubles result = c.Has(t) ? c.ByLoop(moved) : expected;
      for (int64_t i = 0; i < out.size(); ++i)
        difference += sign * (result[i] - expected[i]) * grad[i] / (2 * kStep);
    }
    EXPECT(std::abs(slope - difference) < c.slope_tolerance * scale, "tensor ", t, " has slope ",
           slope, " and not ", difference);
  }
}

TEST(AttentionMatchesALoopWithEveryOptionalTensor) {
  const Graph graph = Grouped(WithInDegrees({0, 1, 8, 9, 33, 2}, 7));
  constexpr int64_t kDepths[] = {1, 3, 8, 1, 19}, kValueWidths[] = {1, 4, 40, 17, 3, 16, 70};
  for (int present = 0; present < 32; ++present) {
    CheckAttention({graph, present % 3 != 0, 1 + present % 3, kDepths[present % 5],
                    kValueWidths[present % 7], present});
  }
  for (int present : {0, 1, 30})
    CheckAttention({graph, true, 2, present == 1 ? 1 : 16, 17, present, DType::kFloat32});
  // On a GPU, a whole warp shares the dot products of one head.
  CheckAttention({Grouped(WithInDegrees({2, 0, 3}, 3)), true, 2, 256, 256, 31, DType::kFloat32});
}

// On a GPU these take the path on which the threads of a head work together.
TEST(AttentionMatchesALoopForTheUsualHeads) {
  const Graph graph = Grouped(WithInDegrees({0, 1, 6, 9, 2}, 5));
  for (int64_t width : {4, 8, 128}) {
    for (int64_t depth : {int64_t{1}, width}) {
      for (int present : {0, 1, 19})
        CheckAttention(
            {graph, present != 0, width == 8 ? 19 : 2, depth, width, present, DType::kFloat32});
    }
  }
  CheckAttention({Grouped(WithInDegrees({3, 600}, 2)), true, 1, 8, 8, 3, DType::kFloat32});
}

TEST(AttentionWithScalarKeysMatchesALoopOnFourHeadsAtATime) {
  // The gradient of `attention` is a few numbers, each what is left of terms ten times its size.
  constexpr double kTolerance = 5e-5;
  const Graph graph = Grouped(WithInDegrees({5, 0, 1, 70, 2}, 6));
  for (int64_t width : {1, 8, 16, 27, 48}) {
    for (int present : {1, 17}) {
      CheckAttention(
          {graph, width != 8, width == 16 ? 8 : 4, 1, width, present, DType::kFloat32, kTolerance});
    }
  }
  const Graph hubs = Grouped(WithInDegrees({2100, 1023, 1024}, 3));
  for (bool loops : {false, true})
    CheckAttention({hubs, loops, 4, 1, 3, 17, DType::kFloat32, kTolerance});
}

TEST(AttentionWithRowsForKeysMatchesALoopOnFourHeadsAtATime) {
  const Graph graph = Grouped(WithInDegrees({5, 0, 1, 70, 2}, 6));
  for (int64_t depth : {2, 8, 16, 27, 48}) {
    for (int present : {0, 1, 16, 17}) {
      CheckAttention({graph, depth != 8, depth == 16 ? 8 : 4, depth, present == 1 ? depth : 21,
                      present, DType::kFloat32});
    }
  }
  CheckAttention({graph, true, 4, 1, 5, 0, DType::kFloat32});
  const Graph hubs = Grouped(WithInDegrees({2100, 1023, 1024}, 3));
  for (int present : {0, 17})
    CheckAttention({hubs, present > 0, 4, 5, 3, present, DType::kFloat32});
}

TEST(AttentionSumsAHubInChunks) {
  const Graph graph = Grouped(WithInDegrees({3100, 0, 1023}, 3));
  for (int present : {1, 22}) CheckAttention({graph, true, 2, 1, 4, present});
}

LARGE_TEST(AttentionGivesTheSameBitsOnAHubOfAMillionEdges) {
  const Graph graph = Grouped(WithInDegrees({1'000'000, 5}, 3));
  for (int present : {0, 3}) CheckAttention({graph, false, 2, 2, 4, present});
}

TEST(TypedProductsMatchALoopBothWays) {
  constexpr int64_t kTypes = 3, kDepth = 19, kWidth = 70;
  Integers degrees(300, 1);
  degrees[7] = 50, degrees[8] = 0;
  const Graph graph = WithInDegrees(degrees, 9);
  const Integers types = RandomIntegers(graph.size(), kTypes);
  const Array type_array = Array::Of(types);
  const TypedEdges pairs{graph.forward(), type_array.indices(), kTypes};
  const auto random = [](int64_t rows, int64_t cols) {
    return Array::Random(DType::kFloat32, rows, cols);
  };
  const Array x = random(9, kDepth), blocks = random(kTypes * kDepth, kWidth),
              grad = random(300, kWidth);
  const Array out = random(300, kWidth), x_grad = random(9, kDepth),
              blocks_grad = random(kTypes * kDepth, kWidth);
  Run(TypedProductsArgs{pairs, {x, blocks, false, out}}, {&out});
  Run(TypedProductsArgs{pairs, {grad, blocks, true, x_grad}}, {&x_grad});
  Run(TypedBlocksGradArgs{pairs, {x, grad, blocks_grad}}, {&blocks_grad});
  Doubles sums(out.size()), of_x(x.size()), of_blocks(blocks.size());
  for (int64_t term = 0; term < graph.size() * kDepth * kWidth; ++term) {
    const int64_t e = term / kDepth / kWidth, k = term / kWidth % kDepth, col = term % kWidth;
    const int64_t i = graph.src[e] * kDepth + k, w = (types[e] * kDepth + k) * kWidth + col,
                  o = graph.dst[e] * kWidth + col;
    sums[o] += x[i] * blocks[w], of_x[i] += grad[o] * blocks[w], of_blocks[w] += x[i] * grad[o];
  }
  ExpectClose(out, sums);
  ExpectClose(x_grad, of_x);
  ExpectClose(blocks_grad, of_blocks);
}

}  // namespace
}  // namespace tso::testing
