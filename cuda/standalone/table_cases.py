"""Lookups, and a collection's whole step."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from bridge import Kernels
from comparison import Comparison, Step, differentiable_cases, into, zipf
from optimizer_cases import sparse_adam
from torch import Tensor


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


def hashed_bag(run: Kernels, scale: float) -> Iterator[Comparison]:
    for block in (16, 1):
        yield from _hashed_bag(run, scale, block)
    bags, table = int(8192 * scale), torch.randn(int(2_000_000 * scale), 64)
    ids, offsets = zipf(30 * bags, len(table)), 30 * torch.arange(bags)
    yield Comparison(
        "plain bag",
        1,
        4 * 64 * (len(ids) + bags) + 8 * len(ids),
        into(run, "plain_bag", table, ids, offsets, out=torch.empty(bags, 64)),
        {
            "embedding_bag": lambda: [
                torch.nn.functional.embedding_bag(ids, table, offsets, mode="sum")
            ]
        },
    )


def _hashed_bag(run: Kernels, scale: float, block: int) -> Iterator[Comparison]:
    bags, dim, rows = int(8192 * scale), 64, int(2**20 * scale) // block
    blocks, lengths = dim // block, torch.randint(20, 41, [bags])
    offsets, bag_of = lengths.cumsum(0) - lengths, torch.repeat_interleave(lengths)
    ids = zipf(len(bag_of), 2_000_000)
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
    forward = into(run, "bag", pool, ids, offsets, out=torch.empty_like(grad))
    yield from differentiable_cases(
        f"hashed bag, blocks of {block}",
        3,
        (moved, moved),
        forward,
        backward,
        [embedding_bag, gather_and_index_add],
        [pool],
        grad,
    )


def packed(run: Kernels, scale: float) -> Iterator[Comparison]:
    for bits in 8, 4:
        yield from _packed(run, scale, bits)


def _packed(run: Kernels, scale: float, bits: int) -> Iterator[Comparison]:
    bags, table = int(8192 * scale), torch.randn(int(2_000_000 * scale), 64)
    ids, offsets = zipf(30 * bags, len(table)), 30 * torch.arange(bags)
    rows = torch.empty(len(table), 8 * bits + bits, dtype=torch.uint8)
    pack, copy = into(run, f"pack{bits}", table, out=rows), torch.empty_like(table)
    ops = torch.ops.quantized
    theirs = (
        ops.embedding_bag_byte_rowwise_offsets
        if bits == 8
        else ops.embedding_bag_4bit_rowwise_offsets
    )

    def is_within_a_step() -> bool:
        each = torch.arange(len(table))
        steps = (table.amax(1) - table.amin(1)) / (2**bits - 1)
        return bool(((theirs(pack()[0], each, each) - table).abs().amax(1) <= steps).all())

    moved = table.nbytes + rows.nbytes
    peers: dict[str, Step] = {"copy, by bandwidth": lambda: [copy.copy_(table)]}
    yield Comparison(
        f"packing as int{bits}",
        None,
        moved,
        pack,
        peers,
        is_within_a_step,
        moved / (2 * table.nbytes),
    )
    yield Comparison(
        f"int{bits} bag",
        None,
        len(ids) * (rows.shape[1] + 8) + 4 * 64 * bags,
        into(run, f"packed_bag{bits}", rows, ids, offsets, out=torch.empty(bags, 64)),
        {"quantized embedding_bag": lambda: [theirs(rows, ids, offsets)]},
    )


def collection(run: Kernels, scale: float) -> Iterator[Comparison]:
    for tables, length in (26, 1), (8, 20):
        yield from _collection(run, scale, tables, length)


def _collection(run: Kernels, scale: float, count: int, length: int) -> Iterator[Comparison]:
    rows, examples, dim = int(100_000 * scale), int(4096 * scale), 32
    ids = torch.stack([zipf(examples * length, rows) for _ in range(count)])
    initial, grad = torch.randn(count * rows, dim), torch.randn(examples, count * dim)
    tables, out = initial.clone(), torch.empty_like(grad)
    momentum, velocity = torch.ones(2, *tables.shape)
    bag = partial(torch.nn.functional.embedding_bag, mode="sum", sparse=True)

    def ours() -> list[Tensor]:
        run("collection", tables, ids, out)
        run("collection_adam", tables, ids, grad, momentum, velocity)
        return [out, tables]

    def step_of(parts: int, look_up: Callable[[list[Tensor]], Tensor]) -> Step:
        whole = initial.clone()
        weights = [part.detach().requires_grad_() for part in whole.chunk(parts)]
        optimizer = sparse_adam(weights)

        def step() -> list[Tensor]:
            optimizer.zero_grad()
            (vectors := look_up(weights)).backward(grad)
            optimizer.step()
            return [vectors.detach(), whole]

        return step

    def apart(weights: list[Tensor]) -> Tensor:
        return torch.cat(
            [bag(own.view(examples, -1), w) for own, w in zip(ids, weights, strict=True)], 1
        )

    firsts = rows * torch.arange(count)[:, None]

    def joined(weights: list[Tensor]) -> Tensor:
        bags = (ids + firsts).view(count, examples, length).transpose(0, 1).reshape(-1, length)
        return bag(bags, weights[0]).view(examples, -1)

    peers = {
        "a bag for each, SparseAdam": step_of(count, apart),
        "one joined table, SparseAdam": step_of(1, joined),
    }
    moved = ids.numel() * (8 * dim + 16) + 24 * dim * len((ids + firsts).unique())
    yield Comparison(f"a step of {count} tables, bags of {length}", 3, moved, ours, peers)
