// Sampling runs on one thread, since `tf.data` runs several calls side by side.
#include "cc/core/sampling.h"

#include <unordered_set>

#include "cc/cpu/device.h"
#include "cc/engine/edges.h"

namespace tso::cpu {
namespace {

using engine::Words;

struct Span {
  int64_t begin, end;
};

Span EdgesAt(const Endpoints& end, int64_t node) {
  const Span span{Words(end.lists.starts)[node], Words(end.lists.starts)[node + 1]};
  Check(span.begin <= span.end && span.end <= end.index.size, "`graph.starts[", node,
        "]` is out of order: no Graph holds these values");
  return span;
}

// Gives each node the place at which it first came.
class NodePlaces {
 public:
  explicit NodePlaces(Indices seeds) {
    for (int64_t i = 0; i < seeds.size; ++i) nodes_.push_back(seeds[i]);
  }

  const std::vector<uint32_t>& nodes() const { return nodes_; }

  void Reserve(int64_t more) {
    CheckLimit("the size of the sample", nodes_.size() + more);
    for (bits_ = 1; int64_t{1} << bits_ < 2 * int64_t(nodes_.size() + more);) ++bits_;
    slots_.assign(size_t{1} << bits_, Slot{kEmpty, 0});
    for (size_t place = nodes_.size(); place-- > 0;)
      SlotOf(nodes_[place]) = {nodes_[place], uint32_t(place)};
  }

  void Prefetch(uint32_t node) const { __builtin_prefetch(&slots_[Home(node)]); }

  uint32_t PlaceOf(uint32_t node) {
    Slot& slot = SlotOf(node);
    if (slot.node == kEmpty) {
      slot = {node, uint32_t(nodes_.size())};
      nodes_.push_back(node);
    }
    return slot.place;
  }

 private:
  static constexpr uint32_t kEmpty = UINT32_MAX;

  struct Slot {
    uint32_t node, place;
  };

  size_t Home(uint32_t node) const { return Scramble(node) >> (64 - bits_); }

  Slot& SlotOf(uint32_t node) {
    size_t slot = Home(node);
    while (slots_[slot].node != node && slots_[slot].node != kEmpty)
      slot = (slot + 1) & (slots_.size() - 1);
    return slots_[slot];
  }

  std::vector<uint32_t> nodes_;
  std::vector<Slot> slots_;
  int bits_ = 1;
};

// Where the excluded edges lie among the grouped ones, in order. A node's edges are in order too.
std::vector<int64_t> ExcludedPlaces(Device& device, const SampleNeighborsArgs& args) {
  const Endpoints& to = args.to;
  engine::RequireInRange(device, "exclude_edges", args.excluded, 0, to.index.size);
  const uint32_t* edges = Words(to.lists.edges);
  std::vector<int64_t> places;
  for (int64_t i = 0; i < args.excluded.size; ++i) {
    const int64_t edge = args.excluded[i], node = to.index[edge];
    if (uint64_t(node) >= uint64_t(to.num_nodes))
      throw InvalidArgument(engine::NotInRange(device, to.name, to.index, edge, 0, to.num_nodes));
    const Span span = EdgesAt(to, node);
    places.push_back(std::lower_bound(edges + span.begin, edges + span.end, edge) - edges);
  }
  std::sort(places.begin(), places.end());
  places.erase(std::unique(places.begin(), places.end()), places.end());
  return places;
}

// `count` distinct numbers below `size`, in order, by Floyd's algorithm.
void DrawSubset(Draws draws, int64_t size, int64_t count, int64_t* out) {
  constexpr int64_t kLongestScan = 64;
  if (count == size) return std::iota(out, out + count, 0);
  std::unordered_set<int64_t> taken;
  for (int64_t k = 0; k < count; ++k) {
    const int64_t last = size - count + k, drawn = draws.Below(k, last + 1);
    if (count > kLongestScan) {
      out[k] = taken.count(drawn) ? last : drawn;
      taken.insert(out[k]);
    } else {
      out[k] = std::count(out, out + k, drawn) ? last : drawn;
    }
  }
  std::sort(out, out + count);
}

// Writes each drawn edge's place among the grouped ones into `numbers`.
SampledEdges DrawEdges(const SampleNeighborsArgs& args, int hop, const std::vector<uint32_t>& nodes,
                       const std::vector<int64_t>& excluded, int64_t& total) {
  struct Choice {
    int64_t first_edge, size, count;
    std::vector<int64_t>::const_iterator excluded, excluded_end;
  };
  std::vector<Choice> choices;
  total = 0;
  for (uint32_t node : nodes) {
    const Span span = EdgesAt(args.to, node);
    const auto first = std::lower_bound(excluded.begin(), excluded.end(), span.begin);
    const auto last = std::lower_bound(first, excluded.end(), span.end);
    const int64_t size = span.end - span.begin - (last - first);
    choices.push_back({span.begin, size,
                       args.fanouts[hop] < 0 ? size : Min(size, args.fanouts[hop]), first, last});
    total += choices.back().count;
  }
  CheckLimit("the size of the sample", total);
  const SampledEdges out = args.allocate_edges(hop, total);
  const Draws of_hop = args.draws.Branch(hop);
  for (int64_t place = 0, e = 0; place < int64_t(choices.size()); ++place) {
    const Choice& choice = choices[place];
    DrawSubset(of_hop.Branch(place), choice.size, choice.count, out.numbers + e);
    auto next = choice.excluded;
    for (const int64_t end = e + choice.count; e < end; ++e) {
      const int64_t rank = choice.first_edge + out.numbers[e];
      while (next != choice.excluded_end && *next <= rank + (next - choice.excluded)) ++next;
      out.numbers[e] = rank + (next - choice.excluded);
      out.dst[e] = place;
    }
  }
  return out;
}

void SampleNeighbors(Device& device, const SampleNeighborsArgs& args) {
  constexpr int64_t kAhead = 24;
  const uint32_t *neighbours = Words(args.to.lists.neighbours), *edges = Words(args.to.lists.edges);
  engine::RequireInRange(device, "seeds", args.seeds, 0, args.to.num_nodes);
  const std::vector<int64_t> excluded = ExcludedPlaces(device, args);
  NodePlaces places(args.seeds);
  for (size_t hop = 0; hop < args.fanouts.size(); ++hop) {
    int64_t count;
    const SampledEdges out = DrawEdges(args, hop, places.nodes(), excluded, count);
    for (int64_t e = 0; e < count; ++e) {
      const int64_t at = out.numbers[e], ahead = out.numbers[Min(e + kAhead, count - 1)];
      __builtin_prefetch(neighbours + ahead);
      __builtin_prefetch(edges + ahead);
      out.src[e] = neighbours[at];
      out.numbers[e] = edges[at];
      if (out.src[e] >= args.to.num_nodes) {
        throw InvalidArgument(engine::NotInRange(
            device, "graph.neighbours", args.to.lists.neighbours, at, 0, args.to.num_nodes));
      }
    }
    places.Reserve(Min(count, args.to.num_nodes));
    for (int64_t e = 0; e < count; ++e) {
      places.Prefetch(out.src[Min(e + kAhead, count - 1)]);
      out.src[e] = places.PlaceOf(out.src[e]);
    }
    args.nodes_after_hop[hop] = places.nodes().size();
  }
  std::copy(places.nodes().begin(), places.nodes().end(),
            args.allocate_nodes(places.nodes().size()));
}

bool IsEdgeOrLoop(const Edges& edges, int64_t src, int64_t dst) {
  if (src == dst && edges.from.num_nodes == edges.to.num_nodes) return true;
  const Span out = EdgesAt(edges.from, src), in = EdgesAt(edges.to, dst);
  const bool by_sender = out.end - out.begin < in.end - in.begin;
  const uint32_t* others = Words((by_sender ? edges.from : edges.to).lists.neighbours);
  const Span span = by_sender ? out : in;
  return std::count(others + span.begin, others + span.end, by_sender ? dst : src);
}

std::vector<int64_t> AllNonEdges(Device& device, const Edges& edges) {
  engine::CheckEdges(device, edges);
  const int64_t num_src = edges.from.num_nodes, num_dst = edges.to.num_nodes;
  std::vector<bool> taken(num_src * num_dst);
  for (int64_t e = 0; e < edges.size(); ++e)
    taken[edges.from.index[e] * num_dst + edges.to.index[e]] = true;
  for (int64_t node = 0; num_src == num_dst && node < num_dst; ++node)
    taken[node * num_dst + node] = true;
  std::vector<int64_t> pairs;
  for (size_t pair = 0; pair < taken.size(); ++pair) {
    if (!taken[pair]) pairs.push_back(pair);
  }
  return pairs;
}

// Where half of all pairs are sure to be free, it draws until one is. Otherwise it can afford to
// list them.
void SampleNonEdges(Device& device, const SampleNonEdgesArgs& args) {
  constexpr int kMostTries = 128;  // Only a forged graph gets this far.
  const Edges& edges = args.edges;
  const int64_t num_dst = edges.to.num_nodes, pairs = edges.from.num_nodes * num_dst;
  const bool is_dense = pairs <= 2 * (edges.size() + num_dst);
  const std::vector<int64_t> listed =
      is_dense ? AllNonEdges(device, edges) : std::vector<int64_t>();
  Check(!is_dense || !listed.empty() || args.count == 0,
        "`graph` has no pair of nodes without an edge");
  for (int64_t i = 0; i < args.count; ++i) {
    const Draws draws = args.draws.Branch(i);
    int64_t pair = is_dense ? listed[draws.Below(0, listed.size())] : draws.Below(0, pairs);
    for (int tries = 1;
         !is_dense && tries < kMostTries && IsEdgeOrLoop(edges, pair / num_dst, pair % num_dst);
         ++tries) {
      pair = draws.Below(tries, pairs);
    }
    args.src[i] = pair / num_dst;
    args.dst[i] = pair % num_dst;
  }
}

const Implement<SampleNeighborsArgs> kSampleNeighbors(SampleNeighbors);
const Implement<SampleNonEdgesArgs> kSampleNonEdges(SampleNonEdges);

}  // namespace
}  // namespace tso::cpu
