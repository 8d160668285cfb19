"""Random calls of the raw ops of attention, relations and sampling. See tests/fuzz."""

import itertools

import numpy as np

from tests.fuzz.draw import Draw, NoRightResultError
from tests.graph import reference
from tests.graph.fuzz import groups_of

_FLAGS = [False, True]
CHOICES = {
    **dict.fromkeys(["self_loops", "with_shares", "transposed"], (False, True)),
    "fanouts": [-2, -1, 0, 2**40],
    "hops": [1, 2],
}


class Calls(Draw):
    def _graph(self, num_src, num_dst):
        src, dst = self.indices(num_src, self.count), self.indices(num_dst, self.count)
        groups = {
            "src_groups": groups_of(src, dst, num_src),
            "dst_groups": groups_of(dst, src, num_dst),
        }
        return groups | {"src_index": src, "dst_index": dst}

    def _small(self, *shape):
        """Sums of these are never 0, where the leaky ReLU has a corner."""
        return (self.floats(*shape, dtype=self.wide) + 0.125) / 4

    def _attention(self):
        loops, heads = self.one_of(_FLAGS), self.one_of([0, 1, 3])
        num_dst, num_src = sorted([self.rows, self.other_rows], reverse=not loops)
        depth, width = self.one_of([1, 1, 3, 17]), self.one_of([1, 8, 35])
        messages = self.count + num_dst * loops
        optional = {
            "attention": (heads, depth),
            "bias": (messages, heads),
            "edge_key": (messages, heads, depth),
            "edge_value": (messages, heads, width),
            "keep": (messages, heads),
        }
        return self._graph(num_src, num_dst) | {
            "query": self._small(num_dst, heads, depth),
            "key": self._small(num_src, heads, depth),
            "value": self._small(num_src, heads, width),
            **{
                name: [self._small(*shape)] * self.one_of([0, 1])
                for name, shape in optional.items()
            },
            "self_loops": loops,
        }

    def graph_attention(self):
        return self._attention() | {"with_shares": self.one_of(_FLAGS)}

    def graph_attention_grad(self):
        call = self._attention()
        output, log_sums, shares = (
            each.astype(self.wide) for each in graph_attention(True, **call)
        )
        of_shares = [self._small(*shares.shape), self._small(*log_sums.shape)] * self.one_of([0, 1])
        return call | {
            "output": output,
            "log_sums": log_sums,
            "grad": self._small(*output.shape),
            "of_shares": of_shares,
        }

    def _typed(self):
        depth, types = self.one_of([0, 1, 5, 18]), self.one_of([1, 3])
        graph = self._graph(self.rows, self.other_rows) | {"src_groups": [], "dst_groups": []}
        shapes = (self.rows, depth), (types, depth, self.width), (self.other_rows, self.width)
        call = graph | {"edge_type": self.rng.integers(types, size=self.count)}
        return call, *(self.floats(*shape, dtype=self.wide) for shape in shapes)

    def typed_products(self):
        (call, x, kernel, grad), transposed = self._typed(), self.one_of(_FLAGS)
        given, other = (grad, x) if transposed else (x, grad)
        return call | {
            "x": given,
            "out_size": np.array(len(other)),
            "kernel": kernel,
            "transposed": transposed,
        }

    def typed_products_kernel_grad(self):
        call, x, kernel, grad = self._typed()
        return call | {"x": x, "num_types": np.array(len(kernel)), "grad": grad}

    def sample_neighbors(self):
        graph, hops = self._graph(self.rows, self.rows), self.one_of([1, 2])
        return {name: graph[name] for name in ("dst_index", "dst_groups")} | {
            "seeds": self.rng.integers(self.rows, size=self.one_of([0, 1, 4])),
            "exclude_edges": self.rng.integers(
                self.count or 1, size=min(self.count, self.one_of([0, 3]))
            ),
            "seed": self.rng.integers(-9, 9, size=2),
            "fanouts": [self.one_of([-1, 0, 1, 2, 70]) for _ in range(hops)],
            "hops": hops,
        }

    def sample_relations(self):
        sizes, hops = [self.rows, self.other_rows], self.one_of([1, 2])
        src_types, dst_types = self.rng.integers(2, size=[2, 2]).tolist()
        self.count %= 40
        graphs = [
            self._graph(sizes[s], sizes[d]) for s, d in zip(src_types, dst_types, strict=True)
        ]
        seeds = [self.rng.integers(size, size=self.one_of([0, 1, 3])) for size in sizes]
        groups = zip(*(graph["dst_groups"] for graph in graphs), strict=True)
        before = self.rng.integers(-1, 14, size=[sum(map(len, seeds)), 2])
        return dict(
            zip(["starts", "edge_numbers", "neighbours"], map(list, groups), strict=True)
        ) | {
            "dst_index": [graph["dst_index"].astype(np.uint32) for graph in graphs],
            "exclude_edges": list(self.rng.integers(self.count or 1, size=[2, min(self.count, 2)])),
            "seeds": seeds,
            "num_nodes": np.array(sizes),
            "before": [before] * self.one_of([0, 1]),
            "seed": self.rng.integers(-9, 9, size=2),
            "src_types": src_types,
            "dst_types": dst_types,
            "fanouts": [self.one_of([-1, 0, 1, 2]) for _ in range(hops)],
            "latest": self.one_of([False, True]),
            "lists": 2 * hops,
        }

    def sample_non_edges(self):
        self.count %= 12
        graph = self._graph(self.rows + 4, self.one_of([self.rows + 4, self.other_rows + 3]))
        return graph | {
            "count": np.array(self.one_of([0, 5])),
            "loops": self.one_of([False, True]),
            "seed": self.rng.integers(-9, 9, size=2),
        }


def _ends(call):
    """The index lists, if the groups are theirs."""
    src, dst = call["src_index"].astype(np.int64), call["dst_index"].astype(np.int64)
    for groups, index, other in (call["src_groups"], src, dst), (call["dst_groups"], dst, src):
        _require_groups(groups, index, other)
    return src, dst


def _require_groups(groups, index, other):
    expected = groups_of(index, other, len(groups[0]) - 1)
    if not all(map(np.array_equal, groups, expected)) or np.any(
        (index < 0) | (index >= len(groups[0]) - 1)
    ):
        raise NoRightResultError


def _tensors(call):
    optional = "attention", "bias", "edge_key", "edge_value", "keep"
    given = {name: call[name] for name in ("query", "key", "value")}
    return given | {name: call[name][0] for name in optional if call[name]}


def graph_attention(with_shares, self_loops, **call):
    out, log_sums, shares = reference.attention(*_ends(call), self_loops, **_tensors(call))
    return out, log_sums, shares if with_shares else shares[:0]


def graph_attention_grad(output, log_sums, grad, of_shares, self_loops, **call):
    (src, dst), given = _ends(call), _tensors(call)
    _, own_log_sums, shares = reference.attention(src, dst, self_loops, **given)
    if not np.allclose(log_sums, own_log_sums, atol=1e-6):
        raise NoRightResultError
    src, dst = (
        np.concatenate([index, np.arange(len(output) * self_loops)]) for index in (src, dst)
    )
    query, keep = given["query"][dst], given.get("keep", 1)
    key, value = (given[name][src] + given.get(f"edge_{name}", 0) for name in ("key", "value"))
    direct, totals = of_shares or (0, 0)
    totals = totals + (grad * output).sum(axis=2)
    of_scores = (shares * (keep * (grad[dst] * value).sum(axis=2) + direct - totals[dst]))[
        ..., None
    ]
    of_query, of_key, of_value = (
        of_scores * key,
        of_scores * query,
        (shares * keep)[..., None] * grad[dst],
    )
    grads = {"bias": of_scores[..., 0]}
    if "attention" in given:
        slopes = of_scores * np.where(query + key > 0, 1, 0.2)
        of_query = of_key = slopes * given["attention"]
        grads["attention"] = (slopes * (query + key)).sum(axis=0)
    grads |= {"edge_key": of_key, "edge_value": of_value}
    for name, index, terms in (
        ("query", dst, of_query),
        ("key", src, of_key),
        ("value", src, of_value),
    ):
        np.add.at(grads.setdefault(name, np.zeros_like(given[name])), index, terms)
    return [grads[name] for name in given if name != "keep"]


def typed_products(x, out_size, kernel, src_index, dst_index, edge_type, transposed, **_):
    if transposed:
        src_index, dst_index, kernel = dst_index, src_index, kernel.transpose(0, 2, 1)
    out = np.zeros((out_size.item(), kernel.shape[2]))
    np.add.at(out, dst_index, np.einsum("ef,efu->eu", x[src_index], kernel[edge_type]))
    return [out]


def typed_products_kernel_grad(x, num_types, grad, src_index, dst_index, edge_type, **_):
    out = np.zeros((num_types.item(), x.shape[1], grad.shape[1]))
    np.add.at(out, edge_type, x[src_index, :, None] * grad[dst_index, None])
    return [out]


def _stream(*numbers):
    z = 0
    for number in numbers:
        z = (z + (int(number) + 1) * 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        z ^= z >> 31
    return z


def sample_neighbors(dst_index, dst_groups, seeds, exclude_edges, seed, fanouts, hops):
    lists = ([each] for each in (dst_index, *dst_groups, exclude_edges, seeds))
    sizes, nodes, _, *edges = sample_relations(
        *lists, None, [], seed, [0], [0], fanouts, False, hops
    )
    return [nodes, sizes, *edges]


def _sources(dst_index, starts, edge_numbers, neighbours):
    if sorted(edge_numbers) != list(range(len(dst_index))):
        raise NoRightResultError
    src = neighbours[np.argsort(edge_numbers)]
    _require_groups([starts, edge_numbers, neighbours], dst_index.astype(np.int64), src)
    return src


def _chosen(allowed, fanout, latest, *stream):
    count, chosen = len(allowed) if fanout < 0 else min(fanout, len(allowed)), []
    for k, last in enumerate(range(len(allowed) - count, len(allowed))):
        drawn = _stream(*stream, k) * (last + 1) >> 64
        chosen.append(last if latest or drawn in chosen else drawn)
    return allowed[sorted(chosen)]


def sample_relations(
    dst_index, starts, edge_numbers, neighbours, exclude_edges, seeds, num_nodes, before, seed,
    src_types, dst_types, fanouts, latest, lists,
):  # fmt: skip
    sources = list(map(_sources, dst_index, starts, edge_numbers, neighbours))
    nodes, sizes, all_edges = [each.tolist() for each in seeds], [], []
    roots = np.split(np.arange(sum(map(len, seeds))), np.cumsum([*map(len, seeds)])[:-1])
    roots = [each.tolist() for each in roots]
    for hop, fanout in enumerate(fanouts):
        known = [list(each) for each in nodes]
        for r, (s, d) in enumerate(zip(src_types, dst_types, strict=True)):
            all_edges.append([])
            for place, node in enumerate(known[d]):
                allowed = np.setdiff1d(np.flatnonzero(dst_index[r] == node), exclude_edges[r])
                allowed = allowed[allowed < before[0][roots[d][place], r]] if before else allowed
                for edge in _chosen(allowed, fanout, latest, *seed, hop * len(sources) + r, place):
                    other = sources[r][edge]
                    if s == d and other == node:
                        source = place
                    elif before or other not in nodes[s]:
                        source = len(nodes[s])
                        nodes[s].append(other)
                        roots[s].append(roots[d][place])
                    else:
                        source = nodes[s].index(other)
                    all_edges[-1].append((source, place, edge))
        sizes += map(len, nodes)
    ends = ([edge[part] for edge in edges] for part in range(3) for edges in all_edges)
    return [sizes, *nodes, *(roots if before else [[]] * len(roots)), *ends]


def sample_non_edges(count, seed, loops, **call):
    (src, dst), (num_src, num_dst) = (
        _ends(call),
        (len(call[f"{end}_groups"][0]) - 1 for end in ("src", "dst")),
    )
    avoided = range(0, num_src**2 * (num_src == num_dst and not loops), num_dst + 1)
    taken = {*(src * num_dst + dst), *avoided}
    pairs = range(num_src * num_dst)
    if len(pairs) <= 2 * (len(src) + num_dst):
        pairs = [pair for pair in pairs if pair not in taken]
    tries = (
        (pairs[_stream(*seed, i, k) * len(pairs) >> 64] for k in itertools.count())
        for i in range(count.item())
    )
    return np.divmod(
        np.array([next(pair for pair in each if pair not in taken) for each in tries], int), num_dst
    )
