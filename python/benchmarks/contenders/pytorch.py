"""The best compositions of PyTorch ops that we know."""

import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from python.benchmarks.inputs import Array
from python.benchmarks.measure import FTRL_SETTINGS, SparseRows, Step, Ways

warnings.filterwarnings("ignore", "Sparse")
torch.set_flush_denormal(True)  # As TensorFlow does.


def to_numpy(result: Tensor) -> Array | SparseRows:
    if result.is_sparse:
        return SparseRows(result.indices()[0].numpy(), result.values().numpy(), len(result))
    array: Array = result.detach().float().numpy()
    return array


def _tensors(*arrays: Array) -> list[Tensor]:
    """Copies, since NumPy does not align its memory to cache lines as PyTorch does."""
    return [torch.tensor(array) for array in arrays]


def ways(
    functions: dict[str, Callable[..., Tensor]], floats: Sequence[Array], upstream: Array | None
) -> Ways:
    leaves = [leaf.requires_grad_(upstream is not None) for leaf in _tensors(*floats)]
    grad = None if upstream is None else torch.tensor(upstream)

    def as_step(function: Callable[..., Tensor]) -> Step:
        def step() -> list[Tensor]:
            output = function(*leaves)
            gradients = () if grad is None else torch.autograd.grad(output, leaves, grad)
            return [output, *(g.coalesce() if g.is_sparse else g for g in gradients)]

        return step

    return ((f"PyTorch, {name}", as_step(function)) for name, function in functions.items())


def _csr(src: Tensor, dst: Tensor, nodes: int) -> Tensor:
    starts = torch.nn.functional.pad(torch.bincount(dst, minlength=nodes).cumsum(0), (1, 0))
    columns = src[dst.argsort(stable=True)]
    return torch.sparse_csr_tensor(starts, columns, torch.ones(len(src)), (nodes, nodes))


def _products(matrix: Callable[[], Tensor], reduce: str) -> dict[str, Callable[..., Tensor]]:
    """Naming the reduction, even a sum, takes another kernel."""
    named = {"CSR reduce": lambda x: torch.sparse.mm(matrix(), x, reduce)}
    return named | {"CSR": lambda x: torch.sparse.mm(matrix(), x)} if reduce == "sum" else named


def send(x: Array, src: Array, dst: Array, upstream: Array, reduce: str, gradient: bool) -> Ways:
    senders, receivers = _tensors(src, dst)

    def scatter(x: Tensor) -> Tensor:
        messages = x.index_select(0, senders)
        if reduce == "sum":
            return torch.zeros_like(x).index_add_(0, receivers, messages)
        ends = receivers[:, None].expand_as(messages)
        return torch.zeros_like(x).scatter_reduce_(0, ends, messages, "amax", include_self=False)

    products = _products(lambda: _csr(senders, receivers, len(x)), reduce)
    functions = {f"sort and {name}": product for name, product in products.items()}
    return ways(functions | {"scatter": scatter}, [x], upstream if gradient else None)


def grouped(x: Array, src: Array, dst: Array, upstream: Array, reduce: str, gradient: bool) -> Ways:
    senders, receivers = _tensors(src, dst)
    by_sender = senders.argsort()  # Columns rise within each row of a proper CSR matrix.
    matrix = _csr(senders[by_sender], receivers[by_sender], len(x))
    return ways(_products(lambda: matrix, reduce), [x], upstream if gradient else None)


def bag(
    table: Array, ids: Array, offsets: Array, upstream: Array, gradient: bool, **_: Array
) -> Ways:
    rows, starts = _tensors(ids, offsets)

    def fbgemm(table: Tensor) -> Tensor:
        return embedding_bag(rows, table, starts, mode="sum", sparse=True)

    return ways({"FBGEMM": fbgemm}, [table], upstream if gradient else None)


def _mix_slots(ids: Tensor, blocks: int, rows: int) -> Tensor:
    """The "mix" hash with seed 0, as `[blocks, ids]`, in int64 arithmetic that wraps."""
    word = 2**32 - 1

    def fold(z: Tensor, bits: int) -> Tensor:
        return z ^ (z >> bits) & (2 ** (64 - bits) - 1)

    z = ids * (0x9E3779B97F4A7C15 - 2**64) + (0xE220A8397B1DCDAF - 2**64)
    z = fold(fold(z, 30) * (0xBF58476D1CE4E5B9 - 2**64), 27) * (0x94D049BB133111EB - 2**64)
    z = fold(z, 31)
    high = z >> 32 & word
    x = (z + torch.arange(blocks)[:, None] * (high | 1)) & word
    x = (x ^ x >> 16) * 0x85EBCA6B & word
    x = (x ^ x >> 13) * 0xC2B2AE35 & word
    return (x * rows + (high * rows >> 32)) >> 32


def hashed_bag(
    table: Array, ids: Array, offsets: Array, bag_of: Array, upstream: Array, gradient: bool
) -> Ways:
    keys, starts, owners = _tensors(ids, offsets, bag_of)
    (bags, dim), block = upstream.shape, table[0].size
    blocks = dim // block

    def fbgemm(pool: Tensor) -> Tensor:
        slots = _mix_slots(keys, blocks, len(pool)).flatten()
        all_starts = (torch.arange(blocks)[:, None] * len(keys) + starts).flatten()
        sums = embedding_bag(slots, pool.view(-1, block), all_starts, mode="sum")
        return sums.view(blocks, bags, block).transpose(0, 1).reshape(bags, dim)

    def scatter(pool: Tensor) -> Tensor:
        vectors = pool.index_select(0, _mix_slots(keys, blocks, len(pool)).T.flatten())
        return torch.zeros(bags, dim).index_add_(0, owners, vectors.view(-1, dim))

    return ways({"FBGEMM": fbgemm, "scatter": scatter}, [table], upstream if gradient else None)


def ftrl(rows: Array, grad: Array, indices: Array) -> Ways:
    lr, l1, l2 = FTRL_SETTINGS.values()
    state = [torch.ones(int(rows), grad.shape[1]) for _ in range(3)]
    all_grads, all_rows = _tensors(grad, indices)

    def step() -> list[Tensor]:
        unique, place = torch.unique(all_rows, return_inverse=True)
        g = torch.zeros(len(unique), grad.shape[1]).index_add_(0, place, all_grads)
        var, old_accum, linear = (tensor.index_select(0, unique) for tensor in state)
        accum = torch.addcmul(old_accum, g, g)
        root = accum.sqrt()
        linear += g - (root - old_accum.sqrt()) / lr * var
        var = (linear.clamp(-l1, l1) - linear) / (root / lr + 2 * l2)
        for tensor, value in zip(state, (var, accum, linear), strict=True):
            tensor.index_copy_(0, unique, value)
        return state

    yield "PyTorch, gather and scatter", step


def adam(rows: Array, grad: Array, indices: Array) -> Ways:
    table = torch.zeros(int(rows), grad.shape[1], requires_grad=True)
    optimizer = torch.optim.SparseAdam([table], 0.1, eps=1e-7)
    values, places = _tensors(grad, indices[None])

    def step() -> list[Tensor]:
        table.grad = torch.sparse_coo_tensor(places, values, table.shape)
        optimizer.step()
        return [table]

    yield "PyTorch, SparseAdam", step


def cast(x: Array, to: str) -> Ways:
    def add_noise(x: Tensor) -> Tensor:
        if to == "int8":
            return torch.rand_like(x).add_(x).floor_().clamp_(-128, 127).to(torch.int8)
        bits = torch.randint(2**16, x.shape, dtype=torch.int32).add_(x.view(torch.int32))
        return bits.bitwise_right_shift_(16).to(torch.int16).view(torch.bfloat16)

    return ways({"add noise": add_noise}, [x], None)


def rank(x: Array, table: Array, blocks: Array, upstream: Array, gradient: bool) -> Ways:
    cells, ranks = torch.tensor(table), table.shape[1] // 2

    def product_by_block(x: Tensor, blocks: Tensor) -> Tensor:
        own, other, rows = cells[:, :1], cells[:, 1::2], cells[:, 2::2].flatten()
        block = torch.where((own > 0) & (other > 0), (own - 1) * ranks + other - 1, ranks**2)
        counts = torch.bincount(block.flatten(), minlength=ranks**2)[: ranks**2].tolist()
        pairs = block.flatten().argsort()[: sum(counts)]
        parts = zip(
            x.index_select(0, rows[pairs]).split(counts), blocks.chunk(ranks**2), strict=True
        )
        products = torch.cat([gathered @ weights for gathered, weights in parts])
        return torch.zeros(upstream.shape).index_add_(0, pairs // ranks, products)

    return ways({"product by block": product_by_block}, [x, blocks], upstream if gradient else None)


OPS = [send, grouped, bag, hashed_bag, ftrl, adam, cast, rank]
