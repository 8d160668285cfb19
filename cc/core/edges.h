#pragma once

#include "cc/core/views.h"

namespace tso {

// The edges at each node, grouped earlier. It comes from the caller, so it may be forged.
struct EdgeLists {
  Indices starts;  // Null if the edges were not grouped.
  Indices edges;
  Indices neighbours;
};

// One end of every edge: the argument's name, its values, and how many nodes they choose from.
struct Endpoints {
  const char* name;
  Indices index;
  int64_t num_nodes;
  EdgeLists lists = {};

  bool grouped() const { return lists.starts.data; }
};

// Gradients are messages too: they travel the same edges from `dst_index` to `src_index`.
struct Edges {
  Endpoints from;
  Endpoints to;

  int64_t size() const { return to.index.size; }
  Edges Reversed() const { return {to, from}; }
};

// One end of every edge as 32-bit words, and the arrays of its EdgeLists.
struct GroupedEnd {
  uint32_t* index;
  uint32_t* starts;
  uint32_t* edges;
  uint32_t* neighbours;
};

struct GroupEdgesArgs {
  Edges edges;
  GroupedEnd from;
  GroupedEnd to;
};

}  // namespace tso
