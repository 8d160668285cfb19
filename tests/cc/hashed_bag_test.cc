#include <cmath>
#include <map>

#include "cc/core/hashed_bag.h"
#include "tests/cc/arrays.h"

namespace tso::testing {
namespace {

constexpr Combiner kPooling[] = {Combiner::kSum, Combiner::kMean, Combiner::kSqrtn, Combiner::kMax};
constexpr int64_t kPadding = 0;

// Receives a sparse gradient.
struct Rows {
  Array rows{DType::kInt64, 0, 1}, values{DType::kFloat32, 0, 1};

  AllocateRows Allocator(DType dtype, int64_t block) {
    return [this, dtype, block](int64_t count) {
      rows = Array(DType::kInt64, count, 1);
      values = Array(dtype, count, block);
      return SparseRows{rows.data<int64_t>(), values};
    };
  }

  void Expect(const std::map<int64_t, Doubles>& expected) const {
    Doubles keys, flat;
    for (const auto& [row, sums] : expected) {
      keys.push_back(row);
      flat.insert(flat.end(), sums.begin(), sums.end());
    }
    ExpectClose(rows, keys);
    ExpectClose(values, flat);
  }
};

struct Case {
  DType dtype;
  int64_t rows, block, dim;
  Integers lengths;
  Combiner combiner;
  bool weighted_and_padded = false;
  HashKind hash = HashKind::kMix;
  int skew = 0;
};

// One lookup, with what a plain loop makes of it.
class Lookup {
 public:
  explicit Lookup(const Case& c)
      : case_(c),
        layout_{SlotHash(c.hash, 0, c.rows), c.block, c.dim},
        pool_(c.dtype, c.rows, c.block, c.skew),
        grad_(Array::Random(c.dtype, c.lengths.size(), c.dim)) {
    for (int64_t length : c.lengths) {
      offsets_.push_back(ids_.size());
      for (int64_t id : RandomIntegers(length, 4 + length))
        ids_.push_back(c.hash == HashKind::kNone ? (c.rows - id % c.rows) % c.rows
                                                 : (id - 1) * 0x1234567891);
    }
    for (size_t i = 0; i < ids_.size(); ++i) {
      weights_.push_back(Weighted() ? 0.25 + i % 7 / 4.0 : 1);
      for (int64_t col = 0; col < c.dim; ++col) {
        positions_.push_back(
            IsPadding(i) ? -1 : layout_.hash(ids_[i], col / c.block) * c.block + col % c.block);
        if (!IsPadding(i)) pool_.Randomize(positions_.back(), 1);  // The pool may be huge.
      }
    }
    for (size_t bag = 0; bag < offsets_.size(); ++bag) PoolByLoop(bag);
  }

  void Check() {
    const DType dtype = case_.dtype;
    const int64_t num_ids = ids_.size(), num_bags = offsets_.size();
    const Array ids = Array::Of(ids_), offsets = Array::Of(offsets_, DType::kInt32),
                weights = Array::Of(AccumOf(dtype), weights_);
    const Bags bags{{ids.indices(), case_.weighted_and_padded, kPadding},
                    true,
                    offsets.indices(),
                    num_bags,
                    case_.combiner,
                    Weighted() ? weights.view.data : nullptr};

    const Array out(dtype, num_bags, case_.dim), winners(DType::kInt64, num_bags, case_.dim);
    Run(PoolBagsArgs{bags, layout_, pool_, out, winners.data<int64_t>()}, {&out, &winners});
    ExpectClose(out, out_);
    const std::vector<Shard> shards = Sharded();
    const size_t digest = out.Digest() + winners.Digest();
    Run(PoolBagsArgs{bags,
                     layout_,
                     {nullptr, dtype, case_.rows, case_.block},
                     out,
                     winners.data<int64_t>(),
                     shards},
        {&out, &winners});
    EXPECT(out.Digest() + winners.Digest() == digest, "shards must give the bits of the whole");

    Rows grad;
    const AllocateRows allocate = grad.Allocator(dtype, case_.block);
    if (case_.combiner == Combiner::kMax) {
      ExpectClose(winners, winners_);
      Run(MaxPoolGradArgs{winners.indices(), grad_, case_.rows, case_.block, allocate},
          {&grad.rows, &grad.values});
    } else {
      Run(PoolGradArgs{bags, layout_, grad_, allocate}, {&grad.rows, &grad.values});
    }
    grad.Expect(pool_grad_);
    if (case_.combiner != Combiner::kSum) return;

    const Array dots(AccumOf(dtype), num_ids, 1), bag_of(DType::kInt64, num_ids, 1);
    const Array sizes(DType::kInt64, num_bags, 1), positions(DType::kInt64, num_ids, case_.dim);
    Run(BagDotsArgs{bags, layout_, pool_, grad_, dots.view.data}, {&dots});
    Run(BagSizesArgs{bags, bag_of.data<int64_t>(), sizes.data<int64_t>()}, {&bag_of, &sizes});
    Run(PoolPositionsArgs{bags.ids, layout_, positions.data<int64_t>()}, {&positions});
    ExpectClose(dots, dots_);
    Run(BagDotsArgs{bags,
                    layout_,
                    {nullptr, dtype, case_.rows, case_.block},
                    grad_,
                    dots.view.data,
                    shards},
        {&dots});
    ExpectClose(dots, dots_);
    ExpectClose(bag_of, bag_of_);
    ExpectClose(sizes, sizes_);
    ExpectClose(positions, Doubles(positions_.begin(), positions_.end()));
  }

 private:
  bool Weighted() const { return case_.weighted_and_padded && case_.combiner != Combiner::kMax; }
  bool IsPadding(int64_t i) const { return case_.weighted_and_padded && ids_[i] == kPadding; }

  // Copies of the elements in use, in three shards of which the second is empty.
  std::vector<Shard> Sharded() {
    const int64_t cut = case_.rows / 3, first_size = cut * case_.block;
    parts_ = {{case_.dtype, cut, case_.block}, {case_.dtype, case_.rows - cut, case_.block}};
    for (int64_t at : positions_) {
      if (at >= 0) parts_[at >= first_size].Set(at < first_size ? at : at - first_size, pool_[at]);
    }
    return {{parts_[0].view.data, 0}, {nullptr, cut}, {parts_[1].view.data, cut}};
  }

  void AddToGrad(int64_t position, double value) {
    Doubles& row = pool_grad_[position / case_.block];
    row.resize(case_.block);
    row[position % case_.block] += value;
  }

  void PoolByLoop(int64_t bag) {
    Integers members;
    double total = 0, squares = 0;
    for (int64_t i = offsets_[bag]; i < offsets_[bag] + case_.lengths[bag]; ++i) {
      bag_of_.push_back(bag);
      dots_.push_back(0);
      if (IsPadding(i)) continue;
      members.push_back(i);
      total += weights_[i];
      squares += weights_[i] * weights_[i];
    }
    sizes_.push_back(members.size());
    const double divisor = case_.combiner == Combiner::kMean    ? total
                           : case_.combiner == Combiner::kSqrtn ? std::sqrt(squares)
                                                                : 1;
    const bool max = case_.combiner == Combiner::kMax;
    for (int64_t col = 0; col < case_.dim; ++col) {
      double sum = 0;
      int64_t winner = -1;
      for (int64_t i : members) {
        const int64_t at = positions_[i * case_.dim + col];
        if (winner < 0 || pool_[at] > pool_[winner]) winner = at;
        sum += weights_[i] / divisor * pool_[at];
        dots_[i] += pool_[at] * grad_(bag, col);
        if (!max) AddToGrad(at, weights_[i] / divisor * grad_(bag, col));
      }
      if (max && winner >= 0) AddToGrad(winner, grad_(bag, col));
      out_.push_back(max && winner >= 0 ? pool_[winner] : sum);
      winners_.push_back(winner);
    }
  }

  Case case_;
  PoolLayout layout_;
  Array pool_, grad_;
  std::vector<Array> parts_;
  Integers ids_, offsets_, positions_;
  Doubles weights_, out_, winners_, dots_, bag_of_, sizes_;
  std::map<int64_t, Doubles> pool_grad_;
};

void Check(const Case& c) {
  SetContext(Message(Name(c.dtype), ", pool ", c.rows, " x ", c.block, ", dim ", c.dim,
                     ", combiner ", int(c.combiner), ", weighted and padded ",
                     c.weighted_and_padded));
  Lookup(c).Check();
}

TEST(HashedBagMatchesALoopAtAwkwardWidths) {
  const std::pair<int, int> kBlocksAndDims[] = {{1, 1},  {1, 19},  {2, 3},   {5, 17},
                                                {8, 16}, {16, 64}, {16, 40}, {40, 163}};
  int variant = 0;
  for (DType dtype : kFloatTypes) {
    for (Combiner combiner : kPooling) {
      for (auto [block, dim] : kBlocksAndDims) {
        ++variant;
        Check({dtype,
               variant % 3 ? 5000 : 6,
               block,
               dim,
               {0, 1, 5, 0, 37, 2, 0},
               combiner,
               variant % 5 < 2,
               variant % 7 ? HashKind::kMix : HashKind::kLinear});
      }
    }
    Check({dtype, 100, 8, 16, Integers(9, 1), Combiner::kSingle, true, HashKind::kMix, /*skew=*/1});
  }
}

// With few hashes for each row, several threads share one dense copy of the pool.
TEST(HashedBagGradientHasTheSameBitsWhenThreadsShareAPool) {
  if (kDeviceUnderTest != DeviceKind::kCpu) return;
  const Integers lengths(10, 2000);
  Check({DType::kFloat32, 50'000, 1, 7, lengths, Combiner::kMean, true});
  Check({DType::kFloat16, 15'000, 3, 17, lengths, Combiner::kSum});
  Check({DType::kFloat64, 40'000, 1, 70, {8000}, Combiner::kSum});
}

TEST(HashedBagTakesAPlainTable) {
  for (DType dtype : kFloatTypes) {
    for (Combiner combiner : kPooling) {
      Check({dtype, 5, 17, 17, {0, 1, 5, 37}, combiner, true, HashKind::kNone});
      Check({dtype, 300, 64, 64, {0, 1, 5, 37}, combiner, false, HashKind::kNone});
    }
  }
}

TEST(HashedBagNamesAnIdOutsideAPlainTable) {
  const Array ids = Array::Of({0, -7, int64_t{1} << 32, -1}),
              table = Array::Random(DType::kFloat32, 9, 2), out(DType::kFloat32, 1, 2);
  const Bags bags{{ids.indices(), true, -7}, false, {}, 1, Combiner::kSum};
  for (uint32_t rows : {0, 1, 9}) {
    const PoolLayout layout = PlainLayout(rows, 2);
    const char* message =
        rows ? "`ids[2]` = 4294967296 is not in [0, " : "`ids[0]` = 0 is not in [0, 0)";
    Rows grad;
    ExpectError(PoolBagsArgs{bags, layout, table, out}, message, {&out});
    ExpectError(PoolGradArgs{bags, layout, out, grad.Allocator(DType::kFloat32, 2)}, message,
                {&grad.rows});
  }
}

TEST(HashedBagSplitsLongBags) {
  for (Combiner combiner : kPooling) {
    Check({DType::kBFloat16, 3, 8, 16, {2, 257, 0, 2048, 1100}, combiner, true});
    Check({DType::kFloat64, 50'000, 2, 3, {9000, 1}, combiner});
  }
}

TEST(HashedBagSumsACrowdedPoolInSlabs) {
  Check({DType::kFloat32, 700, 1, 40, Integers(270, 100), Combiner::kMean, true});
}

TEST(HashedBagTakesEmptyInput) {
  for (Combiner combiner : kPooling) {
    Check({DType::kFloat32, 4, 2, 4, {}, combiner});
    Check({DType::kFloat32, 4, 2, 4, {0, 0}, combiner, true});
    Check({DType::kFloat32, 4, 2, 0, {2, 1}, combiner});
  }
}

TEST(HashedBagNamesBadOffsets) {
  const Array ids = Array::Of({4, 5, 6}), pool = Array::Random(DType::kFloat32, 9, 2),
              out(DType::kFloat32, 3, 2);
  const std::pair<Integers, const char*> kCases[] = {
      {{0, 2, 1}, "`offsets[2]` = 1 is less than `offsets[1]` = 2"},
      {{1, 1, 1}, "`offsets[0]` = 1 must be 0"},
      {{0, 1 << 30, -5}, "`offsets[1]` = 1073741824 is not in [0, 4)"}};
  for (const auto& [starts, message] : kCases) {
    const Array offsets = Array::Of(starts);
    const Bags bags{{ids.indices()}, true, offsets.indices(), 3, Combiner::kMean};
    ExpectError(PoolBagsArgs{bags, {SlotHash(HashKind::kMix, 0, 9), 2, 2}, pool, out}, message,
                {&out});
    for (uint32_t rows : {1, 9}) {
      Rows grad;
      const Bags padded{{ids.indices(), true, 5}, true, offsets.indices(), 3, Combiner::kMean};
      ExpectError(PoolGradArgs{padded,
                               {SlotHash(HashKind::kMix, 0, rows), 2, 2},
                               out,
                               grad.Allocator(DType::kFloat32, 2)},
                  message, {&grad.rows});
    }
  }
  const Array winners = Array::Of({0, 1, -1, 18, -2, 0});
  Rows grad;
  ExpectError(MaxPoolGradArgs{winners.indices(), out, 9, 2, grad.Allocator(DType::kFloat32, 2)},
              "`max_indices[3]` = 18 is not in [-1, 18)", {&grad.rows});
}

LARGE_TEST(HashedBagTakesOneHugeBagAndManySmallOnes) {
  for (Combiner combiner : {Combiner::kSum, Combiner::kMax}) {
    Check({DType::kFloat64, 1000, 1, 12, {3, 500'000}, combiner, true});
    Check({DType::kFloat32, 1 << 20, 8, 16, RandomIntegers(20'000, 12), combiner});
  }
}

LARGE_TEST(HashedBagReachesPastTwoToThe31) {
  for (Combiner combiner : {Combiner::kSum, Combiner::kMax}) {
    Check({DType::kBFloat16, 1 << 28, 16, 32, {20, 30}, combiner});
    Check({DType::kFloat16, 1 << 26, 64, 64, {20, 30}, combiner, false, HashKind::kNone});
    Check({DType::kFloat32, 3'000'000'000, 1, 4, {20, 30}, combiner});
  }
}

}  // namespace
}  // namespace tso::testing
