"""Each op's inputs, our calls, and the best ways we know to do the same in PyTorch."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from bridge import Kernels
from torch import Tensor

Step = Callable[[], Sequence[Tensor]]
warnings.filterwarnings("ignore", "Sparse")


@dataclass
class Race:
    name: str
    target: float
    bytes_moved: int
    """The least that the op can read and write: gathered rows, indices and results."""
    ours: Step
    peers: dict[str, Step]
    check: Callable[[], bool] | None = None
    peer_share: float = 1
    """Our bytes over the peer's, where the ratio is of bandwidths."""

    def agrees(self) -> bool:
        if self.check:
            return self.check()
        ours = self.ours()
        return all(
            _close(*pair) for peer in self.peers.values() for pair in zip(ours, peer(), strict=True)
        )


def _close(ours: Tensor, theirs: Tensor) -> bool:
    """Loose enough for PyTorch's float32 atomics on a run of 100,000 entries."""
    return bool((ours - theirs).abs().max() <= 1e-3 * theirs.abs().max())


def _zipf(count: int, size: int) -> Tensor:
    """Ids whose frequency falls as 1 / rank, scattered over [0, size)."""
    return torch.randperm(size)[(size ** torch.rand(count, dtype=torch.float64)).long() - 1]


def _both(first: Step, second: Step) -> Step:
    return lambda: [*first(), *second()]


def _with_autograd(function: Callable[..., Tensor], inputs: list[Tensor], grad: Tensor) -> Step:
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    return lambda: [out := function(*leaves), *torch.autograd.grad(out, leaves, grad)]


def _differentiable_races(
    name: str,
    target: float,
    bytes_moved: tuple[int, int],
    forward: Step,
    backward: Step,
    peers: Sequence[Callable[..., Tensor]],
    inputs: list[Tensor],
    grad: Tensor,
) -> Iterator[Race]:
    def call(peer: Callable[..., Tensor]) -> list[Tensor]:
        return [peer(*inputs)]

    yield Race(name, target, bytes_moved[0], forward, {p.__name__: partial(call, p) for p in peers})
    trained = {peer.__name__: _with_autograd(peer, inputs, grad) for peer in peers}
    yield Race("  with gradient", target, sum(bytes_moved), _both(forward, backward), trained)


def _into(run: Kernels, op: str, *inputs: Tensor, out: Tensor) -> Step:
    def step() -> list[Tensor]:
        run(op, *inputs, out)
        return [out]

    return step


def send_recv(run: Kernels, scale: float) -> Iterator[Race]:
    nodes, edges, width = int(200_000 * scale), int(2_000_000 * scale), 64
    x, grad = torch.randn(2, nodes, width)
    src, dst = torch.randint(nodes, [edges]), _zipf(edges, nodes)
    moved = 4 * width * (edges + nodes)

    def gather_and_index_add(x: Tensor) -> Tensor:
        return torch.zeros_like(x).index_add_(0, dst, x.index_select(0, src))

    forward = _into(run, "send", x, src, dst, out=torch.empty_like(x))
    backward = _into(run, "send", grad, dst, src, out=torch.empty_like(x))
    both_moved = (moved + 16 * edges,) * 2
    yield from _differentiable_races(
        "send and receive, unsorted",
        2,
        both_moved,
        forward,
        backward,
        [gather_and_index_add],
        [x],
        grad,
    )

    def grouped(x: Tensor, senders: Tensor, receivers: Tensor) -> tuple[Step, Step]:
        # CSR wants distinct columns, so neither side gets repeated edges.
        keys = torch.unique(receivers * nodes + senders)
        starts = torch.searchsorted(keys, torch.arange(nodes + 1) * nodes).int()
        columns = (keys % nodes).int()
        matrix = torch.sparse_csr_tensor(starts, columns, torch.ones(len(keys)), (nodes, nodes))
        ours = _into(run, "send_grouped", x, starts, columns, out=torch.empty_like(x))
        return ours, lambda: [torch.sparse.mm(matrix, x)]

    distinct = len(torch.unique(dst * nodes + src))
    moved = 4 * (width + 1) * (distinct + nodes)
    (forward, csr), (backward, csr_back) = grouped(x, src, dst), grouped(grad, dst, src)
    yield Race("send and receive, grouped", 1, moved, forward, {"CSR sparse.mm": csr})
    yield Race(
        "  with gradient",
        1,
        2 * moved,
        _both(forward, backward),
        {"CSR sparse.mm": _both(csr, csr_back)},
    )


def attention(run: Kernels, scale: float) -> Iterator[Race]:
    nodes, edges, heads = int(200_000 * scale), int(2_000_000 * scale), 8
    x, grad = torch.randn(2, nodes, heads, 8)
    scores, scores_grad = torch.randn(2, edges, heads)
    index = src, dst = torch.randint(nodes, [edges]), _zipf(edges, nodes)

    def gather_and_index_add(x: Tensor, weights: Tensor) -> Tensor:
        return torch.zeros_like(x).index_add_(0, dst, x.index_select(0, src) * weights[:, :, None])

    moved = 4 * (64 * (edges + nodes) + heads * edges) + 16 * edges
    yield from _differentiable_races(
        "messages weighted by head",
        2,
        (moved, 2 * moved),
        _into(run, "weighted", x, *index, scores, out=torch.empty_like(x)),
        _both(
            _into(run, "weighted_back", grad, *index, scores, out=torch.empty_like(x)),
            _into(run, "dots", x, *index, grad, out=torch.empty_like(scores)),
        ),
        [gather_and_index_add],
        [x, scores],
        grad,
    )

    zeros, shares = torch.zeros(nodes, heads), torch.empty_like(scores)

    def scatter_softmax(scores: Tensor) -> Tensor:
        ends = dst[:, None].expand_as(scores)
        largest = zeros.scatter_reduce(0, ends, scores.detach(), "amax", include_self=False)
        powers = (scores - largest.index_select(0, dst)).exp()
        return powers / zeros.index_add(0, dst, powers).index_select(0, dst)

    yield from _differentiable_races(
        "edge softmax",
        2,
        (8 * edges * (heads + 1), 4 * edges * (3 * heads + 2)),
        _into(run, "softmax", zeros.clone(), *index, scores, out=shares),
        _into(
            run, "softmax_grad", zeros, *index, shares, scores_grad, out=torch.empty_like(scores)
        ),
        [scatter_softmax],
        [scores],
        scores_grad,
    )


def _mix_slots(ids: Tensor, blocks: int, rows: int) -> Tensor:
    """The "mix" hash with seed 0, as `[ids, blocks]`, in int64 arithmetic that wraps."""
    word = 2**32 - 1

    def shift(z: Tensor, bits: int) -> Tensor:
        return (z >> bits) & (2 ** (64 - bits) - 1)

    z = ids * (0x9E3779B97F4A7C15 - 2**64) + (0xE220A8397B1DCDAF - 2**64)
    z = (z ^ shift(z, 30)) * (0xBF58476D1CE4E5B9 - 2**64)
    z = (z ^ shift(z, 27)) * (0x94D049BB133111EB - 2**64)
    z = (z ^ shift(z, 31))[:, None]
    high = shift(z, 32)
    x = (z + torch.arange(blocks) * (high | 1)) & word
    x = (x ^ x >> 16) * 0x85EBCA6B & word
    x = (x ^ x >> 13) * 0xC2B2AE35 & word
    return (x * rows + (high * rows >> 32)) >> 32


def hashed_bag(run: Kernels, scale: float) -> Iterator[Race]:
    for block in (16, 1):
        yield from _hashed_bag(run, scale, block)
    bags, table = int(8192 * scale), torch.randn(int(2_000_000 * scale), 64)
    ids, offsets = _zipf(30 * bags, len(table)), 30 * torch.arange(bags)
    yield Race(
        "plain bag",
        1,
        4 * 64 * (len(ids) + bags) + 8 * len(ids),
        _into(run, "plain_bag", table, ids, offsets, out=torch.empty(bags, 64)),
        {
            "embedding_bag": lambda: [
                torch.nn.functional.embedding_bag(ids, table, offsets, mode="sum")
            ]
        },
    )


def _hashed_bag(run: Kernels, scale: float, block: int) -> Iterator[Race]:
    bags, dim, rows = int(8192 * scale), 64, int(2**20 * scale) // block
    blocks, lengths = dim // block, torch.randint(20, 41, [bags])
    offsets, bag_of = lengths.cumsum(0) - lengths, torch.repeat_interleave(lengths)
    ids = _zipf(len(bag_of), 2_000_000)
    pool, grad = torch.randn(rows, block), torch.randn(bags, dim)
    block_offsets = (torch.arange(blocks)[:, None] * len(ids) + offsets).flatten()

    def embedding_bag(pool: Tensor) -> Tensor:
        slots = _mix_slots(ids, blocks, rows).T.flatten()
        sums = torch.nn.functional.embedding_bag(slots, pool, block_offsets, mode="sum")
        return sums.view(blocks, bags, block).transpose(0, 1).reshape(bags, dim)

    def gather_and_index_add(pool: Tensor) -> Tensor:
        vectors = pool.index_select(0, _mix_slots(ids, blocks, rows).flatten()).view(-1, dim)
        return torch.zeros(bags, dim).index_add_(0, bag_of, vectors)

    touched, values = torch.empty(rows, dtype=torch.int64), torch.empty_like(pool)

    def backward() -> list[Tensor]:
        # Made dense to compare with the peers', which counts against us.
        count = run("bag_grad", grad, ids, offsets, touched, values)
        return [torch.zeros_like(pool).index_copy_(0, touched[:count], values[:count])]

    moved = len(ids) * (4 * dim + 8) + grad.nbytes
    forward = _into(run, "bag", pool, ids, offsets, out=torch.empty_like(grad))
    yield from _differentiable_races(
        f"hashed bag, blocks of {block}",
        3,
        (moved, moved),
        forward,
        backward,
        [embedding_bag, gather_and_index_add],
        [pool],
        grad,
    )


def _summed_by_row(grad: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    unique, place = torch.unique(indices, return_inverse=True)
    return unique, torch.zeros(len(unique), grad.shape[1]).index_add_(0, place, grad)


def ftrl(run: Kernels, scale: float) -> Iterator[Race]:
    rows, count, width = int(2_000_000 * scale), int(200_000 * scale), 16
    lr, l1, l2 = 0.5, 0.25, 0.125  # As in torch_bridge.cu.
    grad, indices = torch.randn(count, width), _zipf(count, rows)
    our_state, their_state = torch.ones(2, 3, rows, width)

    def ours() -> list[Tensor]:
        run("ftrl", *our_state, grad, indices)
        return list(our_state)

    def gather_and_scatter() -> list[Tensor]:
        unique, g = _summed_by_row(grad, indices)
        var, accum, linear = their_state[:, unique]
        new_accum = torch.addcmul(accum, g, g)
        root = new_accum.sqrt()
        linear = linear + g - (root - accum.sqrt()) / lr * var
        var = (linear.clamp(-l1, l1) - linear) / (root / lr + 2 * l2)
        their_state[:, unique] = torch.stack([var, new_accum, linear])
        return list(their_state)

    moved = grad.nbytes + indices.nbytes + 24 * width * len(indices.unique())
    yield Race("FTRL", 3, moved, ours, {"gather_and_scatter": gather_and_scatter})


def adam(run: Kernels, scale: float) -> Iterator[Race]:
    rows, count, width = int(2_000_000 * scale), int(200_000 * scale), 16
    lr, epsilon, beta_1, beta_2 = 0.5, 1e-7, 0.9, 0.999  # As in torch_bridge.cu.
    grad, indices = torch.randn(count, width), _zipf(count, rows)
    our_state, their_state = torch.ones(2, 3, rows, width)

    def ours() -> list[Tensor]:
        run("adam", *our_state, grad, indices)
        return list(our_state)

    def gather_and_scatter() -> list[Tensor]:
        unique, g = _summed_by_row(grad, indices)
        var, momentum, velocity = their_state[:, unique]
        momentum, velocity = momentum.lerp(g, 1 - beta_1), velocity.lerp(g * g, 1 - beta_2)
        var = var.addcdiv(momentum, velocity.sqrt() + epsilon, value=-lr)
        their_state[:, unique] = torch.stack([var, momentum, velocity])
        return list(their_state)

    moved = grad.nbytes + indices.nbytes + 24 * width * len(indices.unique())
    yield Race("Adam", 2, moved, ours, {"gather_and_scatter": gather_and_scatter})


def rowwise_adagrad(run: Kernels, scale: float) -> Iterator[Race]:
    rows, count, width = int(2_000_000 * scale), int(200_000 * scale), 64
    lr, epsilon = 0.5, 1e-8  # As in torch_bridge.cu.
    grad, indices = torch.randn(count, width), _zipf(count, rows)
    (our_var, var), (our_accum, accum) = torch.zeros(2, rows, width), torch.zeros(2, rows)

    def ours() -> list[Tensor]:
        run("adagrad", our_var, our_accum, grad, indices)
        return [our_var, our_accum]

    def index_add() -> list[Tensor]:
        unique, g = _summed_by_row(grad, indices)
        accum.index_add_(0, unique, g.square().mean(1))
        return [
            var.index_add_(0, unique, g / (accum[unique, None].sqrt() + epsilon), alpha=-lr),
            accum,
        ]

    moved = grad.nbytes + indices.nbytes + 8 * (width + 1) * len(indices.unique())
    yield Race("row-wise Adagrad", 3, moved, ours, {"index_add": index_add})


def rank_attention(run: Kernels, scale: float) -> Iterator[Race]:
    pages, ranks, features, units = int(5334 * scale), 3, 128, 64
    items = pages * ranks
    x, grad = torch.randn(items, features), torch.randn(items, units)
    blocks = torch.randn(ranks * ranks * features, units)
    on_page = torch.randperm(items).view(pages, ranks)
    table = torch.empty(items, 2 * ranks + 1, dtype=torch.int64)
    table[on_page, 0] = table[:, 1::2] = torch.arange(ranks) + 1
    table[on_page, 2::2] = on_page[:, None]

    def pairs() -> tuple[Tensor, Tensor]:
        return ((table[:, :1] - 1) * ranks + table[:, 1::2] - 1).flatten(), table[:, 2::2].flatten()

    def multiply_then_gather(x: Tensor, blocks: Tensor) -> Tensor:
        block, row = pairs()
        products = (x @ blocks.view(-1, features, units).transpose(0, 1).flatten(1)).view(-1, units)
        return products.index_select(0, row * ranks**2 + block).view(items, ranks, units).sum(1)

    def scatter_then_multiply(x: Tensor, blocks: Tensor) -> Tensor:
        block, row = pairs()
        places = torch.arange(items * ranks) // ranks * ranks**2 + block
        spread = torch.zeros(items * ranks**2, features).index_add_(
            0, places, x.index_select(0, row)
        )
        return spread.view(items, -1) @ blocks

    forward = _into(run, "rank", x, table, blocks, out=torch.empty_like(grad))
    backward = _both(
        _into(run, "rank_input_grad", grad, table, blocks, out=torch.empty_like(x)),
        _into(run, "rank_blocks_grad", x, table, grad, out=torch.empty_like(blocks)),
    )
    moved = ranks * x.nbytes + grad.nbytes + table.nbytes
    yield from _differentiable_races(
        "rank attention",
        2,
        (moved, 2 * moved),
        forward,
        backward,
        [multiply_then_gather, scatter_then_multiply],
        [x, blocks],
        grad,
    )


def stochastic_cast(run: Kernels, scale: float) -> Iterator[Race]:
    x = torch.rand(int(2**26 * scale)) * 100
    copy = torch.empty_like(x)

    def unbiased(cast: Step) -> bool:
        error = cast()[0].float() - x
        return bool(error.abs().max() < 1 and error.mean().abs() < 0.005)

    for name in ("int8", "bfloat16"):
        out = torch.empty_like(x, dtype=getattr(torch, name))
        cast, moved = _into(run, f"cast_{name}", x, out=out), x.nbytes + out.nbytes
        peers: dict[str, Step] = {"copy, by bandwidth": lambda: [copy.copy_(x)]}
        yield Race(
            f"stochastic cast to {name}",
            0.7,
            moved,
            cast,
            peers,
            partial(unbiased, cast),
            moved / (2 * x.nbytes),
        )


WORKLOADS = {
    work.__name__: work
    for work in (
        send_recv,
        attention,
        hashed_bag,
        ftrl,
        adam,
        rowwise_adagrad,
        rank_attention,
        stochastic_cast,
    )
}
