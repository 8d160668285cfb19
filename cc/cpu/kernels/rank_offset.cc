// Builds the table that rank attention reads, on one thread.
#include <algorithm>
#include <vector>

#include "cc/core/rank_attention.h"
#include "cc/cpu/device.h"

namespace tso::cpu {
namespace {

void MakeRankOffset(Device&, const RankOffsetArgs& args) {
  const Indices page_ids = args.page_ids, ranks = args.ranks;
  const int64_t max_rank = args.max_rank, width = 2 * max_rank + 1;
  int32_t* table = args.table;
  std::fill_n(table, ranks.size * width, -1);

  std::vector<int32_t> items;
  for (int32_t i = 0; i < ranks.size; ++i) {
    if (ranks[i] >= 1 && ranks[i] <= max_rank) items.push_back(i);
  }
  const auto by_page = [&](int32_t a, int32_t b) { return page_ids[a] < page_ids[b]; };
  std::stable_sort(items.begin(), items.end(), by_page);

  for (auto page = items.begin(), end = page; page != items.end(); page = end) {
    // The page's first item gets the pairs, and the others copy them.
    int32_t* first_row = table + *page * width;
    for (; end != items.end() && !by_page(*page, *end); ++end) {
      int32_t* pair = first_row + 2 * ranks[*end] - 1;
      Check(pair[0] < 0, "`ranks[", *end, "]` = ", ranks[*end], " repeats `ranks[", pair[1],
            "]` on the same page; the ranks of a page must differ");
      pair[0] = ranks[*end];
      pair[1] = *end;
    }
    for (auto item = page; item != end; ++item) {
      int32_t* row = table + *item * width;
      if (row != first_row) std::copy_n(first_row, width, row);
      row[0] = ranks[*item];
    }
  }
}

const Implement<RankOffsetArgs> kRankOffset(MakeRankOffset);

}  // namespace
}  // namespace tso::cpu
