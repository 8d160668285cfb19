// Draws neighbourhoods, and pairs that are no edge. Threads share the nodes whose edges a hop
// draws. Numbering the nodes, and drawing the pairs, go in order on one thread.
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

[[noreturn, gnu::cold]] void RefuseStart(int64_t node) {
  throw InvalidArgument(engine::StartOutOfOrder(node));
}

inline Span EdgesAt(const Endpoints& end, int64_t node) {
  const Span span{Words(end.lists.starts)[node], Words(end.lists.starts)[node + 1]};
  if (span.begin > span.end || span.end > end.index.size) RefuseStart(node);
  return span;
}

// The edges that one relation has drawn in a hop.
struct Drawn : SampledEdges {
  int64_t count;
};

// The sample's nodes of one type, in the order in which they came.
class NodePlaces {
 public:
  NodePlaces(ScratchAllocator& scratch, const NodeType& type, int64_t first_root, bool in_time)
      : scratch_(scratch), num_nodes_(type.num_nodes), in_time_(in_time) {
    MakeRoom(type.seeds.size);
    for (; size_ < type.seeds.size; ++size_) {
      nodes_[size_] = type.seeds[size_];
      if (in_time) roots_[size_] = first_root + size_;
    }
  }

  Indices nodes() const { return IndicesOf(nodes_, size_); }
  const uint32_t* roots() const { return roots_; }

  // Gives each edge a source of its own, in the tree of its destination. A loop stays a loop.
  void Branch(const Drawn& edges, const NodePlaces& destinations) {
    MakeRoom(edges.count);
    for (int64_t e = 0; e < edges.count; ++e) {
      const int64_t dst = edges.dst[e];
      const bool is_loop = &destinations == this && nodes_[dst] == edges.src[e];
      nodes_[size_] = edges.src[e];
      roots_[size_] = destinations.roots_[dst];
      edges.src[e] = is_loop ? dst : size_++;
    }
  }

  // Replaces each source by the place at which it first came.
  void Number(const std::vector<Drawn>& lists) {
    int64_t count = 0;
    for (const Drawn& edges : lists) count += edges.count;
    if (count == 0) return;
    const int64_t most = MakeRoom(Min(count, num_nodes_));
    const ScratchAllocator::Scope scope(scratch_);
    // A slot for every node needs no probing, and is as cheap to clear while the graph is small.
    if (num_nodes_ <= 8 * most) {
      uint32_t* places = Cleared<uint32_t>(num_nodes_);
      return NumberWith(
          lists, [=](uint32_t node) { return places + node; },
          [=](uint32_t node) -> uint32_t& { return places[node]; });
    }
    const uint64_t size = 2 * most;
    Slot* slots = Cleared<Slot>(size);
    const auto home = [=](uint32_t node) { return slots + ((Scramble(node) >> 32) * size >> 32); };
    NumberWith(lists, home, [=](uint32_t node) -> uint32_t& {
      Slot* slot = home(node);
      while (slot->node != node && slot->node != kEmpty)
        slot = slot + 1 == slots + size ? slots : slot + 1;
      slot->node = node;
      return slot->place;
    });
  }

 private:
  static constexpr uint32_t kEmpty = UINT32_MAX;

  struct Slot {
    uint32_t node, place;
  };

  template <class T>
  T* Cleared(int64_t size) {
    return static_cast<T*>(std::memset(scratch_.Allocate<T>(size), 0xFF, size * sizeof(T)));
  }

  // Returns the most nodes that there can then be. One more fits.
  int64_t MakeRoom(int64_t more) {
    const int64_t most = size_ + more;
    CheckLimit("the size of the sample", most);
    const auto moved = [&](uint32_t* list) {
      return std::copy_n(list, size_, scratch_.Allocate<uint32_t>(most + 1)) - size_;
    };
    nodes_ = moved(nodes_);
    if (in_time_) roots_ = moved(roots_);
    return most;
  }

  template <class Home, class PlaceOf>
  void NumberWith(const std::vector<Drawn>& lists, Home home, PlaceOf place_of) {
    constexpr int64_t kAhead = 24;
    for (int64_t place = size_; place-- > 0;) place_of(nodes_[place]) = place;
    uint32_t size = size_;
    for (const Drawn& edges : lists) {
      int64_t *nodes = edges.src, count = edges.count;
      for (int64_t e = 0; e < count; ++e) {
        __builtin_prefetch(home(nodes[Min(e + kAhead, count - 1)]));
        // Whether a node is new cannot be predicted, so there is no branch on it.
        uint32_t& place = place_of(nodes_[size] = nodes[e]);
        nodes[e] = place = Min(place, size);
        size += place == size;
      }
    }
    size_ = size;
  }

  ScratchAllocator& scratch_;
  int64_t num_nodes_;
  bool in_time_;
  uint32_t *nodes_ = nullptr, *roots_ = nullptr;
  int64_t size_ = 0;
};

// Where the excluded edges lie among the grouped ones, in order. A node's edges are in order too.
std::vector<int64_t> ExcludedPlaces(Device& device, const Relation& relation) {
  const Endpoints& to = relation.to;
  engine::RequireInRange(device, "exclude_edges", relation.excluded, 0, to.index.size);
  const uint32_t* edges = Words(to.lists.edges);
  std::vector<int64_t> places;
  for (int64_t i = 0; i < relation.excluded.size; ++i) {
    const int64_t edge = relation.excluded[i], node = to.index[edge];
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
  if (size <= 64) {  // The set fits in a word, whose bits are in order already.
    uint64_t set = 0;
    for (int64_t k = 0, last = size - count; k < count; ++k, ++last) {
      const int64_t drawn = draws.Below(k, last + 1);
      set |= uint64_t{1} << (set >> drawn & 1 ? last : drawn);
    }
    for (; set; set &= set - 1) *out++ = __builtin_ctzll(set);
    return;
  }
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

// What is drawn from one node's edges, of which some may be excluded.
struct Choice {
  uint32_t first_edge, size, count, first_result;
  const int64_t *excluded, *excluded_end;
};

// Shortens each choice to the edges whose number is below its tree's bound.
void KeepEarlier(Device& device, const SampleNeighborsArgs& args, int relation,
                 const NodePlaces& places, Choice* choices) {
  constexpr int64_t kAhead = 8;
  const uint32_t* edges = Words(args.relations[relation].to.lists.edges);
  device.ForEachRange(places.nodes().size, 60, [&](int, int64_t begin, int64_t end) {
    for (int64_t place = begin; place < end; ++place) {
      const Choice& ahead = choices[Min(place + kAhead, end - 1)];
      __builtin_prefetch(edges + ahead.first_edge + ahead.size / 2);
      const int64_t bound = args.before[places.roots()[place] * args.relations.size() + relation];
      const uint32_t* own = edges + choices[place].first_edge;
      choices[place].size = std::lower_bound(own, own + choices[place].size, bound) - own;
    }
  });
}

Choice* ChoicesOf(Device& device, const SampleNeighborsArgs& args, int relation, int64_t fanout,
                  const NodePlaces& places, const std::vector<int64_t>& excluded, int64_t& total) {
  const Endpoints& to = args.relations[relation].to;
  const Indices nodes = places.nodes();
  Choice* choices = device.scratch().Allocate<Choice>(nodes.size);
  for (int64_t place = 0; place < nodes.size; ++place) {
    __builtin_prefetch(Words(to.lists.starts) + nodes[Min(place + 16, nodes.size - 1)]);
    const Span span = EdgesAt(to, nodes[place]);
    choices[place] = {uint32_t(span.begin), uint32_t(span.end - span.begin)};
  }
  if (args.in_time) KeepEarlier(device, args, relation, places, choices);
  const int64_t *begin = excluded.data(), *end = begin + excluded.size();
  total = 0;
  for (Choice* choice = choices; choice < choices + nodes.size; ++choice) {
    choice->excluded = std::lower_bound(begin, end, choice->first_edge);
    choice->excluded_end = choice->excluded;
    const int64_t stop = int64_t{choice->first_edge} + choice->size;
    if (choice->excluded != end && *choice->excluded < stop) {
      choice->excluded_end = std::lower_bound(choice->excluded, end, stop);
    }
    choice->size -= choice->excluded_end - choice->excluded;
    choice->count = fanout < 0 ? choice->size : Min<int64_t>(choice->size, fanout);
    choice->first_result = total;
    total += choice->count;
  }
  CheckLimit("the size of the sample", total);
  return choices;
}

// Leaves the sources as the graph numbers them.
void DrawEdges(const EdgeLists& lists, Draws draws, bool latest, const Choice* choices,
               int64_t begin, int64_t end, SampledEdges out) {
  const uint32_t *neighbours = Words(lists.neighbours), *edges = Words(lists.edges);
  // The places that were drawn are read this many nodes later, once they have arrived.
  constexpr int64_t kLag = 8;
  for (int64_t place = begin; place < end + kLag; ++place) {
    if (place < end) {
      const Choice& choice = choices[place];
      int64_t* drawn = out.numbers + choice.first_result;
      if (latest) {
        std::iota(drawn, drawn + choice.count, choice.size - choice.count);
      } else {
        DrawSubset(draws.Branch(place), choice.size, choice.count, drawn);
      }
      const int64_t* next = choice.excluded;
      for (uint32_t k = 0; k < choice.count; ++k) {
        const int64_t rank = choice.first_edge + drawn[k];
        while (next != choice.excluded_end && *next <= rank + (next - choice.excluded)) ++next;
        drawn[k] = rank + (next - choice.excluded);
        __builtin_prefetch(neighbours + drawn[k]);
        __builtin_prefetch(edges + drawn[k]);
      }
    }
    if (place - kLag < begin) continue;
    const Choice& choice = choices[place - kLag];
    for (int64_t e = choice.first_result; e < choice.first_result + choice.count; ++e) {
      out.src[e] = neighbours[out.numbers[e]];
      out.dst[e] = place - kLag;
      out.numbers[e] = edges[out.numbers[e]];
    }
  }
}

// A repeated seed has several places. Its loops must stay loops, or a layer would add another.
void KeepLoopsOfSeeds(Indices nodes, int64_t num_seeds, const Drawn& edges) {
  for (int64_t e = 0; e < edges.count && edges.dst[e] < num_seeds; ++e) {
    if (nodes[edges.src[e]] == nodes[edges.dst[e]]) edges.src[e] = edges.dst[e];
  }
}

Drawn DrawRelation(Device& device, const SampleNeighborsArgs& args, int hop, int number,
                   const NodePlaces& destinations, const std::vector<int64_t>& excluded) {
  const Relation& relation = args.relations[number];
  const int64_t size = destinations.nodes().size;
  const int64_t num_sources = args.types[relation.src_type].num_nodes;
  int64_t count;
  const Choice* choices =
      ChoicesOf(device, args, number, args.fanouts[hop], destinations, excluded, count);
  const SampledEdges out = args.allocate_edges(hop, number, count);
  const Draws draws = args.draws.Branch(hop * args.relations.size() + number);
  device.ForEachRange(size, 30.0 * count / (size + 1), [&](int, int64_t begin, int64_t end) {
    DrawEdges(relation.to.lists, draws, args.latest, choices, begin, end, out);
  });
  device.Require(count, InRange{{out.src, true, count}, 0, num_sources}, [&](int64_t e) {
    return Message("`graph.neighbours` holds ", out.src[e], ", which is not in [0, ", num_sources,
                   ")");
  });
  return {out, count};
}

// Turns the sources of a hop into places.
void PlaceSources(const SampleNeighborsArgs& args, const std::vector<Drawn>& drawn,
                  std::vector<NodePlaces>& places) {
  std::vector<std::vector<Drawn>> by_type(places.size());
  for (size_t r = 0; r < drawn.size(); ++r) {
    const Relation& relation = args.relations[r];
    if (args.in_time) places[relation.src_type].Branch(drawn[r], places[relation.dst_type]);
    by_type[relation.src_type].push_back(drawn[r]);
  }
  if (args.in_time) return;
  for (size_t type = 0; type < places.size(); ++type) places[type].Number(by_type[type]);
  for (size_t r = 0; r < drawn.size(); ++r) {
    if (const int type = args.relations[r].src_type; type == args.relations[r].dst_type) {
      KeepLoopsOfSeeds(places[type].nodes(), args.types[type].seeds.size, drawn[r]);
    }
  }
}

void SampleNeighbors(Device& device, const SampleNeighborsArgs& args) {
  std::vector<NodePlaces> places;
  int64_t num_seeds = 0;
  for (const NodeType& type : args.types) {
    engine::RequireInRange(device, "seeds", type.seeds, 0, type.num_nodes);
    places.emplace_back(device.scratch(), type, num_seeds, args.in_time);
    CheckLimit("the number of seeds", num_seeds += type.seeds.size);
  }
  std::vector<std::vector<int64_t>> excluded;
  for (const Relation& each : args.relations) excluded.push_back(ExcludedPlaces(device, each));

  int64_t* nodes_after_hop = args.nodes_after_hop;
  for (size_t hop = 0; hop < args.fanouts.size(); ++hop) {
    std::vector<Drawn> drawn;
    for (size_t r = 0; r < args.relations.size(); ++r) {
      drawn.push_back(
          DrawRelation(device, args, hop, r, places[args.relations[r].dst_type], excluded[r]));
    }
    PlaceSources(args, drawn, places);
    for (const NodePlaces& each : places) *nodes_after_hop++ = each.nodes().size;
  }
  for (size_t type = 0; type < places.size(); ++type) {
    const Indices nodes = places[type].nodes();
    std::copy_n(Words(nodes), nodes.size, args.allocate_nodes(type, nodes.size));
    const int64_t roots = args.in_time ? nodes.size : 0;
    if (args.allocate_roots) {
      std::copy_n(places[type].roots(), roots, args.allocate_roots(type, roots));
    }
  }
}

bool IsAvoided(const SampleNonEdgesArgs& args, int64_t src, int64_t dst) {
  if (src == dst && args.avoids_loops) return true;
  const Edges& edges = args.edges;
  const Span out = EdgesAt(edges.from, src), in = EdgesAt(edges.to, dst);
  const bool by_sender = out.end - out.begin < in.end - in.begin;
  const uint32_t* others = Words((by_sender ? edges.from : edges.to).lists.neighbours);
  const Span span = by_sender ? out : in;
  return std::count(others + span.begin, others + span.end, by_sender ? dst : src);
}

std::vector<int64_t> AllNonEdges(Device& device, const SampleNonEdgesArgs& args) {
  const Edges& edges = args.edges;
  engine::CheckEdges(device, edges);
  const int64_t num_src = edges.from.num_nodes, num_dst = edges.to.num_nodes;
  std::vector<bool> taken(num_src * num_dst);
  for (int64_t e = 0; e < edges.size(); ++e)
    taken[edges.from.index[e] * num_dst + edges.to.index[e]] = true;
  for (int64_t node = 0; args.avoids_loops && node < num_dst; ++node)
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
  const std::vector<int64_t> listed = is_dense ? AllNonEdges(device, args) : std::vector<int64_t>();
  Check(!is_dense || !listed.empty() || args.count == 0,
        "`graph` has no pair of nodes without an edge");
  for (int64_t i = 0; i < args.count; ++i) {
    const Draws draws = args.draws.Branch(i);
    int64_t pair = is_dense ? listed[draws.Below(0, listed.size())] : draws.Below(0, pairs);
    for (int tries = 1;
         !is_dense && tries < kMostTries && IsAvoided(args, pair / num_dst, pair % num_dst);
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
