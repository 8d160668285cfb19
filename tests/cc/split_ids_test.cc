// Splitting ids by their owners, against sets.
#include "cc/core/split_ids.h"

#include <map>

#include "tests/cc/arrays.h"

namespace tso::testing {
namespace {

constexpr int64_t kRows = 50, kPadding = 7;

// Three features, of which the first and the last share a plain table. The other table goes by id.
struct Splitting {
  std::vector<Array> ids, places, distinct, repeats;
  Integers counts;
  int workers;

  Splitting(const std::vector<Integers>& given, int workers)
      : counts(2 * workers), workers(workers) {
    for (const Integers& each : given) {
      ids.push_back(Array::Of(each));
      places.emplace_back(DType::kInt64, each.size(), 1);
    }
    distinct = repeats = {places[0], places[0]};
  }

  SplitIdsArgs Args() {
    const CollectionTable table{SlotHash(HashKind::kNone, 0, kRows), false, 4, {{nullptr, 0}}};
    CollectionTable by_id = table;
    by_id.skips_unknown = true;
    Collection collection{{}, {table, by_id}};
    for (int f = 0; f < 3; ++f) {
      collection.features.push_back(
          {"f", f % 2, {ids[f].indices(), true, kPadding}, {}, ids[f].size(), 1, true});
      collection.features.back().rows = places[f].data<int64_t>();
    }
    return {collection, {false, true}, workers, counts.data(), [this](int t, int64_t count) {
              distinct[t] = Array(DType::kInt64, count, 1);
              repeats[t] = Array(DType::kInt64, count, 1);
              return DistinctIds{distinct[t].data<int64_t>(), repeats[t].data<int64_t>()};
            }};
  }

  int64_t OwnerAt(int table, int64_t place) const {
    int64_t owner = 0;
    while ((place -= counts[owner * 2 + table]) >= 0) ++owner;
    return owner;
  }
};

void CheckSplit(int64_t size, int workers) {
  SetContext(Message(size, " ids, ", workers, " workers"));
  std::vector<Integers> given(3);
  for (Integers& ids : given) ids = RandomIntegers(size, kRows);
  for (int64_t& id : given[1]) id = id == kPadding ? id : (id - 20) * (int64_t{1} << 40);
  Splitting s(given, workers);
  Run(s.Args(), {&s.places[0], &s.places[1], &s.places[2], &s.distinct[0], &s.distinct[1]});

  const Ownership ownership{uint32_t(workers)};
  std::map<int64_t, int64_t> uses[2];
  for (int f = 0; f < 3; ++f) {
    for (int64_t id : given[f]) uses[f % 2][id] += id != kPadding;
  }
  for (int f = 0; f < 3; ++f) {
    const int t = f % 2;
    EXPECT(s.distinct[t].size() == int64_t(uses[t].size() - uses[t].count(kPadding)));
    for (int64_t i = 0; i < size; ++i) {
      const int64_t id = given[f][i], place = s.places[f][i];
      EXPECT((place == -1) == (id == kPadding));
      if (place == -1) continue;
      EXPECT(s.distinct[t][place] == (t ? id : id / workers));
      EXPECT(s.repeats[t][place] == uses[t][id]);
      EXPECT(s.OwnerAt(t, place) == (t ? ownership.OfId(id) : ownership.OfRow(id)));
    }
  }
}

TEST(SplitIdsListsEachIdOnceUnderItsOwner) {
  for (int workers : {1, 3, 64}) {
    for (int64_t size : {0, 1, 700}) CheckSplit(size, workers);
  }
}

TEST(SplitIdsRefusesARowThatTheTableLacks) {
  Splitting s({{1}, {2}, {kRows}}, 2);
  ExpectError(s.Args(), "50", {&s.places[0]});
}

}  // namespace
}  // namespace tso::testing
