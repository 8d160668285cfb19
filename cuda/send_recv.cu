// Messages of one operand. Device::Reduce does most of the work, and this file adds the gradient of
// max and min. A team of threads takes each run, a pack of columns to a thread, as reduce.cuh
// describes.
#include "cc/engine/propagate.h"
#include "cc/engine/send_recv.h"
#include "cuda/reduce.cuh"

namespace tso::cuda {
namespace {

template <class T, int kSize>
struct MatchingFold : PackFold<T, kSize, SumReducer> {
  static constexpr int kBlocksPerSm = 3;

  struct Entry {
    uint32_t row;
    Pack<T, kSize> values, theirs, ours;
  };

  Gather gather;
  ConstMatrix row_keys, run_keys;

  __device__ void Index(Entry& e, int64_t, int64_t entry) const { e.row = gather.rows[entry]; }
  __device__ void Load(Entry& e, int64_t run, int64_t col) const {
    e.values = LoadPack<kSize>(gather.table.Row<T>(e.row) + col);
    e.theirs = LoadPack<kSize>(row_keys.Row<T>(e.row) + col);
    e.ours = LoadPack<kSize>(run_keys.Row<T>(run) + col);
  }
  __device__ void Add(Pack<Accum<T>, kSize>& state, const Entry& e, int64_t, int64_t) const {
    for (int i = 0; i < kSize; ++i)
      state[i] += Widen(e.theirs[i]) == Widen(e.ours[i]) ? Widen(e.values[i]) : 0;
  }
};

// An edge is a loop if it lies in its sender's own run.
struct CountLoop {
  InEdges edges;
  uint32_t* loops;

  __device__ void operator()(int64_t e) const {
    const uint32_t sender = edges.senders[e];
    const uint32_t* starts = edges.runs.starts;
    if (sender < edges.runs.count && e >= starts[sender] && e < starts[sender + 1]) {
      atomicAdd(loops + sender, 1u);
    }
  }
};

}  // namespace

// With a thread for each edge, so that a hub holds nothing up.
const uint32_t* CountLoops(Device& device, const InEdges& edges) {
  uint32_t* loops = device.AllocateZeros<uint32_t>(edges.runs.count);
  device.ForEach(edges.runs.max_entries, CountLoop{edges, loops});
  return loops;
}

void SumMatching(Device& device, const Gather& gather, ConstMatrix row_keys, ConstMatrix run_keys,
                 Matrix out) {
  VisitFloat(out.dtype, [&](auto element) {
    using T = decltype(element);
    VisitPackSize<T>(
        {out.cols}, {gather.table.data, row_keys.data, run_keys.data, out.data}, [&](auto size) {
          ReduceRuns(device, gather.runs, out.cols,
                     MatchingFold<T, decltype(size)::value>{{}, gather, row_keys, run_keys},
                     StoreRun<T>{gather.runs, false, out});
        });
  });
}

const Implement<SendRecvArgs> kSendRecv(engine::Run);
const Implement<SendSharesArgs> kSendShares(engine::Run);
const Implement<SendMatchingArgs> kSendMatching(engine::Run);
const Implement<PropagateArgs> kPropagate(engine::Run);
const Implement<GroupEdgesArgs> kGroupEdges(engine::Run);

}  // namespace tso::cuda
