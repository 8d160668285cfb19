// Fills the queue of oldest_rows.h by a counting sort on the time of the last read, and reads it.
#include "cc/cpu/kernels/oldest_rows.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace tso::cpu {
namespace {

bool WasLastReadBefore(const Owner& owner, int64_t stamp) {
  return owner.last_read > 0 && owner.last_read < stamp;
}

OldestRows FromQueue(const IdMap& map, int64_t count) {
  constexpr int64_t kAhead = 16;
  const int64_t *queue = map.clock->queue(), size = map.clock->queue_size;
  OldestRows oldest{{}, map.clock->queue_next};
  for (int64_t& at = oldest.queue_next; at < size && int64_t(oldest.rows.size()) < count; ++at) {
    __builtin_prefetch(map.owners + Min<uint64_t>(queue[Min(at + kAhead, size - 1)], map.rows));
    const bool is_row = uint64_t(queue[at]) < uint64_t(map.rows);
    if (is_row && WasLastReadBefore(map.owners[queue[at]], map.clock->queue_stamp)) {
      oldest.rows.push_back(queue[at]);
    }
  }
  return oldest;
}

std::vector<int64_t> InOrderOfAge(const IdMap& map, int64_t now, int64_t count) {
  const auto for_each_unread = [&](auto visit) {
    for (int64_t row = 0; row < map.rows; ++row) {
      if (WasLastReadBefore(map.owners[row], now)) visit(row, map.owners[row].last_read);
    }
  };
  int64_t first = now;
  for_each_unread([&](int64_t, int64_t stamp) { first = Min(first, stamp); });
  int shift = 0;  // No more buckets than rows, however long the table has trained.
  while ((now - first) >> shift > Min<int64_t>(map.rows, 1 << 16)) ++shift;

  std::vector<int64_t> next(((now - first) >> shift) + 2);
  for_each_unread([&](int64_t, int64_t stamp) { ++next[((stamp - first) >> shift) + 1]; });
  std::partial_sum(next.begin(), next.end(), next.begin());
  const int64_t buckets = std::lower_bound(next.begin(), next.end() - 1, count) - next.begin();
  std::vector<int64_t> rows(next[buckets]);
  for_each_unread([&](int64_t row, int64_t stamp) {
    if (const int64_t bucket = (stamp - first) >> shift; bucket < buckets) {
      rows[next[bucket]++] = row;
    }
  });
  for (int64_t bucket = 0; shift > 0 && bucket < buckets; ++bucket) {
    std::stable_sort(
        rows.begin() + (bucket ? next[bucket - 1] : 0), rows.begin() + next[bucket],
        [&](int64_t a, int64_t b) { return map.owners[a].last_read < map.owners[b].last_read; });
  }
  rows.resize(Min<int64_t>(rows.size(), count));
  return rows;
}

}  // namespace

OldestRows FindOldest(IdMap& map, int64_t count, const std::function<MapClock*(int64_t)>& reserve) {
  OldestRows oldest = FromQueue(map, count);
  if (int64_t(oldest.rows.size()) == count) return oldest;

  const int64_t now = map.clock->calls + 1;
  const std::vector<int64_t> queue = InOrderOfAge(map, now, Max(count, map.rows / 4));
  MapClock& clock = *(map.clock = reserve(kClockHead + queue.size() + map.clock->num_fresh));
  std::memmove(clock.queue() + queue.size(), clock.fresh(), clock.num_fresh * sizeof(int64_t));
  std::copy(queue.begin(), queue.end(), clock.queue());
  clock.queue_stamp = now;
  clock.queue_size = queue.size();
  clock.queue_next = 0;
  return FromQueue(map, count);
}

}  // namespace tso::cpu
