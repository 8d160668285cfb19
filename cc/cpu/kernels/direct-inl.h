// Sums bags straight from their ids. A window of ids at a time is checked and turned into
// addresses, which never leave the first-level cache.
#if defined(TSO_CPU_DIRECT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TSO_CPU_DIRECT_INL_H_
#undef TSO_CPU_DIRECT_INL_H_
#else
#define TSO_CPU_DIRECT_INL_H_
#endif

#include <cmath>
#include <utility>

#include "cc/cpu/kernels/addressed-inl.h"
#include "cc/cpu/kernels/direct.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

static_assert(kLongestDirectBag == kChunk, "a direct sum must have the bits of the general one");

// The addresses of the rows that a stretch of ids read. Padding and skipped ids have none.
class AddressWindow {
 public:
  static constexpr int64_t kIds = kLongestDirectBag + kAddressesAhead;

  // Returns whether every id is allowed.
  HWY_INLINE bool Fill(const BagIds& ids, const CollectionTable& table, const PoolRows& bytes,
                       int64_t first, int64_t count) {
    is_full_ = table.hash.kind() == HashKind::kNone && !ids.has_padding && !table.skips_unknown &&
               !bytes.shards && bytes.whole.cols <= UINT32_MAX;
    const auto fill = [&](const auto* values) HWY_ATTR {
      if (is_full_) return FillAll(values + first, count, bytes.whole);
      return FillSome(values + first, count, ids, table.hash, bytes) || table.skips_unknown;
    };
    return ids.values.wide ? fill(static_cast<const int64_t*>(ids.values.data))
                           : fill(static_cast<const int32_t*>(ids.values.data));
  }

  // How many of the window's first ids have an address.
  HWY_INLINE uint32_t Among(int64_t ids) const { return is_full_ ? ids : among_[ids]; }
  const void* const* rows() const { return rows_; }

 private:
  // The compiler vectorises this loop.
  template <class Id>
  HWY_NOINLINE bool FillAll(const Id* ids, int64_t count, ConstMatrix table) {
    const auto top = reinterpret_cast<uintptr_t>(table.data);
    const uint32_t row_bytes = table.cols;
    const uint64_t last = table.rows - 1;
    uint64_t signs = 0;
    for (int64_t k = 0; k < count; ++k) {
      signs |= ids[k] | (last - ids[k]);
      rows_[k] = reinterpret_cast<const void*>(top + uint64_t{uint32_t(ids[k])} * row_bytes);
    }
    return signs >> 63 == 0;
  }

  template <class Id>
  HWY_NOINLINE bool FillSome(const Id* values, int64_t count, BagIds ids, SlotHash hash,
                             PoolRows table) {
    const bool are_known =
        hash.kind() == HashKind::kNone
            ? Mark(values, count, ids, hash.rows(), [](int64_t id) { return id; })
            : Mark(values, count, ids, hash.rows(), [=](int64_t id) { return hash(id, 0); });
    uint32_t kept = 0;
    for (int64_t k = 0; k < count; ++k) {
      const uint32_t row = std::exchange(among_[k], kept);
      rows_[kept] = table.Row<char>(row);
      kept += row < hash.rows();
    }
    among_[count] = kept;
    return are_known;
  }

  // Leaves each id's row in `among_`, or `rows` if it has none. The compiler vectorises this too.
  template <class Id, class RowOf>
  HWY_INLINE bool Mark(const Id* values, int64_t count, BagIds ids, uint64_t rows, RowOf row_of) {
    uint64_t unknown = 0;
    for (int64_t k = 0; k < count; ++k) {
      const uint64_t row = row_of(values[k]);
      const uint64_t is_padding = ids.has_padding & (values[k] == ids.padding_id);
      unknown |= (row >= rows) & ~is_padding;
      among_[k] = (row >= rows) | is_padding ? rows : row;
    }
    return !unknown;
  }

  bool is_full_;
  const void* rows_[kIds];
  uint32_t among_[kIds + 1];
};

// Some examples of one feature.
struct DirectPiece {
  const Feature* feature;
  int64_t first, last;
};

template <class Fold, class A>
HWY_NOINLINE bool SumPiece(const Collection& collection, DirectPiece piece, A* sums) {
  const Feature f = *piece.feature;
  const CollectionTable& table = collection.tables[f.table];
  const PoolRows bytes = BytesOf(collection, table);
  const uint32_t width = table.dim;
  const int64_t stride = StrideOf(collection, f);
  char* const vectors = static_cast<char*>(f.vectors);
  AddressWindow window;
  for (int64_t bag = piece.first; bag < piece.last;) {
    const int64_t first = FirstIdOf(f, bag);
    const int64_t count = Min(AddressWindow::kIds, FirstIdOf(f, piece.last) - first);
    if (!window.Fill(f.ids, table, bytes, first, count)) return false;
    const uint32_t starts[] = {0, window.Among(count)};
    // A fold fetches only the rows that lie ahead of it.
    for (int64_t e = 0; bag == piece.first && e < Min<int64_t>(starts[1], kAddressesAhead); ++e) {
      PrefetchRow(static_cast<const char*>(window.rows()[e]), Min<int64_t>(bytes.whole.cols, 256));
    }
    const Fold fold(AddressedRows{{starts, 1, starts[1]}, window.rows(), &width});
    for (int64_t begin = 0; bag < piece.last; ++bag) {
      const int64_t ids = FirstIdOf(f, bag + 1) - first;
      if (ids > kLongestDirectBag) break;
      const int64_t end = window.Among(ids);
      fold(0, begin, end, sums);
      const A size = end - std::exchange(begin, end);
      const A divisor = f.combiner == Combiner::kMean    ? size
                        : f.combiner == Combiner::kSqrtn ? std::sqrt(size)
                                                         : 1;
      if (f.mask) f.mask[bag] = size > 0;
      PrefetchSum<A>(vectors + Min(bag + kPrefetchSums, piece.last - 1) * stride, width);
      StoreSum(sums, divisor, collection.vector_type, vectors + bag * stride, width);
    }
  }
  return true;
}

template <class Fold, class A>
bool SumDirectlyWith(Device& device, const Collection& collection,
                     const std::vector<Feature>& features) {
  constexpr int64_t kWorkOfAPiece = 4096;
  std::vector<DirectPiece> pieces;
  AddressedRows widest{};
  double cycles = 0;
  for (const Feature& f : features) {
    const int64_t dim = collection.tables[f.table].dim, work = f.ids.values.size + 2 * f.examples;
    const int64_t parts = Min(f.examples, CeilDiv(work * CeilDiv(dim, 128), kWorkOfAPiece));
    for (int64_t part = 0; part < parts; ++part) {
      pieces.push_back(
          {&f, PartBegin(f.examples, parts, part), PartBegin(f.examples, parts, part + 1)});
    }
    widest.bounds.max_width = Max(widest.bounds.max_width, dim);
    cycles += work * (8 + dim / 4.0);
  }
  if (pieces.empty()) return true;
  const PerWorker<A> sums = device.AllocatePerWorker<A>(Fold::StateSize(widest));
  std::atomic<bool> allowed = true;
  device.ForEachRange(pieces.size(), cycles / pieces.size(),
                      [&](int worker, int64_t begin, int64_t end) {
                        for (int64_t p = begin; p < end; ++p) {
                          if (!SumPiece<Fold>(collection, pieces[p], sums[worker])) allowed = false;
                        }
                      });
  return allowed;
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
