// Attention within sequences and its gradients, against loops.
#include "cc/core/sequence_attention.h"

#include <cmath>

#include "tests/cc/arrays.h"

namespace tso::testing {
namespace {

constexpr double kScale = 0.4;

struct Sequences {
  int64_t heads, width, value_width;
  bool causal, softmax;
  Array query, key, value, grad;
  Doubles out = Doubles(value.size()), of_value = out;
  Doubles of_query = Doubles(query.size()), of_key = of_query;

  // Adds the terms of one query, whose keys are the places in [begin, end).
  void AddTerms(int64_t place, int64_t head, int64_t begin, int64_t end) {
    const auto dot = [&](const Array& a, const Array& b, int64_t other, int64_t cols) {
      double sum = 0;
      for (int64_t c = head * cols; c < (head + 1) * cols; ++c) sum += a(place, c) * b(other, c);
      return sum;
    };
    Doubles scores, of_weights;
    double total = 0, mean = 0;
    for (int64_t other = begin; other < end; ++other) {
      scores.push_back(kScale * dot(query, key, other, width));
      of_weights.push_back(dot(grad, value, other, value_width));
      total += std::exp(scores.back());
      mean += std::exp(scores.back()) * of_weights.back();
    }
    for (int64_t other = begin; other < end; ++other) {
      const double x = scores[other - begin], sigmoid = 1 / (1 + std::exp(-x));
      const double weight = softmax ? std::exp(x) / total : x * sigmoid;
      const double of_weight = of_weights[other - begin];
      const double of_score = kScale * (softmax ? weight * (of_weight - mean / total)
                                                : of_weight * (sigmoid + weight * (1 - sigmoid)));
      const int64_t own = place * heads + head, theirs = other * heads + head;
      for (int64_t c = 0; c < value_width; ++c) {
        out[own * value_width + c] += weight * value[theirs * value_width + c];
        of_value[theirs * value_width + c] += weight * grad[own * value_width + c];
      }
      for (int64_t c = 0; c < width; ++c) {
        of_query[own * width + c] += of_score * key[theirs * width + c];
        of_key[theirs * width + c] += of_score * query[own * width + c];
      }
    }
  }
};

void CheckSequences(DType dtype, const Integers& splits, int64_t heads, int64_t width,
                    int64_t value_width, bool causal, bool softmax) {
  SetContext(Message(Name(dtype), ", T ", splits.back(), ", H ", heads, ", C ", width, ", V ",
                     value_width, ", causal ", causal, ", softmax ", softmax));
  const int64_t places = splits.back();
  const auto random = [&](int64_t cols) { return Array::Random(dtype, places, heads * cols); };
  Sequences s{heads,
              width,
              value_width,
              causal,
              softmax,
              random(width),
              random(width),
              random(value_width),
              random(value_width)};
  for (size_t i = 1; i < splits.size(); ++i) {
    for (int64_t place = splits[i - 1]; place < splits[i]; ++place) {
      for (int64_t head = 0; head < heads; ++head) {
        s.AddTerms(place, head, splits[i - 1], causal ? place + 1 : splits[i]);
      }
    }
  }
  const Array split_array = Array::Of(splits);
  const Activation activation = softmax ? Activation::kSoftmax : Activation::kSilu;
  const SequenceInputs in{s.query, s.key,  s.value, split_array.indices(),
                          heads,   kScale, causal,  activation};
  const Array out = random(value_width), log_sums = random(1), of_value = random(value_width);
  const Array of_query = random(width), of_key = random(width);
  Run(SequenceAttentionArgs{in, out, log_sums}, {&out, &log_sums});
  ExpectClose(out, s.out);
  Run(SequenceAttentionGradArgs{in, out, log_sums, s.grad, of_query, of_key, of_value},
      {&of_query, &of_key, &of_value});
  ExpectClose(of_query, s.of_query);
  ExpectClose(of_key, s.of_key);
  ExpectClose(of_value, s.of_value);
}

TEST(SequenceAttentionMatchesALoopInEveryMode) {
  for (bool causal : {false, true}) {
    for (bool softmax : {false, true}) {
      CheckSequences(DType::kFloat32, {0, 3, 3, 73, 74}, 2, 5, 3, causal, softmax);
      CheckSequences(DType::kFloat64, {0, 50, 52}, 1, 3, 4, causal, softmax);
    }
  }
}

TEST(SequenceAttentionTakesWideHeads) {
  CheckSequences(DType::kFloat32, {0, 7, 24}, 2, 70, 85, true, true);
}

TEST(SequenceAttentionTakesEmptyInput) {
  CheckSequences(DType::kFloat32, {0}, 2, 3, 3, true, true);
  CheckSequences(DType::kFloat32, {0, 4}, 0, 3, 3, true, true);
  CheckSequences(DType::kFloat32, {0, 4}, 2, 0, 3, true, true);
  CheckSequences(DType::kFloat32, {0, 4}, 2, 3, 0, true, true);
}

TEST(SequenceAttentionNamesABadSplit) {
  const Array x = Array::Random(DType::kFloat32, 4, 1), out(DType::kFloat32, 4, 1);
  const Array splits = Array::Of({0, 3, 2, 4});
  ExpectError(SequenceAttentionArgs{{x, x, x, splits.indices(), 1, 1, true}, out, out},
              "`row_splits[2]` = 2 is out of order", {&out});
}

LARGE_TEST(SequenceAttentionTakesLongSequences) {
  CheckSequences(DType::kFloat32, {0, 700, 1000}, 2, 32, 32, true, true);
}

}  // namespace
}  // namespace tso::testing
