// The OpKernels of dynamic tables, which find, admit and evict ids under their variables' locks.
// They check shapes and allocate outputs, and leave the work and its threads to the device's back
// end.
#include "cc/core/id_map.h"

#include "cc/kernels/kernel.h"
#include "cc/kernels/variables.h"

namespace tso::kernels {
namespace {

IdMap MapOf(const Tensor& owners, const Tensor& index) {
  const int64_t rows = CheckRank("owners", owners, 2).dim_size(0);
  Check(rows >= 1 && rows <= kMaxEntries, "`owners` must have 1 to ", kMaxEntries,
        " rows, but has ", rows);
  return {rows, 0, static_cast<Owner*>(CheckShape("owners", owners, {rows, 2}).data()),
          static_cast<uint32_t*>(CheckShape("index", index, {kIndexSlotsPerRow * rows}).data())};
}

IdMap MapOf(const Tensor& owners, const Tensor& index, const Tensor& clock) {
  IdMap map = MapOf(owners, index);
  map.clock = static_cast<MapClock*>(CheckShape("clocks", clock, {3}).data());
  const auto [calls, first_free, _] = *map.clock;
  Check(calls >= 0 && calls < INT64_MAX / 2 && first_free >= 0 && first_free <= map.rows,
        "`clocks` must start with a count of calls and a row, but starts with ", calls, " and ",
        first_free);
  return map;
}

class MapKernel : public Kernel {
 public:
  explicit MapKernel(Construction* c)
      : Kernel(c),
        num_maps_(Attr<int>(c, "N")),
        num_features_(Attr<int>(c, "num_features")),
        map_of_(Attr<std::vector<int64_t>>(c, "map_of")),
        padding_ids_(Attr<std::vector<int64_t>>(c, "padding_ids")),
        shared_rows_(Attr<std::vector<int64_t>>(c, "shared_rows")),
        padded_(Attr<std::vector<bool>>(c, "padded")) {}

 protected:
  // The variable of each map for the first name, then those for the second, and so on.
  std::vector<VariableInput> OfEachMap(std::initializer_list<VariableInput> kinds) const {
    std::vector<VariableInput> inputs;
    for (const VariableInput& kind : kinds) {
      for (int m = 0; m < num_maps_; ++m) inputs.push_back({kind.name, kind.dtype, m});
    }
    return inputs;
  }

  FindIdsArgs WithFeatures(Call& call, std::vector<IdMap> maps) const {
    const tensorflow::OpInputList ids = call.InputList("ids");
    CheckCount("rows", num_features_, ids.size());
    CheckCount("map_of", map_of_.size(), ids.size());
    CheckCount("padding_ids", padding_ids_.size(), ids.size());
    CheckCount("padded", padded_.size(), ids.size());
    CheckCount("shared_rows", shared_rows_.size(), num_maps_);
    FindIdsArgs args{std::move(maps)};
    for (int m = 0; m < num_maps_; ++m) {
      args.maps[m].shared_rows = CheckEntry("shared_rows", shared_rows_, m, 0, kMaxEntries);
    }
    for (int f = 0; f < ids.size(); ++f) {
      args.features.push_back({{IndicesOf(ids[f]), padded_[f], padding_ids_[f]},
                               int(CheckEntry("map_of", map_of_, f, 0, num_maps_ - 1)),
                               static_cast<int64_t*>(call.Output(f, ids[f].shape()).data())});
    }
    return args;
  }

  int num_maps_, num_features_;

 private:
  std::vector<int64_t> map_of_, padding_ids_, shared_rows_;
  std::vector<bool> padded_;
};

const VariableInput kOwners{"owners", tensorflow::DT_INT64}, kIndex{"index", tensorflow::DT_INT32},
    kClocks{"clocks", tensorflow::DT_INT64};

class FindIds : public MapKernel {
  using MapKernel::MapKernel;

  void Run(Call& call) const override {
    const ReadableInput state(call, OfEachMap({kOwners, kIndex}));
    std::vector<IdMap> maps;
    for (int m = 0; m < num_maps_; ++m) {
      maps.push_back(MapOf(*state.tensors()[m], *state.tensors()[num_maps_ + m]));
    }
    call.backend().Run(WithFeatures(call, std::move(maps)));
  }
};

class AdmitIds : public MapKernel {
 public:
  explicit AdmitIds(Construction* c)
      : MapKernel(c),
        admit_after_(Attr<std::vector<int64_t>>(c, "admit_after")),
        is_training_(Attr<bool>(c, "is_training")) {}

 private:
  void Run(Call& call) const override {
    CheckCount("admit_after", admit_after_.size(), num_maps_);
    std::vector<VariableInput> inputs = OfEachMap({kOwners, kIndex, kClocks});
    int counted = 0;
    for (int m = 0; m < num_maps_; ++m) {
      if (CheckEntry("admit_after", admit_after_, m, 1, kMaxAdmitAfter) == 1) continue;
      const bool is_wide = admit_after_[m] > UINT8_MAX;
      inputs.push_back(
          {"counters", is_wide ? tensorflow::DT_UINT16 : tensorflow::DT_UINT8, counted++});
    }
    CheckCount("counters", call.InputList("counters").size(), counted);
    const WritableVariables state(call, inputs);
    std::vector<IdMap> maps;
    for (int m = 0, next_counters = 3 * num_maps_; m < num_maps_; ++m) {
      IdMap& map =
          maps.emplace_back(MapOf(state[m], state[num_maps_ + m], state[2 * num_maps_ + m]));
      map.admit_after = admit_after_[m];
      if (map.admit_after == 1) continue;
      const Tensor& counters = CheckRank("counters", state[next_counters++], 1);
      map.counters = counters.data();
      map.num_counters = counters.NumElements();
      Check(map.num_counters >= 1 && map.num_counters <= kMaxTableRows,
            "`counters` must have 1 to ", kMaxTableRows, " entries, but has ", map.num_counters);
    }
    bool* newly_refuse = static_cast<bool*>(call.Output(num_features_, {num_maps_}).data());
    call.backend().Run(
        AdmitIdsArgs{WithFeatures(call, std::move(maps)), is_training_, newly_refuse});
  }

  std::vector<int64_t> admit_after_;
  bool is_training_;
};

class EvictIds : public Kernel {
  using Kernel::Kernel;

  void Run(Call& call) const override {
    const int64_t unseen_for = IndicesOf(call.Input("unseen_for", 0))[0];
    Check(unseen_for >= 0, "`unseen_for` = ", unseen_for, " must be >= 0");
    const WritableVariables state(call, {kOwners, kIndex, kClocks});
    call.backend().Run(EvictIdsArgs{
        MapOf(state[0], state[1], state[2]), unseen_for,
        [&](int64_t count) { return static_cast<int64_t*>(call.Output(0, {count}).data()); }});
  }
};

const Registration kIdMapKernels[] = {
    {CpuOnly{}, "Tso>FindIds", Make<FindIds>},
    {CpuOnly{}, "Tso>AdmitIds", Make<AdmitIds>},
    {CpuOnly{}, "Tso>EvictIds", Make<EvictIds>},
};

}  // namespace
}  // namespace tso::kernels
