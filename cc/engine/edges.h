// Grouping edges, or checking the groups that a Graph brings along.
//
// A Graph was checked when it was made, so only a forged one can be wrong. The CPU refuses that. A
// GPU would have to drain its stream to tell the host, so it makes the arrays harmless instead.
#pragma once

#include "cc/core/backend.h"
#include "cc/core/edges.h"
#include "cc/core/messages.h"
#include "cc/engine/steps.h"

namespace tso::engine {

inline const uint32_t* Words(Indices indices) { return static_cast<const uint32_t*>(indices.data); }

template <class Device>
void RequireNodes(Device& device, const Endpoints& end) {
  RequireInRange(device, end.name, end.index, 0, end.num_nodes);
}

template <class Device>
void CheckEdges(Device& device, const Edges& edges) {
  RequireNodes(device, edges.from);
  RequireNodes(device, edges.to);
  device.Confirm();
}

template <class Device>
bool NeedsNoVerdict(const Endpoints& end) {
  return Device::kKind == DeviceKind::kGpu && end.grouped() &&
         (end.num_nodes > 0 || end.index.size == 0);
}

// The same end, with an index that is safe to follow.
template <class Device>
Endpoints InBounds(Device& device, Endpoints end) {
  if (!NeedsNoVerdict<Device>(end)) {
    RequireNodes(device, end);
    device.Confirm();
    return end;
  }
  const Indices index = end.index;
  const uint64_t last = end.num_nodes - 1;
  const uint32_t* clamped = Tabulate<uint32_t>(
      device, index.size, [=] TSO_ON_DEVICE(int64_t e) { return Min<uint64_t>(index[e], last); });
  end.index = IndicesOf(clamped, index.size);
  return end;
}

template <class Device>
Edges InBounds(Device& device, const Edges& edges) {
  if (NeedsNoVerdict<Device>(edges.from) && NeedsNoVerdict<Device>(edges.to)) {
    return {InBounds(device, edges.from), InBounds(device, edges.to)};
  }
  CheckEdges(device, edges);
  return edges;
}

// Runs that are safe to follow: all are empty if a check that was queued so far fails.
template <class Device>
Runs EmptyIfForged(Device& device, Runs runs) {
  if (Device::kKind == DeviceKind::kCpu) return runs;
  const auto failed = device.Failed();
  const uint32_t* given = runs.starts;
  runs.starts = Tabulate<uint32_t>(
      device, runs.count + 1, [=] TSO_ON_DEVICE(int64_t run) { return failed() ? 0 : given[run]; });
  return runs;
}

inline std::string StartOutOfOrder(int64_t node) {
  return Message("`graph.starts[", node, "]` is out of order: no Graph holds these values");
}

template <class Device>
Runs GivenRuns(Device& device, const Endpoints& end) {
  const Runs runs{Words(end.lists.starts), end.num_nodes, end.index.size};
  device.Require(
      runs.count + 1,
      [=] TSO_ON_DEVICE(int64_t node) {
        const uint32_t start = runs.starts[node];
        if (node == 0 && start != 0) return false;
        return node < runs.count ? start <= runs.starts[node + 1] : start == runs.max_entries;
      },
      StartOutOfOrder);
  return runs;
}

// A Graph's lists of the edges into each node, with their checks queued.
template <class Device>
InEdges GivenInEdges(Device& device, const Edges& edges, bool numbered) {
  const EdgeLists& lists = edges.to.lists;
  const Runs runs = GivenRuns(device, edges.to);
  RequireInRange(device, "graph.neighbours", lists.neighbours, 0, edges.from.num_nodes);
  if (numbered) RequireInRange(device, "graph.edges", lists.edges, 0, edges.size());
  return {runs, Words(lists.neighbours), numbered ? Words(lists.edges) : nullptr};
}

template <class Device>
InEdges GroupCheckedEdges(Device& device, const Edges& edges, bool numbered = false) {
  const Indices senders = edges.from.index;
  const Groups groups =
      device.Group(edges.to.index, edges.to.num_nodes, numbered ? Indices{} : senders);
  if (!numbered) return {groups.runs, groups.values, nullptr};
  return {
      groups.runs,
      Tabulate<uint32_t>(device, edges.size(),
                         [=] TSO_ON_DEVICE(int64_t e) { return senders.Word(groups.values[e]); }),
      groups.values};
}

// Checks the edges, and lists those into each node in their order. The edges' own numbers cost a
// little more, so they are null unless `numbered`.
template <class Device>
InEdges GroupByReceiver(Device& device, const Edges& edges, bool numbered = false) {
  if (edges.to.grouped()) {
    const InEdges given = GivenInEdges(device, edges, numbered);
    return {EmptyIfForged(device, given.runs), given.senders, given.edges};
  }
  CheckEdges(device, edges);
  return GroupCheckedEdges(device, edges, numbered);
}

template <class Device>
void KeepGroups(Device& device, Edges edges, GroupedEnd out) {
  const ScratchAllocator::Scope scope(device.scratch());
  const Groups groups = device.Group(edges.to.index, edges.to.num_nodes, {});
  device.Copy(groups.runs.starts, out.starts, (groups.runs.count + 1) * sizeof(uint32_t));
  device.ForEach(edges.size(), [=] TSO_ON_DEVICE(int64_t e) {
    out.index[e] = edges.to.index.Word(e);
    out.edges[e] = groups.values[e];
    out.neighbours[e] = edges.from.index.Word(groups.values[e]);
  });
}

template <class Device>
void Run(Device& device, const GroupEdgesArgs& args) {
  CheckEdges(device, args.edges);
  KeepGroups(device, args.edges, args.to);
  KeepGroups(device, args.edges.Reversed(), args.from);
}

}  // namespace tso::engine
