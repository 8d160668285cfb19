// Rounds values at random or to nearest. A thread casts the four elements that one Philox block
// serves.
#include "cc/core/stochastic_cast.h"
#include "cuda/device.cuh"
#include "cuda/packs.cuh"

namespace tso::cuda {
namespace {

template <class From, class To>
struct CastBlock {
  CastArgs args;

  __device__ To One(From x, uint32_t random) const {
    return args.stochastic ? Round<To>(Widen(x), ByChance{random})
                           : Round<To>(Widen(x), ToNearestEven{});
  }

  __device__ void operator()(int64_t block) const {
    const From* x = args.x.Row<From>(0) + 4 * block;
    To* out = args.out.Row<To>(0) + 4 * block;
    const int64_t count = args.x.size() - 4 * block;
    const bool packed = count >= 4 && IsAligned(args.x.data) && IsAligned(args.out.data);

    // The load goes first, so that Philox runs while it is in flight.
    Pack<From, 4> values{};
    if (packed) {
      values = *reinterpret_cast<const Pack<From, 4>*>(x);
    } else {
      for (int i = 0; i < 4; ++i) values[i] = x[Min<int64_t>(i, count - 1)];
    }
    const PhiloxBlock random = args.stochastic ? args.random(block) : PhiloxBlock{};
    Pack<To, 4> results;
#pragma unroll
    for (int i = 0; i < 4; ++i) results[i] = One(values[i], random.words[i]);
    if (packed) {
      *reinterpret_cast<Pack<To, 4>*>(out) = results;
    } else {
      for (int i = 0; i < 4; ++i) {
        if (i < count) out[i] = results[i];
      }
    }
  }
};

}  // namespace

void Cast(Device& device, const CastArgs& args) {
  VisitCast(args, [&](auto from, auto to) {
    device.ForEach(CeilDiv(args.x.size(), 4), CastBlock<decltype(from), decltype(to)>{args});
  });
}

const Implement<CastArgs> kCast(Cast);

}  // namespace tso::cuda
