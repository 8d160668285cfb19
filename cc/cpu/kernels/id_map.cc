// Finds, admits and frees the ids of dynamic tables. Threads share the ids for finding, and the
// maps for admitting, so one thread changes a map.
#include "cc/core/id_map.h"

#include "cc/cpu/device.h"
#include "cc/cpu/kernels/id_counts.h"
#include "cc/cpu/kernels/id_index.h"
#include "cc/cpu/kernels/key_groups.h"
#include "cc/cpu/kernels/oldest_rows.h"
#include "cc/engine/steps.h"

namespace tso::cpu {
namespace {

constexpr int64_t kAhead = 16;

// Threads may stamp one row together. Most find it done, and so leave its cache line shared.
void Stamp(Owner& owner, int64_t now) {
  if (__atomic_load_n(&owner.last_read, __ATOMIC_RELAXED) == now) return;
  __atomic_store_n(&owner.last_read, now, __ATOMIC_RELAXED);
}

// Replaces each id with its row. A search is two misses in a row, so a block of ids takes each of
// them together.
void FindEach(const IdMap map, const BagIds given, bool stamps, int64_t* ids, int64_t count) {
  constexpr int64_t kBlock = 64;
  const IdIndex index(map);
  const int64_t now = stamps ? map.clock->calls + 1 : 0;
  for (; count > 0; ids += kBlock, count -= kBlock) {
    const int64_t size = std::min(kBlock, count);
    uint32_t homes[kBlock];
    for (int64_t k = 0; k < size; ++k) index.PrefetchSlot(homes[k] = index.HomeOf(ids[k]));
    for (int64_t k = 0; k < size; ++k) index.PrefetchOwners(homes[k]);
    for (int64_t k = 0; k < size; ++k) {
      const bool is_padding = given.has_padding && ids[k] == given.padding_id;
      const int64_t row = is_padding ? kNoRow : index.Find(ids[k], homes[k]);
      if (stamps && row != kNoRow) Stamp(map.owners[row], now);
      ids[k] = map.InTable(row);
    }
  }
}

// A batch repeats most of its ids, and finding the repeats costs a fifth of a search.
void FindRange(const IdMap& map, const MappedIds feature, int64_t begin, int64_t end, bool stamps) {
  constexpr int64_t kMaxIds = KeyGroups::kMaxRows;
  uint16_t group_of_id[kMaxIds], first_of_group[kMaxIds];
  int64_t of_group[kMaxIds];
  for (; begin < end; begin += kMaxIds) {
    const int64_t count = std::min(kMaxIds, end - begin);
    KeyGroups groups{group_of_id, first_of_group};
    GroupKeys(feature.ids.values, begin, count, groups);
    for (int64_t g = 0; g < groups.count; ++g) {
      of_group[g] = feature.ids.values[begin + first_of_group[g]];
    }
    FindEach(map, feature.ids, stamps, of_group, groups.count);
    for (int64_t k = 0; k < count; ++k) feature.rows[begin + k] = of_group[group_of_id[k]];
  }
}

// Calls `visit(i, id)` for each id that is no padding, and has no row so far.
template <class Visitor>
void ForEachMissing(const MappedIds& feature, int64_t begin, int64_t end, Visitor visit) {
  for (int64_t i = begin; i < end; ++i) {
    if (feature.rows[i] == kNoRow && !feature.ids.IsPadding(i)) visit(i, feature.ids.values[i]);
  }
}

void ShareRange(const IdMap& map, const MappedIds& feature, int64_t begin, int64_t end) {
  if (map.shared_rows == 0) return;
  const SlotHash shared_row_of = map.SharedRowOfId();
  ForEachMissing(feature, begin, end, [&](int64_t i, int64_t id) {
    feature.rows[i] = map.first_shared + shared_row_of(id, 0);
  });
}

template <class Work>
void ForEachRangeOfIds(Device& device, const FindIdsArgs& args, Work work) {
  engine::Stretches ids("the number of `ids`");
  for (const MappedIds& feature : args.features) ids.Append(feature.ids.values.size);
  device.ForEachRangeInRuns(ids.OnHost(), /*cost=*/30, [&](int64_t f, int64_t begin, int64_t end) {
    work(args.maps[args.features[f].map], args.features[f], begin, end);
  });
}

void Find(Device& device, const FindIdsArgs& args) {
  ForEachRangeOfIds(device, args,
                    [](const IdMap& map, const MappedIds& f, int64_t begin, int64_t end) {
                      FindRange(map, f, begin, end, /*stamps=*/false);
                      ShareRange(map, f, begin, end);
                    });
}

int64_t SizeOf(const IdMap& map) {
  if (map.clock->size >= 0) return map.clock->size;
  return std::count_if(map.owners, map.owners + map.rows,
                       [](const Owner& owner) { return owner.last_read != 0; });
}

// One map's part in a training call.
class Admission {
 public:
  explicit Admission(const IdMap& map) : map_(map) {}

  void Add(const MappedIds& feature) {
    features_.push_back(feature);
    num_ids_ += feature.ids.values.size;
  }
  void Allocate(ScratchAllocator& scratch) { waiting_ = scratch.Allocate<Waiting>(num_ids_); }
  int64_t num_ids() const { return num_ids_; }
  int64_t num_earned() const { return num_earned_; }

  // Lists the ids that were not found, in order, with their counts.
  void Tally() {
    Waiting* end = waiting_;
    for (const MappedIds& f : features_) {
      ForEachMissing(f, 0, f.ids.values.size, [&](int64_t i, int64_t id) {
        *end++ = {id, f.repeats ? std::clamp<int64_t>(f.repeats[i], 1, kMaxAdmitAfter) : 1};
      });
    }
    std::sort(waiting_, end, [](const Waiting& a, const Waiting& b) { return a.id < b.id; });
    for (const Waiting* next = waiting_; next < end; ++next) {
      const bool repeats = num_waiting_ > 0 && waiting_[num_waiting_ - 1].id == next->id;
      repeats ? void(waiting_[num_waiting_ - 1].count += next->count)
              : void(waiting_[num_waiting_++] = *next);
    }
    end = waiting_ + num_waiting_;
    if (map_.admit_after > 1) newcomers_ = AddEarlierCounts(map_, waiting_, end);
    num_earned_ = std::count_if(waiting_, end, [&](Waiting each) { return HasEarned(each); });
  }

  // Does all that can fail, and changes no id's row.
  void Reserve(int number, const MapMemory& memory) {
    if (!memory.clock) {
      num_free_ = map_.rows;
      return;
    }
    const int64_t size = map_.clock->size = SizeOf(map_);
    num_free_ = std::clamp<int64_t>(Min(map_.rows, map_.limit) - size, 0, num_earned_);
    const auto reserve = [&](int64_t at_least) { return memory.clock(number, at_least); };
    if (map_.replaces && size + num_free_ >= map_.limit && num_free_ < num_earned_) {
      oldest_ = FindOldest(map_, num_earned_ - num_free_, reserve);
    }
    const int64_t admitted = num_free_ + oldest_.rows.size();
    if (map_.clock->trainer == Trainer::kFollows) {
      if (map_.clock->num_fresh > 2 * map_.rows) DropRepeatsAmongFresh();
      map_.clock = reserve(kClockHead + map_.clock->queue_size + map_.clock->num_fresh + admitted);
    }
    if (map_.admit_after > 1 && !HasRoomToCount(map_, newcomers_)) {
      StartGeneration(map_, num_waiting_, [&](int64_t n) { return memory.counters(number, n); });
      newcomers_ = num_waiting_;
    }
    fresh_ = memory.fresh_rows(number, admitted);
    std::fill_n(fresh_, admitted, FreshRow{kNoRow, 0});
  }

  // Returns whether an id was turned away.
  bool Commit() {
    if (map_.admit_after > 1) StoreCounts(map_, waiting_, waiting_ + num_waiting_);
    std::ignore =
        std::remove_if(waiting_, waiting_ + num_waiting_, [&](Waiting w) { return !HasEarned(w); });
    FreeOldest();
    const int64_t admitted = GiveRows();
    MapClock& clock = *map_.clock;
    clock.waited += newcomers_;
    clock.turned_away += num_earned_ - admitted;

    const IdIndex index(map_);
    for (const MappedIds& f : features_) {
      ForEachMissing(f, 0, admitted ? f.ids.values.size : 0, [&](int64_t i, int64_t id) {
        f.rows[i] = map_.InTable(index.Find(id, index.HomeOf(id)));
      });
      ShareRange(map_, f, 0, f.ids.values.size);
    }
    return admitted < num_earned_;
  }

 private:
  bool HasEarned(Waiting waiting) const { return waiting.count >= map_.admit_after; }

  // The list grows only while training calls come with no step of the optimizer.
  void DropRepeatsAmongFresh() {
    int64_t *begin = map_.clock->fresh(), *end = begin + map_.clock->num_fresh;
    std::sort(begin, end);
    map_.clock->num_fresh = std::unique(begin, end) - begin;
  }

  void FreeOldest() {
    const IdIndex index(map_);
    const int64_t count = oldest_.rows.size();
    const auto home = [&](int64_t k) {
      return index.HomeOf(map_.owners[oldest_.rows[Min(k, count - 1)]].id);
    };
    for (int64_t k = 0; k < count; ++k) {
      index.PrefetchSlot(home(k + 2 * kAhead));
      index.PrefetchOwners(home(k + kAhead));
      index.Remove(oldest_.rows[k]);
    }
    if (count) map_.clock->queue_next = oldest_.queue_next;
    map_.clock->evicted += count;
  }

  // Returns how many.
  int64_t GiveRows() {
    MapClock& clock = *map_.clock;
    const IdIndex index(map_);
    int64_t given = 0;
    const auto give = [&](int64_t row, bool was_free) {
      index.PrefetchSlot(index.HomeOf(waiting_[Min(given + kAhead, num_earned_ - 1)].id));
      const int64_t id = waiting_[given].id;
      map_.owners[row] = {id, clock.calls + 1};
      index.Add(row);
      // A negative seed says that the first rows hold their values, and state, while they are free.
      const bool is_ready = was_free && clock.seed < 0 && row < map_.first_shared;
      if (fresh_ && !is_ready) fresh_[given] = {map_.InTable(row), id ^ clock.seed};
      if (clock.trainer == Trainer::kFollows && !is_ready) clock.fresh()[clock.num_fresh++] = row;
      ++given;
    };
    for (int64_t& row = clock.first_free; given < Min(num_free_, num_earned_) && row < map_.rows;) {
      map_.owners[row].last_read == 0 ? give(row++, /*was_free=*/true) : void(++row);
    }
    clock.size += given;
    for (const int64_t row : oldest_.rows) give(row, /*was_free=*/false);
    return given;
  }

  IdMap map_;
  std::vector<MappedIds> features_;
  Waiting* waiting_ = nullptr;
  FreshRow* fresh_ = nullptr;
  OldestRows oldest_{};
  int64_t num_ids_ = 0, num_waiting_ = 0, num_earned_ = 0, newcomers_ = 0, num_free_ = 0;
};

template <class Work>
void ForEachMap(Device& device, const std::vector<Admission>& maps, Work work) {
  double ids = 0;
  for (const Admission& map : maps) ids += map.num_ids();
  device.ForEachRange(maps.size(), 8 * ids / maps.size(), [&](int, int64_t begin, int64_t end) {
    for (int64_t m = begin; m < end; ++m) work(m);
  });
}

std::vector<Admission> FindAndTally(Device& device, const FindIdsArgs& args, bool stamps) {
  std::vector<Admission> maps(args.maps.begin(), args.maps.end());
  for (const MappedIds& feature : args.features) maps[feature.map].Add(feature);
  for (Admission& map : maps) map.Allocate(device.scratch());
  ForEachRangeOfIds(device, args,
                    [=](const IdMap& map, const MappedIds& f, int64_t begin, int64_t end) {
                      FindRange(map, f, begin, end, stamps);
                    });
  ForEachMap(device, maps, [&](int64_t m) { maps[m].Tally(); });
  return maps;
}

void CountNewIds(Device& device, const CountNewIdsArgs& args) {
  std::vector<int64_t> most(args.maps.size());
  for (const MappedIds& f : args.features) most[f.map] += f.ids.values.size;
  for (size_t m = 0; m < most.size(); ++m) args.sizes[m] = SizeOf(args.maps[m]);
  FindIdsArgs in_doubt{args.maps};
  for (MappedIds f : args.features) {
    const IdMap& map = args.maps[f.map];
    const bool may_be_refused = map.replaces && map.clock->trainer == Trainer::kCannotFollow;
    const bool may_not_fit = args.sizes[f.map] + most[f.map] > map.rows;
    if (!args.is_exact && !(may_not_fit && (map.rows < map.limit || may_be_refused))) continue;
    f.rows = device.scratch().Allocate<int64_t>(f.ids.values.size);
    in_doubt.features.push_back(f);
  }
  const std::vector<Admission> maps = FindAndTally(device, in_doubt, /*stamps=*/false);
  for (size_t m = 0; m < maps.size(); ++m) args.new_ids[m] = maps[m].num_earned();
}

void Admit(Device& device, const AdmitIdsArgs& args) {
  for (const IdMap& map : args.maps) map.clock->calls += args.is_training;
  std::vector<Admission> maps = FindAndTally(device, args, /*stamps=*/true);
  for (size_t m = 0; m < maps.size(); ++m) maps[m].Reserve(m, args.memory);
  ForEachMap(device, maps, [&](int64_t m) { args.newly_refuse[m] = maps[m].Commit(); });
}

void BuildIndex(Device&, const BuildIndexArgs& args) {
  const IdMap& map = args.map;
  const IdIndex index(map);
  for (int64_t row = 0; row < map.rows; ++row) {
    index.PrefetchSlot(index.HomeOf(map.owners[Min(row + 2 * kAhead, map.rows - 1)].id));
    if (map.owners[row].last_read != 0) index.Add(row);
  }
}

void FreeRows(Device& device, const FreeRowsArgs& args) {
  const IdMap& map = args.map;
  engine::RequireInRange(device, "rows", args.rows, 0, map.rows);
  const IdIndex index(map);
  MapClock& clock = *map.clock;
  clock.size = SizeOf(map);
  for (int64_t k = 0; k < args.rows.size; ++k) {
    const int64_t row = args.rows[k], later = args.rows[Min(k + kAhead, args.rows.size - 1)];
    index.PrefetchSlot(index.HomeOf(map.owners[later].id));
    if (map.owners[row].last_read == 0) continue;
    index.Remove(row);
    map.owners[row] = {};
    clock.first_free = Min(clock.first_free, row);
    --clock.size;
    ++clock.evicted;
  }
}

const Implement<FindIdsArgs> kFindIds(Find);
const Implement<CountNewIdsArgs> kCountNewIds(CountNewIds);
const Implement<AdmitIdsArgs> kAdmitIds(Admit);
const Implement<BuildIndexArgs> kBuildIndex(BuildIndex);
const Implement<FreeRowsArgs> kFreeRows(FreeRows);

}  // namespace
}  // namespace tso::cpu
