// Messages made of two operands. Node data is in the Accum type of the edge data, and is a whole
// number of times as wide: each column of an edge stands for `span` neighbouring columns of a node.
#pragma once

#include "cc/core/edges.h"
#include "cc/core/reducers.h"
#include "cc/core/runs.h"

namespace tso {

// kLeft and kRight pass one operand on, as the derivatives of a sum do.
enum class MessageOp { kAdd, kSub, kMul, kDiv, kLeft, kRight };

template <class A>
TSO_HOST_DEVICE A Apply(MessageOp op, A left, A right) {
  if (op == MessageOp::kMul) return left * right;
  if (op == MessageOp::kAdd) return left + right;
  if (op == MessageOp::kSub) return left - right;
  if (op == MessageOp::kDiv) return left / right;
  return op == MessageOp::kLeft ? left : right;
}

// For the derivatives of max and min: only elements at which `x[src] op y[edge]` equals
// `result[dst]` count.
struct Winners {
  bool given = false;
  MessageOp op;
  ConstMatrix x;
  ConstMatrix y;
  ConstMatrix result;
};

// Reduces `x[src] op y[edge]` at dst, or when reversed `x[dst] op y[edge]` at src.
struct SendUeRecvArgs {
  Edges edges;
  bool reversed;
  ConstMatrix x;
  ConstMatrix y;
  MessageOp op;
  Reduction reduction;  // A sum, if reversed or if there are winners.
  Winners winners;
  Matrix out;
};

// `out[edge] = x[src] op y[dst]`, summed over each span.
struct SendUvArgs {
  Edges edges;
  ConstMatrix x;
  ConstMatrix y;
  MessageOp op;
  Winners winners;
  Matrix out;
};

// The edges into each node, by their senders and by their own numbers.
struct InEdges {
  Runs runs;
  const uint32_t* senders;
  const uint32_t* edges;
};

}  // namespace tso
