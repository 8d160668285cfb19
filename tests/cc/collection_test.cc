// A collection's lookups and gradients, against loops.
#include "cc/core/collection.h"

#include <cmath>

#include "tests/cc/arrays.h"

namespace tso::testing {
namespace {

constexpr int64_t kRows = 9, kExamples = 4, kPadding = 2, kMaxLength = 3;

struct Input {
  Combiner combiner;
  int table;
  Integers ids, splits;
  Array id_array, split_array, weights, max_indices;

  int64_t Places() const { return combiner == Combiner::kSingle ? kMaxLength : 1; }

  // The positions of the ids in a bag.
  Integers Members(int64_t example, int64_t place) const {
    Integers kept;
    for (int64_t i = splits[example]; i < splits[example + 1]; ++i) {
      if (ids[i] != kPadding) kept.push_back(i);
    }
    if (combiner != Combiner::kSingle) return kept;
    place += std::max<int64_t>(kept.size() - kMaxLength, 0);
    return place < int64_t(kept.size()) ? Integers{kept[place]} : Integers{};
  }

  // How much of each member's row goes into a column of the bag.
  Doubles Shares(const Integers& members, const Array& rows, int64_t col) const {
    Doubles shares;
    double sum = 0, squares = 0;
    size_t best = 0;
    for (int64_t i : members) {
      shares.push_back(weights[i]);
      sum += weights[i], squares += weights[i] * weights[i];
      if (rows(ids[i], col) > rows(ids[members[best]], col)) best = shares.size() - 1;
    }
    for (size_t k = 0; k < shares.size(); ++k) {
      if (combiner == Combiner::kMax) shares[k] = k == best;
      if (combiner == Combiner::kMean) shares[k] /= sum;
      if (combiner == Combiner::kSqrtn) shares[k] /= std::sqrt(squares);
    }
    return shares;
  }
};

// Two tables, of which the second has two shards, and a feature for each combiner.
struct Scene {
  std::vector<Array> tables;
  std::vector<Input> inputs;
  int64_t total_width = 0;
  DType vector_type;

  Scene(DType table_type, DType vector_type, int64_t width, int64_t longest)
      : tables{Array::Random(table_type, kRows, width), Array::Random(table_type, kRows, 8)},
        vector_type(vector_type) {
    for (int number = 0; number < 5; ++number) {
      const Integers ids = RandomIntegers(longest + 6, kRows), splits{0, 5, 5, 6, longest + 6};
      const int64_t dim = tables[number % 2].view.cols;
      const Input& input = inputs.emplace_back(
          Input{Combiner(number), number % 2, ids, splits, Array::Of(ids),
                Array::Of(splits, DType::kInt32), Array(AccumOf(table_type), ids.size(), 1),
                Array(DType::kInt64, kExamples, dim)});
      for (size_t i = 0; i < ids.size(); ++i) input.weights.Set(i, (1 + i % 3) / 64.0);
      total_width += input.Places() * dim;
    }
  }

  Collection With(const Array& vectors) const {
    const ConstMatrix sharded = tables[1];
    const SlotHash rows(HashKind::kNone, 0, kRows);
    const Shard second{sharded.Row<char>(4 * FloatBytes(sharded.dtype)), 4};
    Collection collection{{},
                          {{rows, false, tables[0].view.cols, {{tables[0].view.data, 0}}},
                           {rows, false, 8, {{sharded.data, 0}, second}}},
                          sharded.dtype,
                          vector_type};
    char* next = vectors.data<char>();
    for (const Input& in : inputs) {
      collection.features.push_back({"f",
                                     in.table,
                                     {in.id_array.indices(), true, kPadding},
                                     in.split_array.indices(),
                                     kExamples,
                                     0,
                                     false,
                                     in.combiner,
                                     in.combiner == Combiner::kSingle ? kMaxLength : 0,
                                     in.combiner == Combiner::kMax ? nullptr : in.weights.view.data,
                                     next,
                                     total_width,
                                     nullptr,
                                     in.max_indices.data<int64_t>()});
      next += in.Places() * tables[in.table].view.cols * FloatBytes(vector_type);
    }
    return collection;
  }

  // Calls `visit(table, its element, element of the vectors, share)` for each term.
  template <class Visitor>
  void ForEachTerm(Visitor visit) const {
    for (int64_t example = 0, cell = 0; example < kExamples; ++example) {
      for (const Input& in : inputs) {
        const Array& rows = tables[in.table];
        for (int64_t place = 0; place < in.Places(); ++place) {
          const Integers members = in.Members(example, place);
          for (int64_t col = 0; col < rows.view.cols; ++col, ++cell) {
            const Doubles shares = in.Shares(members, rows, col);
            for (size_t k = 0; k < members.size(); ++k) {
              visit(in.table, in.ids[members[k]] * rows.view.cols + col, cell, shares[k]);
            }
          }
        }
      }
    }
  }
};

void CheckCollection(DType table_type, DType vector_type, int64_t width, int64_t longest) {
  SetContext(Message(Name(table_type), " to ", Name(vector_type), ", width ", width));
  const Scene scene(table_type, vector_type, width, longest);
  const Array out(vector_type, kExamples, scene.total_width);
  const Array grad = Array::Random(vector_type, kExamples, scene.total_width);
  Doubles expected(out.size()), sums[] = {Doubles(kRows * width), Doubles(kRows * 8)};
  scene.ForEachTerm([&](int table, int64_t element, int64_t cell, double share) {
    expected[cell] += share * scene.tables[table][element];
    sums[table][element] += share * grad[cell];
  });
  Run(LookupFeaturesArgs{scene.With(out)}, {&out});
  ExpectClose(out, expected);

  // The host cannot reach device memory during an op, so there is room for every row beforehand.
  const Array rows(DType::kInt64, 3, kRows);
  const Array values[] = {
      {table_type, kRows, width}, {table_type, kRows, 8}, {table_type, kRows, 8}};
  int64_t counts[3];
  const auto allocate = [&](int shard, int64_t count, int64_t) {
    counts[shard] = count;
    return SparseRows{rows.data<int64_t>() + shard * kRows, values[shard]};
  };
  Run(FeaturesGradArgs{scene.With(grad), allocate}, {&rows, &values[0], &values[1], &values[2]});
  for (int shard = 0; shard < 3; ++shard) {
    const int64_t dim = values[shard].view.cols;
    Doubles named;
    for (int64_t r = 0; r < counts[shard]; ++r) {
      EXPECT(r == 0 || rows(shard, r) > rows(shard, r - 1));
      const auto row = sums[shard > 0].begin() + (rows(shard, r) + 4 * (shard == 2)) * dim;
      named.insert(named.end(), row, row + dim);
      std::fill_n(row, dim, 0);
    }
    Array written = values[shard];
    written.view.rows = counts[shard];
    ExpectClose(written, named);
  }
  for (const Doubles& left_out : sums) EXPECT(left_out == Doubles(left_out.size()));
}

TEST(ACollectionMatchesLoopsBothWays) {
  for (DType dtype : kFloatTypes) {
    for (int64_t width : kWidths) CheckCollection(dtype, dtype, width, 7);
  }
  for (int64_t width : {3, 16}) {
    CheckCollection(DType::kFloat32, DType::kFloat16, width, 7);
    CheckCollection(DType::kBFloat16, DType::kFloat32, width, 7);
    CheckCollection(DType::kFloat64, DType::kFloat64, width, 6000);
  }
}

TEST(ACollectionNamesABadIdOrSplitAndWritesNothing) {
  const auto check = [](const Scene& scene, const std::string& message) {
    const Array out(DType::kFloat32, kExamples, scene.total_width);
    ExpectError(LookupFeaturesArgs{scene.With(out)}, message, {&out});
    const auto never = [](int, int64_t, int64_t) -> SparseRows {
      throw std::logic_error("went on");
    };
    ExpectError(FeaturesGradArgs{scene.With(out), never}, message, {});
  };
  for (int64_t bad : {int64_t{-1}, kRows + 5, int64_t{1} << 32}) {
    const Scene scene(DType::kFloat32, DType::kFloat32, 3, 7);
    scene.inputs[3].id_array.Set(4, bad);
    check(scene, Message("`ids.values[4]` = ", bad, " is not in [0, 9), in feature 'f'"));
  }
  for (int64_t bad : {-1, 4, 1000}) {
    const Scene scene(DType::kFloat32, DType::kFloat32, 3, 7);
    scene.inputs[4].split_array.Set(2, bad);
    check(scene, Message("`row_splits[2]` = ", bad, " breaks the rule"));
  }
}

}  // namespace
}  // namespace tso::testing
