// The softmax loss and the search, against loops.
#include <algorithm>
#include <cmath>

#include "cc/core/softmax_loss.h"
#include "cc/core/top_k.h"
#include "tests/cc/arrays.h"

namespace tso::testing {
namespace {

constexpr DType kFloat = DType::kFloat32, kDouble = DType::kFloat64;

Doubles ValuesOf(const Array& array) {
  Doubles values(array.size());
  for (int64_t i = 0; i < array.size(); ++i) values[i] = array[i];
  return values;
}

Doubles ScoresOf(const Array& queries, const Array& items) {
  const Doubles left = ValuesOf(queries), right = ValuesOf(items);
  const int64_t count = items.view.rows, width = items.view.cols;
  Doubles scores(queries.view.rows * count);
  for (size_t i = 0; i < scores.size(); ++i) {
    for (int64_t c = 0; c < width; ++c) {
      scores[i] += left[i / count * width + c] * right[i % count * width + c];
    }
  }
  return scores;
}

void CheckSoftmaxLoss(DType dtype, int64_t batch, int64_t count, int64_t width, bool sampled) {
  SetContext(Message(Name(dtype), ", B ", batch, ", N ", count, ", D ", width, ", ", sampled));
  const Array queries = Array::Random(dtype, batch, width);
  const Array items = Array::Random(dtype, count, width, /*skew=*/1);
  const Array log_q = Array::Random(dtype, count, 1), grad = Array::Random(dtype, batch, 1);
  Integers targets = RandomIntegers(batch, count + 1), ids = RandomIntegers(count, count / 3 + 1);
  for (int64_t& target : targets) --target;
  if (batch > 2) targets[1] = -1;

  const Doubles scores = ScoresOf(queries, items), shifts = ValuesOf(log_q);
  const Doubles left = ValuesOf(queries), right = ValuesOf(items), upstream = ValuesOf(grad);
  Doubles losses(batch), of_queries(left.size()), of_items(right.size()), of_log_q(count);
  for (int64_t b = 0; b < batch; ++b) {
    if (targets[b] < 0) continue;
    Doubles terms(count);
    double sum = 0;
    for (int64_t n = 0; n < count; ++n) {
      if (sampled && n != targets[b] && ids[n] == ids[targets[b]]) continue;
      sum += terms[n] = std::exp(scores[b * count + n] - (sampled ? shifts[n] : 0));
    }
    losses[b] = -std::log(terms[targets[b]] / sum);
    for (int64_t n = 0; n < count; ++n) {
      const double of_logit = upstream[b] * (terms[n] / sum - (n == targets[b]));
      of_log_q[n] -= of_logit;
      for (int64_t c = 0; c < width; ++c) {
        of_queries[b * width + c] += of_logit * right[n * width + c];
        of_items[n * width + c] += of_logit * left[b * width + c];
      }
    }
  }

  const Array target_array = Array::Of(targets, DType::kInt32), id_array = Array::Of(ids);
  const SoftmaxInputs in{queries, items, target_array.indices(),
                         sampled ? log_q.view.data : nullptr,
                         sampled ? id_array.indices() : Indices{}};
  const Array out(dtype, batch, 1), log_sums(dtype, batch, 1), log_q_grad(dtype, count, 1);
  const Array queries_grad(dtype, batch, width), items_grad(dtype, count, width);
  Run(SoftmaxLossArgs{in, out.view.data, log_sums.view.data}, {&out, &log_sums});
  ExpectClose(out, losses);
  Run(SoftmaxLossGradArgs{in, out.view.data, log_sums.view.data, grad.view.data, queries_grad,
                          items_grad, sampled ? log_q_grad.view.data : nullptr},
      {&queries_grad, &items_grad, &log_q_grad});
  ExpectClose(queries_grad, of_queries);
  ExpectClose(items_grad, of_items);
  if (sampled) ExpectClose(log_q_grad, of_log_q);
}

TEST(SoftmaxLossMatchesALoopAtAwkwardSizes) {
  for (DType dtype : {kFloat, kDouble}) {
    CheckSoftmaxLoss(dtype, 1, 1, 1, false);
    CheckSoftmaxLoss(dtype, 70, 53, 17, true);
    CheckSoftmaxLoss(dtype, 5, 67, 70, false);
  }
}

TEST(SoftmaxLossCutsItsLongerSide) {
  CheckSoftmaxLoss(kFloat, 9, 1030, 3, true);
  CheckSoftmaxLoss(kFloat, 700, 7, 3, true);
}

TEST(SoftmaxLossTakesEmptyInput) {
  CheckSoftmaxLoss(kFloat, 0, 4, 3, true);
  CheckSoftmaxLoss(kFloat, 4, 0, 3, true);
  CheckSoftmaxLoss(kFloat, 4, 5, 0, true);
}

TEST(SoftmaxLossNamesABadTarget) {
  const Array rows = Array::Random(kFloat, 2, 2), out(kFloat, 2, 1), targets = Array::Of({-1, 2});
  ExpectError(SoftmaxLossArgs{{rows, rows, targets.indices()}, out.view.data, out.view.data},
              "`targets[1]` = 2 is not in [-1, 2)", {&out});
}

// Small whole numbers, whose scores are exact and often equal.
Array WholeNumbers(DType dtype, int64_t rows, int64_t cols) {
  const Array array(dtype, rows, cols);
  const Integers values = RandomIntegers(rows * cols, 9);
  for (size_t i = 0; i < values.size(); ++i) array.Set(i, values[i] - 4);
  return array;
}

void CheckTopK(DType dtype, int64_t batch, int64_t count, int64_t width, int64_t k, int64_t pairs) {
  SetContext(Message(Name(dtype), ", B ", batch, ", N ", count, ", D ", width, ", k ", k));
  const Array queries = WholeNumbers(dtype, batch, width),
              items = WholeNumbers(dtype, count, width);
  const Doubles scores = ScoresOf(queries, items);
  const Integers owners = RandomIntegers(pairs, std::max<int64_t>(batch, 1));
  Integers excluded = RandomIntegers(pairs, count + 1);
  std::vector<bool> is_excluded(batch * count);
  for (int64_t i = 0; i < pairs; ++i) {
    if (--excluded[i] >= 0) is_excluded[owners[i] * count + excluded[i]] = true;
  }
  Doubles best_scores(batch * k, -INFINITY), best_items(batch * k, -1);
  for (int64_t b = 0; b < batch; ++b) {
    std::vector<std::pair<double, int64_t>> order;
    for (int64_t n = 0; n < count; ++n) {
      if (!is_excluded[b * count + n]) order.emplace_back(-scores[b * count + n], n);
    }
    std::sort(order.begin(), order.end());
    for (int64_t i = 0; i < std::min<int64_t>(k, order.size()); ++i) {
      best_scores[b * k + i] = -order[i].first, best_items[b * k + i] = order[i].second;
    }
  }
  const Array owner_array = Array::Of(owners), excluded_array = Array::Of(excluded);
  const Array out(dtype, batch, k), indices(DType::kInt64, batch, k);
  Run(TopKArgs{queries, items, owner_array.indices(), excluded_array.indices(), out,
               indices.data<int64_t>()},
      {&out, &indices});
  ExpectClose(out, best_scores);
  ExpectClose(indices, best_items);
}

TEST(TopKMatchesASortWithTiesAndExclusions) {
  for (DType dtype : {kFloat, kDouble}) {
    CheckTopK(dtype, 70, 53, 17, 5, 0);
    CheckTopK(dtype, 3, 130, 70, 7, 200);
    CheckTopK(dtype, 4, 6, 2, 9, 10);
  }
}

TEST(TopKMergesManySlabs) { CheckTopK(kFloat, 2, 18'500, 3, 10, 9000); }

TEST(TopKTakesEmptyInput) {
  CheckTopK(kFloat, 0, 5, 3, 2, 0);
  CheckTopK(kFloat, 3, 0, 3, 2, 2);
  CheckTopK(kFloat, 3, 5, 0, 2, 2);
  CheckTopK(kFloat, 3, 5, 3, 0, 2);
}

TEST(TopKNamesANanScoreAndABadExclusion) {
  const Array queries = Array::Of(kFloat, {1, 0}), items = Array::Of(kFloat, {1, 2, INFINITY});
  const Array out(kFloat, 2, 1), indices(DType::kInt64, 2, 1);
  ExpectError(TopKArgs{queries, items, {}, {}, out, indices.data<int64_t>()},
              "the score of `queries[1]` and `items[2]` is NaN", {&out, &indices});
  const Array owners = Array::Of({0, 1}), excluded = Array::Of({-1, 3});
  ExpectError(
      TopKArgs{queries, items, owners.indices(), excluded.indices(), out, indices.data<int64_t>()},
      "`exclude` holds 3 for query 1, which is not in [-1, 3)", {&out, &indices});
}

LARGE_TEST(RetrievalTakesManyItems) {
  CheckSoftmaxLoss(kFloat, 300, 20'000, 24, true);
  CheckTopK(kFloat, 300, 100'000, 24, 20, 100'000);
}

}  // namespace
}  // namespace tso::testing
