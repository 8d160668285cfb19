// Messages of one operand. Most of the work is Device::Reduce.
#include "cc/engine/propagate.h"
#include "cc/engine/send_recv.h"
#include "cuda/reduce.cuh"

namespace tso::cuda {
namespace {

template <class T, int kSize>
struct MatchingFold : PackFold<T, kSize, SumReducer> {
  Gather gather;
  ConstMatrix row_keys, run_keys;

  __device__ auto Load(int64_t run, int64_t entry, int64_t col) const {
    const uint32_t row = gather.rows[entry];
    auto values = LoadWide<kSize>(gather.table.Row<T>(row) + col);
    const auto theirs = LoadWide<kSize>(row_keys.Row<T>(row) + col);
    const auto ours = LoadWide<kSize>(run_keys.Row<T>(run) + col);
    for (int i = 0; i < kSize; ++i) values[i] = theirs[i] == ours[i] ? values[i] : 0;
    return values;
  }
};

}  // namespace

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
