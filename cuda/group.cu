// Stable grouping of keys into runs. CUB's radix sort orders the significant bits, and splits that
// work itself.
#include <thrust/iterator/counting_iterator.h>

#include <cub/cub.cuh>

#include "cuda/device.cuh"

namespace tso::cuda {
namespace {

// CUB is asked for the size of its scratch first, and then to do the work.
template <class Algorithm>
void RunCub(ScratchAllocator& scratch, Algorithm algorithm) {
  size_t bytes = 0;
  ThrowIfFailed(algorithm(nullptr, bytes));
  ThrowIfFailed(algorithm(scratch.Allocate<char>(Max<size_t>(bytes, 1)), bytes));
}

// The sort's input. Without values, each key's value is its position.
struct CopyPair {
  Indices keys, values;
  uint32_t *key_words, *value_words;

  __device__ void operator()(int64_t i) const {
    key_words[i] = keys.Word(i);
    value_words[i] = values.data ? values.Word(i) : uint32_t(i);
  }
};

struct CountKey {
  Indices keys;
  uint32_t* counts;

  __device__ void operator()(int64_t i) const { atomicAdd(counts + keys.Word(i), 1u); }
};

}  // namespace

Selection RunEdges(Device& device, Sorted sorted, int64_t size, uint32_t num_keys) {
  uint32_t* count = device.scratch().Allocate<uint32_t>(size + 2);
  uint32_t* positions = count + 1;
  RunCub(device.scratch(), [&](void* temporary, size_t& bytes) {
    return cub::DeviceSelect::If(temporary, bytes, thrust::counting_iterator<uint32_t>(0),
                                 positions, count, size + 1,
                                 engine::IsRunEdge{sorted.keys, size, num_keys}, device.stream());
  });
  return {positions, count};
}

Sorted Device::SortPairs(Indices keys, Indices values, uint32_t max_key) {
  const int size = keys.size;
  const auto buffer = [&] { return scratch_.Allocate<uint32_t>(size); };
  cub::DoubleBuffer<uint32_t> key_buffers(buffer(), buffer()), value_buffers(buffer(), buffer());
  if (size > 0) {
    ForEach(size, CopyPair{keys, values, key_buffers.Current(), value_buffers.Current()});
    const int bits = 32 - __builtin_clz(max_key | 1);
    RunCub(scratch_, [&](void* temporary, size_t& bytes) {
      return cub::DeviceRadixSort::SortPairs(temporary, bytes, key_buffers, value_buffers, size, 0,
                                             bits, stream());
    });
  }
  return {key_buffers.Current(), value_buffers.Current()};
}

Sorted Device::Sort(Indices keys, uint32_t num_keys) { return SortPairs(keys, {}, num_keys); }

Groups Device::Group(Indices keys, int64_t num_keys, Indices values) {
  const Sorted sorted = SortPairs(keys, values, num_keys);
  const int64_t size = keys.size;
  // A search for each key, so that no thread has a long stretch of absent keys to fill.
  const uint32_t* starts =
      engine::Tabulate<uint32_t>(*this, num_keys + 1, [=] TSO_ON_DEVICE(int64_t key) {
        int64_t low = 0;
        for (int64_t high = size; low < high;) {
          const int64_t middle = (low + high) / 2;
          sorted.keys[middle] < key ? low = middle + 1 : high = middle;
        }
        return low;
      });
  return {{starts, num_keys, size}, sorted.order};
}

const uint32_t* Device::Count(Indices keys, int64_t num_keys) {
  uint32_t* counts = AllocateZeros<uint32_t>(num_keys + 1);
  ForEach(keys.size, CountKey{keys, counts});
  return counts;
}

const uint32_t* Device::RunOfEachEntry(const Runs& runs) {
  return engine::Tabulate<uint32_t>(*this, runs.max_entries,
                                    [=] TSO_ON_DEVICE(int64_t e) { return runs.Find(e); });
}

Selection Device::SelectFlagged(uint32_t* flags, int64_t size) {
  RunCub(scratch_, [&](void* temporary, size_t& bytes) {
    return cub::DeviceScan::ExclusiveSum(temporary, bytes, flags, flags, size + 1, stream());
  });
  const uint32_t* before = flags;
  uint32_t* positions = scratch_.Allocate<uint32_t>(size);
  ForEach(size, [=] TSO_ON_DEVICE(int64_t i) {
    if (before[i + 1] != before[i]) positions[before[i]] = i;
  });
  return {positions, before + size};
}

}  // namespace tso::cuda
