// Attention within sequences. A device supplies AttendWithin and AddSequenceGrads, which add to
// outputs that are cleared here.
#pragma once

#include <cmath>

#include "cc/core/sequence_attention.h"
#include "cc/engine/steps.h"

namespace tso::engine {

template <class Device>
Runs CheckedSequences(Device& device, const SequenceInputs& in) {
  const Indices splits = in.row_splits;
  const int64_t places = in.query.rows, count = splits.size - 1;
  device.Require(
      splits.size,
      [=] TSO_ON_DEVICE(int64_t i) {
        if (i == count && splits[i] != places) return false;
        return i == 0 ? splits[i] == 0 : splits[i] >= splits[i - 1] && splits[i] <= places;
      },
      [=, &device](int64_t i) {
        return Message("`row_splits[", i, "]` = ", Fetch(device, splits, i),
                       " is out of order: they must rise from 0 to ", places);
      });
  device.Confirm();
  return {Tabulate<uint32_t>(device, splits.size,
                             [=] TSO_ON_DEVICE(int64_t i) { return splits.Word(i); }),
          count, places};
}

template <class A, class Device>
void SequenceAttention(Device& device, const SequenceAttentionArgs& args) {
  const Runs sequences = CheckedSequences(device, args.in);
  for (const Matrix& out : {args.out, args.log_sums}) device.Clear(out.Row<A>(0), out.size());
  if (args.log_sums.size() > 0) AttendWithin(device, sequences, args, A{});
}

template <class A, class Device>
void SequenceAttentionGrad(Device& device, const SequenceAttentionGradArgs& args) {
  const Runs sequences = CheckedSequences(device, args.in);
  for (const Matrix& out : {args.of_query, args.of_key, args.of_value}) {
    device.Clear(out.Row<A>(0), out.size());
  }
  if (args.log_sums.size() > 0) AddSequenceGrads(device, sequences, args, A{});
}

template <class Device>
void Run(Device& device, const SequenceAttentionArgs& args) {
  Visit<float, double>(args.out.dtype,
                       [&](auto element) { SequenceAttention<decltype(element)>(device, args); });
}

template <class Device>
void Run(Device& device, const SequenceAttentionGradArgs& args) {
  Visit<float, double>(args.out.dtype, [&](auto element) {
    SequenceAttentionGrad<decltype(element)>(device, args);
  });
}

}  // namespace tso::engine
