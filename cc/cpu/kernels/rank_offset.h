#pragma once

#include "cc/core/views.h"

namespace tso::cpu {

// Fills `table [items, 2 * max_rank + 1]`. Throws if two items of a page share a rank.
void MakeRankOffset(Indices page_ids, Indices ranks, int64_t max_rank, int32_t* table);

}  // namespace tso::cpu
