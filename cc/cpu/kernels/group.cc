// Stable grouping by counting: one pass when every key gets a run, and a radix sort otherwise. Each
// task counts the keys of one stretch of the entries, and then writes that stretch to the places
// that all the counts give.
#include <utility>

#include "cc/cpu/device.h"
#include "cc/engine/steps.h"

namespace tso::cpu {
namespace {

// How often each bucket occurs in each shard of the input.
struct Histograms {
  int64_t size;
  int64_t shards;
  int64_t buckets;
  uint32_t* counts;

  uint32_t* Of(int64_t shard) const { return counts + shard * buckets; }
  int64_t Begin(int64_t shard) const { return PartBegin(size, shards, shard); }
};

// Shards are few enough that their counters together take at most two words for each key.
Histograms AllocateHistograms(Device& device, int64_t size, int64_t buckets) {
  const int64_t shards = std::max<int64_t>(
      std::min({int64_t{device.workers()}, device.TasksFor(4.0 * size), 2 * size / buckets}), 1);
  return {size, shards, buckets, device.scratch().Allocate<uint32_t>(shards * buckets)};
}

template <class Bucket>
void Tally(Device& device, const Histograms& histograms, Bucket bucket_of) {
  device.RunTasks(histograms.shards, [&](int, int64_t shard) {
    const Bucket bucket = bucket_of;
    uint32_t* counts = histograms.Of(shard);
    std::fill_n(counts, histograms.buckets, 0);
    const int64_t end = histograms.Begin(shard + 1);
    for (int64_t i = histograms.Begin(shard); i < end; ++i) ++counts[bucket(i)];
  });
}

// Turns each count into the position of that shard's first entry, and notes where buckets start.
void AssignPositions(Device& device, const Histograms& histograms, uint32_t* starts) {
  const int64_t buckets = histograms.buckets, shards = histograms.shards;
  const int64_t parts = device.TasksFor(12.0 * buckets * shards);
  std::vector<uint32_t> firsts(parts);
  device.RunTasks(parts - 1, [&](int, int64_t part) {
    const int64_t begin = PartBegin(buckets, parts, part),
                  end = PartBegin(buckets, parts, part + 1);
    for (int64_t shard = 0; shard < shards; ++shard) {
      firsts[part + 1] += std::reduce(histograms.Of(shard) + begin, histograms.Of(shard) + end);
    }
  });
  std::partial_sum(firsts.begin(), firsts.end(), firsts.begin());
  device.RunTasks(parts, [&](int, int64_t part) {
    uint32_t position = firsts[part];
    const int64_t end = PartBegin(buckets, parts, part + 1);
    for (int64_t bucket = PartBegin(buckets, parts, part); bucket < end; ++bucket) {
      starts[bucket] = position;
      for (int64_t shard = 0; shard < shards; ++shard) {
        position += std::exchange(histograms.Of(shard)[bucket], position);
      }
    }
  });
}

// Calls `place(i, position)` for the stable order of buckets, and notes where each bucket starts.
// `place` writes to that position of the `outputs`.
template <class Bucket, class Place, class... Output>
void CountingSort(Device& device, const Histograms& histograms, Bucket bucket_of, Place place_at,
                  uint32_t* starts, Output*... outputs) {
  constexpr int kAhead = 32;  // Stores wait for their lines one by one, but prefetches overlap.
  Tally(device, histograms, bucket_of);
  AssignPositions(device, histograms, starts);
  device.RunTasks(histograms.shards, [=](int, int64_t shard) {
    const Bucket bucket = bucket_of;
    const Place place = place_at;
    uint32_t* next = histograms.Of(shard);
    const int64_t end = histograms.Begin(shard + 1);
    int64_t i = histograms.Begin(shard);
    for (; i + kAhead < end; ++i) {
      const uint32_t later = next[bucket(i + kAhead)];
      (__builtin_prefetch(outputs + later, /*write*/ 1), ...);
      place(i, next[bucket(i)]++);
    }
    for (; i < end; ++i) place(i, next[bucket(i)]++);
  });
}

bool AreInOrder(Indices keys) {
  const auto in_order = [&](const auto* first) { return std::is_sorted(first, first + keys.size); };
  return keys.wide ? in_order(static_cast<const int64_t*>(keys.data))
                   : in_order(static_cast<const uint32_t*>(keys.data));
}

// For keys in order. A key's run ends after its last entry, or else where the run before it does.
void FindStarts(Indices keys, int64_t num_keys, uint32_t* starts) {
  std::fill_n(starts, num_keys + 1, 0);
  for (int64_t i = 0; i < keys.size && keys.Word(i) < num_keys; ++i)
    starts[keys.Word(i) + 1] = i + 1;
  std::partial_sum(starts, starts + num_keys + 1, starts, Max<uint32_t>);
}

}  // namespace

Groups Device::Group(Indices keys, int64_t num_keys, Indices values) {
  uint32_t* starts = scratch_.Allocate<uint32_t>(num_keys + 1);
  uint32_t* grouped = scratch_.Allocate<uint32_t>(keys.size);
  if (AreInOrder(keys)) {  // As a sampled block's destinations are, and the graphs of a batch.
    FindStarts(keys, num_keys, starts);
    ForEach(keys.size, [=](int64_t i) { grouped[i] = values.data ? values.Word(i) : i; });
    return {{starts, num_keys, keys.size}, grouped};
  }
  CountingSort(
      *this, AllocateHistograms(*this, keys.size, num_keys + 1),
      [=](int64_t i) { return keys.Word(i); },
      [=](int64_t i, uint32_t position) { grouped[position] = values.data ? values.Word(i) : i; },
      starts, grouped);
  return {{starts, num_keys, keys.size}, grouped};
}

Sorted Device::Sort(Indices keys, uint32_t num_keys) {
  // The rows of a lookup's gradient reach the optimizer in order.
  if (!keys.wide && AreInOrder(keys)) {
    return {static_cast<const uint32_t*>(keys.data), engine::Iota(*this, keys.size)};
  }
  // Wider digits scatter to more lines than the cache holds, and small inputs cannot fill them.
  const int max_digit_bits = keys.size < 4096 ? 8 : 12;
  const int bits = 32 - __builtin_clz(num_keys | 1);
  const int passes = CeilDiv(bits, max_digit_bits);
  const int digit_bits = CeilDiv(bits, passes);
  const uint32_t mask = (1u << digit_bits) - 1;

  const Histograms histograms = AllocateHistograms(*this, keys.size, mask + 1);
  uint32_t* starts = scratch_.Allocate<uint32_t>(mask + 1);
  uint32_t* buffers = scratch_.Allocate<uint32_t>(2 * std::min(passes, 2) * keys.size);
  Sorted sorted{};
  for (int pass = 0; pass < passes; ++pass) {
    uint32_t* new_keys = buffers + pass % 2 * 2 * keys.size;
    uint32_t* new_order = new_keys + keys.size;
    const uint32_t* order = sorted.order;
    const int shift = pass * digit_bits;
    CountingSort(
        *this, histograms, [=](int64_t i) { return keys.Word(i) >> shift & mask; },
        [=](int64_t i, uint32_t position) {
          new_keys[position] = keys.Word(i);
          new_order[position] = order ? order[i] : i;
        },
        starts, new_keys, new_order);
    sorted = {new_keys, new_order};
    keys = IndicesOf(new_keys, keys.size);
  }
  return sorted;
}

const uint32_t* Device::Count(Indices keys, int64_t num_keys) {
  const Histograms histograms = AllocateHistograms(*this, keys.size, num_keys + 1);
  Tally(*this, histograms, [=](int64_t i) { return keys.Word(i); });
  ForEach(num_keys, [=](int64_t key) {
    for (int64_t shard = 1; shard < histograms.shards; ++shard) {
      histograms.counts[key] += histograms.Of(shard)[key];
    }
  });
  return histograms.counts;
}

const uint32_t* Device::RunOfEachEntry(const Runs& runs) {
  uint32_t* run_of = scratch_.Allocate<uint32_t>(runs.max_entries);
  ForEach(runs.count, [=](int64_t run) {
    std::fill(run_of + runs.starts[run], run_of + runs.starts[run + 1], run);
  });
  return run_of;
}

}  // namespace tso::cpu
