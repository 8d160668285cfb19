// Attention within sequences that lie end to end. Floats are all float32 or all float64.
#pragma once

#include "cc/core/block.h"
#include "cc/core/runs.h"

namespace tso {

enum class Activation { kSoftmax, kSilu };

// A row of each matrix holds all heads of one place.
struct SequenceInputs {
  ConstMatrix query, key, value;
  Indices row_splits;
  int64_t heads;
  double scale;
  bool causal;
  Activation activation;
};

struct SequenceAttentionArgs {
  SequenceInputs in;
  Matrix out;
  Matrix log_sums;  // For each place and head, of the softmax's denominator. Zeros for SiLU.
};

struct SequenceAttentionGradArgs {
  SequenceInputs in;
  ConstMatrix out, log_sums, grad;
  Matrix of_query, of_key, of_value;
};

// One head of one sequence.
struct SequenceHead {
  int64_t first, length, head, heads;

  TSO_HOST_DEVICE SequenceHead(const Runs& sequences, int64_t sequence, int64_t head, int64_t heads)
      : first(sequences.starts[sequence]),
        length(sequences.Length(sequence)),
        head(head),
        heads(heads) {}

  // Its part of a matrix.
  template <class A, class AnyMatrix>
  TSO_HOST_DEVICE auto Of(AnyMatrix matrix) const {
    const int64_t width = matrix.cols / heads;
    return BlockOf<A>(matrix).Rows(first, length).Cols(head * width, width);
  }
};

}  // namespace tso
