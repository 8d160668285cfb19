// The OpKernels of dynamic tables, which find, admit and free ids under their variables' locks.
// They check shapes and allocate memory, and leave the work and its threads to the back end.
#include "cc/core/id_map.h"

#include "cc/kernels/kernel.h"
#include "cc/kernels/resizing.h"
#include "cc/kernels/variables.h"

namespace tso::kernels {
namespace {

constexpr int64_t kShortClock = 3;  // That of 0.2.

IdMap MapOf(const Tensor& owners) {
  const int64_t rows = CheckRank("owners", owners, 2).dim_size(0);
  Check(rows >= 1 && rows <= kMaxEntries, "`owners` must have 1 to ", kMaxEntries,
        " rows, but has ", rows);
  return {rows, 0, rows, static_cast<Owner*>(CheckShape("owners", owners, {rows, 2}).data())};
}

IdMap MapOf(const Tensor& owners, const Tensor& index) {
  IdMap map = MapOf(owners);
  map.index = static_cast<uint32_t*>(CheckShape("index", index, {map.slots()}).data());
  return map;
}

void CheckClock(const MapClock& c, int64_t length, int64_t rows) {
  const auto is_in = [](int64_t value, int64_t end) { return value >= 0 && value <= end; };
  const int64_t lists = length - kClockHead, largest = INT64_MAX / 2;
  Check(is_in(c.calls, largest) && is_in(c.first_free, rows) &&
            (c.size == -1 || is_in(c.size, rows)) && is_in(c.evicted, largest) &&
            is_in(c.turned_away, largest) && is_in(c.waited, largest) &&
            is_in(c.queue_size, lists) && is_in(c.queue_next, c.queue_size) &&
            is_in(c.queue_stamp, c.calls + 1) && is_in(c.num_fresh, lists - c.queue_size),
        "`clocks` does not fit a map of ", rows, " rows");
}

MapClock* ClockIn(const Tensor& clock, int64_t rows) {
  const int64_t length = CheckRank("clocks", clock, 1).NumElements();
  Check(length >= kClockHead, "`clocks` must have ", kClockHead, " entries or more, but has ",
        length);
  CheckClock(*static_cast<MapClock*>(clock.data()), length, rows);
  return static_cast<MapClock*>(clock.data());
}

const VariableInput kOwners{"owners", tensorflow::DT_INT64}, kIndex{"index", tensorflow::DT_INT32},
    kClocks{"clocks", tensorflow::DT_INT64};

class MapsKernel : public Kernel {
 public:
  explicit MapsKernel(Construction* c)
      : Kernel(c),
        num_maps_(Attr<int>(c, "N")),
        shared_rows_(Attr<std::vector<int64_t>>(c, "shared_rows")),
        first_shared_(Attr<std::vector<int64_t>>(c, "first_shared")) {}

 protected:
  // The variable of each map for the first name, then those for the second, and so on.
  std::vector<VariableInput> OfEachMap(std::initializer_list<VariableInput> kinds) const {
    CheckCount("shared_rows", shared_rows_.size(), num_maps_);
    CheckCount("first_shared", first_shared_.size(), first_shared_.empty() ? 0 : num_maps_);
    std::vector<VariableInput> inputs;
    for (const VariableInput& kind : kinds) {
      for (int m = 0; m < num_maps_; ++m) inputs.push_back({kind.name, kind.dtype, m});
    }
    return inputs;
  }

  IdMap WithSharedRows(int m, IdMap map) const {
    map.shared_rows = CheckEntry("shared_rows", shared_rows_, m, 0, kMaxEntries);
    if (!first_shared_.empty()) {
      map.first_shared = CheckEntry("first_shared", first_shared_, m, 0, kMaxEntries);
    }
    return map;
  }

  int num_maps_;

 private:
  std::vector<int64_t> shared_rows_, first_shared_;
};

class IdsKernel : public MapsKernel {
 public:
  explicit IdsKernel(Construction* c)
      : MapsKernel(c),
        num_features_(Attr<int>(c, "num_features")),
        map_of_(Attr<std::vector<int64_t>>(c, "map_of")),
        padding_ids_(Attr<std::vector<int64_t>>(c, "padding_ids")),
        padded_(Attr<std::vector<bool>>(c, "padded")) {}

 protected:
  std::vector<MappedIds> Features(const Call& call) const {
    const tensorflow::OpInputList ids = call.InputList("ids");
    CheckCount("ids", ids.size(), num_features_);
    CheckCount("map_of", map_of_.size(), ids.size());
    CheckCount("padding_ids", padding_ids_.size(), ids.size());
    CheckCount("padded", padded_.size(), ids.size());
    std::vector<MappedIds> features;
    for (int f = 0; f < ids.size(); ++f) {
      features.push_back({{IndicesOf(ids[f]), padded_[f], padding_ids_[f]},
                          int(CheckEntry("map_of", map_of_, f, 0, num_maps_ - 1))});
    }
    return features;
  }

  static std::vector<MappedIds> WithOutputs(Call& call, std::vector<MappedIds> features) {
    const tensorflow::OpInputList ids = call.InputList("ids");
    for (int f = 0; f < ids.size(); ++f) {
      features[f].rows = static_cast<int64_t*>(call.Output(f, ids[f].shape()).data());
    }
    return features;
  }

  int num_features_;

 private:
  std::vector<int64_t> map_of_, padding_ids_;
  std::vector<bool> padded_;
};

class FindIds : public IdsKernel {
  using IdsKernel::IdsKernel;

  void Run(Call& call) const override {
    const ReadableInput state(call, OfEachMap({kOwners, kIndex}));
    FindIdsArgs args{{}, WithOutputs(call, Features(call))};
    for (int m = 0; m < num_maps_; ++m) {
      args.maps.push_back(WithSharedRows(m, MapOf(state[m], state[num_maps_ + m])));
    }
    call.backend().Run(args);
  }
};

class WaitingIdsKernel : public IdsKernel {
 public:
  explicit WaitingIdsKernel(Construction* c)
      : IdsKernel(c),
        admit_after_(Attr<std::vector<int64_t>>(c, "admit_after")),
        replaces_(Attr<std::vector<bool>>(c, "replaces")) {}

 protected:
  std::vector<VariableInput> State(const Call& call) const {
    CheckCount("admit_after", admit_after_.size(), num_maps_);
    CheckCount("replaces", replaces_.size(), replaces_.empty() ? 0 : num_maps_);
    std::vector<VariableInput> inputs = OfEachMap({kOwners, kIndex, kClocks});
    int counted = 0;
    for (int m = 0; m < num_maps_; ++m) {
      if (CheckEntry("admit_after", admit_after_, m, 1, kMaxAdmitAfter) == 1) continue;
      const bool is_wide = admit_after_[m] > UINT8_MAX;
      inputs.push_back(
          {"counters", is_wide ? tensorflow::DT_UINT16 : tensorflow::DT_UINT8, counted++});
    }
    CheckCount("counters", call.InputList("counters").size(), counted);
    return inputs;
  }

  int PlaceOfCounters(int m) const {
    const auto counts = [](int64_t admit_after) { return admit_after > 1; };
    return 3 * num_maps_ + std::count_if(admit_after_.begin(), admit_after_.begin() + m, counts);
  }

  template <class Variables>
  IdMap WholeMap(const Variables& state, int m, MapClock* in_place_of_its_clock = nullptr) const {
    IdMap map = WithSharedRows(m, MapOf(state[m], state[num_maps_ + m]));
    map.clock =
        in_place_of_its_clock ? in_place_of_its_clock : ClockIn(state[2 * num_maps_ + m], map.rows);
    map.admit_after = admit_after_[m];
    map.replaces = !replaces_.empty() && replaces_[m];
    if (map.admit_after == 1) return map;
    const Tensor& counters = CheckRank("counters", state[PlaceOfCounters(m)], 1);
    map.counters = counters.data();
    map.num_counters = counters.NumElements();
    const int64_t older = map.clock->older_counters;
    Check(older >= 0 && older < map.num_counters &&
              std::max(older, map.num_counters - older) <= kMaxTableRows,
          "`counters` has ", map.num_counters, " entries, of which ", older,
          " cannot be the older");
    return map;
  }

  std::vector<MappedIds> CountedFeatures(const Call& call) const {
    std::vector<MappedIds> features = Features(call);
    const tensorflow::OpInputList ids = call.InputList("ids"), repeats = call.InputList("repeats");
    CheckCount("repeats", repeats.size(), repeats.size() ? ids.size() : 0);
    for (int f = 0; f < repeats.size(); ++f) {
      features[f].repeats =
          static_cast<const int64_t*>(CheckShape("repeats", repeats[f], ids[f].shape()).data());
    }
    return features;
  }

 private:
  std::vector<int64_t> admit_after_;
  std::vector<bool> replaces_;
};

class PlanIds : public WaitingIdsKernel {
 public:
  explicit PlanIds(Construction* c)
      : WaitingIdsKernel(c),
        names_(Attr<std::vector<std::string>>(c, "names")),
        max_rows_(Attr<std::vector<int64_t>>(c, "max_rows")),
        is_exact_(Attr<bool>(c, "is_exact")) {}

 private:
  void Run(Call& call) const override {
    CheckCount("names", names_.size(), num_maps_);
    CheckCount("max_rows", max_rows_.size(), num_maps_);
    const ReadableInput state(call, State(call));
    const auto output = [&](int i) {
      return static_cast<int64_t*>(call.Output(i, {num_maps_}).data());
    };
    CountNewIdsArgs args{{{}, CountedFeatures(call)}, is_exact_, output(1), output(2)};
    for (int m = 0; m < num_maps_; ++m) {
      args.maps.push_back(WholeMap(state, m));
      args.maps[m].limit = CheckEntry("max_rows", max_rows_, m, 1, kMaxEntries);
    }
    call.backend().Run(args);
    int64_t* capacities = output(0);
    for (int m = 0; m < num_maps_; ++m) {
      capacities[m] = CapacityFor(args.maps[m], args.sizes[m] + args.new_ids[m], names_[m]);
    }
  }

  // It grows by half, so that building the index anew costs a constant for each id.
  static int64_t CapacityFor(const IdMap& map, int64_t ids, const std::string& name) {
    if (ids <= map.rows || (map.rows >= map.limit && !map.replaces)) return map.rows;
    Check(map.clock->trainer != Trainer::kCannotFollow, "The dynamic table '", name, "' has ",
          map.rows, " rows for ", ids,
          " ids. Keras's optimizers cannot follow a table that grows or replaces rows, and nor can "
          "parameter servers. Train it with one of `tso.optimizers`, and on several machines under "
          "`ShardedStrategy`. Or give it more `rows`, or "
          "`max_rows=rows, when_full=\"keep\"`.");
    return std::max(map.rows, std::min(map.limit, std::max(ids, map.rows + map.rows / 2)));
  }

  std::vector<std::string> names_;
  std::vector<int64_t> max_rows_;
  bool is_exact_;
};

class AdmitIds : public WaitingIdsKernel {
 public:
  explicit AdmitIds(Construction* c)
      : WaitingIdsKernel(c),
        num_fresh_(Attr<int>(c, "num_fresh")),
        is_training_(Attr<bool>(c, "is_training")) {}

 private:
  void Run(Call& call) const override {
    const bool has_plan = call.InputList("plan").size() > 0;
    CheckCount("plan", call.InputList("plan").size(), has_plan ? 2 : 0);
    CheckCount("fresh", num_fresh_, has_plan ? num_maps_ : 0);
    WritableVariables state(call, State(call));
    AdmitIdsArgs args{{{}, WithOutputs(call, CountedFeatures(call))},
                      is_training_,
                      static_cast<bool*>(call.Output(num_features_, {num_maps_}).data())};
    has_plan ? AdmitAsPlanned(call, state, args) : AdmitWithShortClocks(call, state, args);
    for (int m = 0; m < num_maps_; ++m) {
      int64_t& has_refused = static_cast<MapClock*>(state[2 * num_maps_ + m].data())->has_refused;
      args.newly_refuse[m] &= !has_plan && !has_refused;
      has_refused |= args.newly_refuse[m];
    }
  }

  void AdmitAsPlanned(Call& call, WritableVariables& state, AdmitIdsArgs& args) const {
    const tensorflow::OpInputList plan = call.InputList("plan");
    const Indices capacities = IndicesOf(CheckShape("plan", plan[0], {num_maps_})),
                  limits = IndicesOf(CheckShape("plan", plan[1], {num_maps_}));
    for (int m = 0; m < num_maps_; ++m) {
      args.maps.push_back(WholeMap(state, m));
      CheckLimit("a capacity", capacities[m]);
      args.maps[m].limit = std::max<int64_t>(limits[m], 0);
    }
    for (int m = 0; m < num_maps_; ++m) Grow(call, state, m, args.maps[m], capacities[m]);
    args.memory.clock = [&](int m, int64_t at_least) {
      Tensor& clock = state.Mutable(2 * num_maps_ + m);
      if (clock.NumElements() < at_least) Resize(call, clock, at_least + at_least / 4);
      return static_cast<MapClock*>(clock.data());
    };
    args.memory.counters = [&](int m, int64_t size) {
      Resize(call, state.Mutable(PlaceOfCounters(m)), size);
      return state[PlaceOfCounters(m)].data();
    };
    args.memory.fresh_rows = [&](int m, int64_t count) {
      return static_cast<FreshRow*>(call.Output(num_features_ + 1 + m, {count, 2}).data());
    };
    call.backend().Run(args);
  }

  void Grow(Call& call, WritableVariables& state, int m, IdMap& map, int64_t capacity) const {
    if (capacity <= map.rows) return;
    Tensor index(tensorflow::DT_INT32, {0});
    Resize(call, index, kIndexSlotsPerRow * capacity);
    Resize(call, state.Mutable(m), capacity);
    state.Mutable(num_maps_ + m) = index;
    map.rows = capacity;
    map.owners = static_cast<Owner*>(state[m].data());
    map.index = static_cast<uint32_t*>(index.data());
    call.backend().Run(BuildIndexArgs{map});
  }

  void AdmitWithShortClocks(Call& call, const WritableVariables& state, AdmitIdsArgs& args) const {
    std::vector<MapClock> clocks(num_maps_);
    const auto saved = [&](int m) {
      return CheckShape("clocks", state[2 * num_maps_ + m], {kShortClock}).data();
    };
    for (int m = 0; m < num_maps_; ++m) {
      std::memcpy(&clocks[m], saved(m), kShortClock * sizeof(int64_t));
      args.maps.push_back(WholeMap(state, m, &clocks[m]));
      CheckClock(clocks[m], kClockHead, args.maps[m].rows);
    }
    call.backend().Run(args);
    for (int m = 0; m < num_maps_; ++m)
      std::memcpy(saved(m), &clocks[m], kShortClock * sizeof(int64_t));
  }

  int num_fresh_;
  bool is_training_;
};

class TakeFreshRows : public MapsKernel {
  using MapsKernel::MapsKernel;

  void Run(Call& call) const override {
    const WritableVariables state(call, OfEachMap({kOwners, kClocks}));
    std::vector<MapClock*> clocks;
    for (int m = 0; m < num_maps_; ++m) {
      const IdMap map = WithSharedRows(m, MapOf(state[m]));
      MapClock& clock = *clocks.emplace_back(ClockIn(state[num_maps_ + m], map.rows));
      auto* fresh = static_cast<FreshRow*>(call.Output(m, {clock.num_fresh, 2}).data());
      for (int64_t i = 0; i < clock.num_fresh; ++i) {
        const int64_t row = clock.fresh()[i];
        Check(row >= 0 && row < map.rows, "`clocks` does not fit a map of ", map.rows, " rows");
        fresh[i] = {map.InTable(row), map.owners[row].id ^ clock.seed};
      }
    }
    for (MapClock* clock : clocks)
      std::fill_n(clock->fresh(), std::exchange(clock->num_fresh, 0), 0);
  }
};

class FreeRows : public Kernel {
  using Kernel::Kernel;

  void Run(Call& call) const override {
    const WritableVariables state(call, {kOwners, kIndex, kClocks});
    IdMap map = MapOf(state[0], state[1]);
    map.clock = ClockIn(state[2], map.rows);
    call.backend().Run(FreeRowsArgs{map, IndicesOf(call.Input("rows", 1))});
  }
};

class IndexOfIds : public Kernel {
  using Kernel::Kernel;

  void Run(Call& call) const override {
    IdMap map = MapOf(call.Input("owners"));
    map.index = static_cast<uint32_t*>(call.Output(0, {map.slots()}).data());
    std::fill_n(map.index, map.slots(), 0);
    call.backend().Run(BuildIndexArgs{map});
  }
};

const Registration kIdMapKernels[] = {
    {CpuOnly{}, "Tso>FindIds", Make<FindIds>},
    {CpuOnly{}, "Tso>PlanIds", Make<PlanIds>},
    {CpuOnly{}, "Tso>AdmitIds", Make<AdmitIds>},
    {CpuOnly{}, "Tso>TakeFreshRows", Make<TakeFreshRows>},
    {CpuOnly{}, "Tso>FreeRows", Make<FreeRows>},
    {CpuOnly{}, "Tso>IndexOfIds", Make<IndexOfIds>},
};

}  // namespace
}  // namespace tso::kernels
