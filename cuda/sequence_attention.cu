// Attention within sequences. A block of threads owns a few places of one head, as queries, or for
// the gradients of keys and values, as keys. It goes through the other side a tile at a time.
#include "cc/engine/sequence_attention.h"
#include "cuda/scores.cuh"

namespace tso::cuda {
namespace {

constexpr int kPlaces = ScoreTile<float>::kOwn;

// Numbers the tiles of all sequences without a scan, for at most one idle block in each.
Runs TilesOf(Device& device, Runs sequences) {
  const int64_t total = sequences.max_entries / kPlaces + sequences.count;
  CheckLimit("the number of tiles", total);
  return {engine::Tabulate<uint32_t>(
              device, sequences.count + 1,
              [=] TSO_ON_DEVICE(int64_t s) { return sequences.starts[s] / kPlaces + s; }),
          sequences.count, total};
}

// Calls `visit(head, first place)` for the heads of this block's tile.
template <class Visitor>
__device__ void ForEachOwnHead(Runs sequences, Runs tiles, int64_t heads, Visitor visit) {
  const int64_t sequence = tiles.Find(blockIdx.x);
  const int64_t first = int64_t{blockIdx.x - tiles.starts[sequence]} * kPlaces;
  if (first >= sequences.Length(sequence)) return;
  for (int64_t head = blockIdx.y; head < heads; head += gridDim.y) {
    visit(SequenceHead(sequences, sequence, head, heads), first);
  }
}

// A pair's weight, and its derivative by the scaled score, with the softmax's sum held fixed.
template <class A>
struct Weight {
  A value = 0, slope = 0;

  __device__ Weight(const SequenceInputs& in, int64_t query, int64_t key, A score, A log_sum) {
    if (in.causal && key > query) return;
    const A x = score * A(in.scale);
    if (in.activation == Activation::kSoftmax) {
      value = slope = std::exp(x - log_sum);
    } else {
      const A sigmoid = 1 / (1 + std::exp(-x));
      value = x * sigmoid;
      slope = sigmoid * (1 + x * (1 - sigmoid));
    }
  }
};

template <class A>
__global__ void __launch_bounds__(kBlockThreads)
    AttendKernel(Runs sequences, Runs tiles, SequenceAttentionArgs args) {
  using Tile = ScoreTile<A>;
  __shared__ typename Tile::Shared shared;
  const SequenceInputs in = args.in;
  ForEachOwnHead(sequences, tiles, in.heads, [&](SequenceHead own, int64_t first) {
    const Block<const A> queries = own.Of<A>(in.query).Rows(first, kPlaces);
    const Block<const A> keys = own.Of<A>(in.key).Rows(0, in.causal ? first + kPlaces : own.length);
    const Block<A> log_sums = own.Of<A>(args.log_sums).Rows(first, kPlaces);
    if (in.activation == Activation::kSoftmax) {
      const auto logit = [&](int row, int64_t key, A score) {
        return in.causal && key > first + row ? -A(INFINITY) : score * A(in.scale);
      };
      WriteLogSums<A>(shared, queries, keys, logit, log_sums);
      __syncthreads();
    }
    for (int64_t key = 0; key < keys.rows; key += Tile::kOthers) {
      Tile tile(shared, queries, keys.Rows(key, Tile::kOthers));
      tile.ForEachScore([&](int row, int other, A& score) {
        score = Weight<A>(in, first + row, key + other, score, *log_sums[row]).value;
      });
      tile.AddWeighted(shared, own.Of<A>(in.value).Rows(key, tile.others),
                       own.Of<A>(args.out).Rows(first, kPlaces));
    }
  });
}

// `mean_grads` is what the softmax takes from the gradient of each of a query's weights.
template <class A, bool kOwnsKeys>
__global__ void __launch_bounds__(kBlockThreads)
    GradsKernel(Runs sequences, Runs tiles, SequenceAttentionGradArgs args,
                ConstMatrix mean_grads) {
  using Tile = ScoreTile<A>;
  __shared__ typename Tile::Shared shared;
  const SequenceInputs in = args.in;
  ForEachOwnHead(sequences, tiles, in.heads, [&](SequenceHead own, int64_t first) {
    const Block<const A> log_sums = own.Of<A>(args.log_sums), means = own.Of<A>(mean_grads);
    const int64_t end = in.causal && !kOwnsKeys ? Min(first + kPlaces, own.length) : own.length;
    for (int64_t begin = in.causal && kOwnsKeys ? first : 0; begin < end; begin += Tile::kOthers) {
      const auto mine = [&](auto matrix) { return own.Of<A>(matrix).Rows(first, kPlaces); };
      const auto theirs = [&](ConstMatrix matrix) {
        return own.Of<A>(matrix).Rows(begin, Min<int64_t>(Tile::kOthers, end - begin));
      };
      const Block<const A> others = theirs(kOwnsKeys ? in.query : in.key);
      Tile weights(shared, mine(kOwnsKeys ? in.key : in.query), others);
      Tile grads(shared, mine(kOwnsKeys ? in.value : args.grad),
                 theirs(kOwnsKeys ? args.grad : in.value));
      weights.ForEachScoreWith(grads, [&](int row, int other, A& score, A& grad) {
        const int64_t query = kOwnsKeys ? begin + other : first + row;
        const int64_t key = kOwnsKeys ? first + row : begin + other;
        const Weight<A> weight(in, query, key, score, *log_sums[query]);
        score = weight.value;
        grad = A(in.scale) * weight.slope * (grad - *means[query]);
      });
      grads.AddWeighted(shared, others, mine(kOwnsKeys ? args.of_key : args.of_query));
      if (kOwnsKeys) weights.AddWeighted(shared, theirs(args.grad), mine(args.of_value));
    }
  });
}

}  // namespace

template <class A>
void AttendWithin(Device& device, const Runs& sequences, const SequenceAttentionArgs& args, A) {
  const Runs tiles = TilesOf(device, sequences);
  device.Launch(AttendKernel<A>, tiles.max_entries, args.in.heads, sequences, tiles, args);
}

template <class A>
void AddSequenceGrads(Device& device, const Runs& sequences, const SequenceAttentionGradArgs& args,
                      A) {
  const int64_t heads = args.in.heads;
  const int64_t width = args.in.activation == Activation::kSoftmax ? args.out.cols / heads : 0;
  const A *out = args.out.Row<A>(0), *grad = args.grad.Row<A>(0);
  A* dots = engine::Tabulate<A>(device, args.log_sums.size(), [=] TSO_ON_DEVICE(int64_t i) {
    A dot = 0;
    for (int64_t j = i * width; j < (i + 1) * width; ++j) dot = std::fma(out[j], grad[j], dot);
    return dot;
  });
  const ConstMatrix mean_grads = MatrixOf(dots, args.out.rows, heads);
  const Runs tiles = TilesOf(device, sequences);
  for (auto kernel : {GradsKernel<A, false>, GradsKernel<A, true>}) {
    device.Launch(kernel, tiles.max_entries, heads, sequences, tiles, args, mean_grads);
  }
}

const Implement<SequenceAttentionArgs> kSequenceAttention(engine::Run);
const Implement<SequenceAttentionGradArgs> kSequenceAttentionGrad(engine::Run);

}  // namespace tso::cuda
