"""What each raw op must return, or leave in its variables, for any input that it accepts.

Floats arrive as float64. A function raises `ForgedGraphError` where no result is the right one.
"""

import functools

import numpy as np
import reference
import tensorflow as tf
from calls import groups_of


class ForgedGraphError(Exception):
    """Groups that pass the kernel's bounds checks, but do not describe the edges."""


def _ends(num_src, num_dst, src_index, src_groups, dst_index, dst_groups):
    ends = (src_index, dst_index, num_src, src_groups), (dst_index, src_index, num_dst, dst_groups)
    for index, other_end, nodes, groups in ends:
        if groups and not all(map(np.array_equal, groups, groups_of(index, other_end, nodes))):
            raise ForgedGraphError
    inside = all(np.all((index >= 0) & (index < nodes)) for index, _, nodes, _ in ends)
    if not inside and (src_groups or dst_groups):
        raise ForgedGraphError
    assert inside
    return src_index.astype(np.int64), dst_index.astype(np.int64)


def _reduce(messages, index, size, reduce_op="sum"):
    out = np.zeros((size, *messages.shape[1:]))
    for node in np.unique(index):
        out[node] = getattr(np, reduce_op)(messages[index == node], axis=0)
    return out


def _column(values, like):
    return values.reshape(-1, *[1] * (like.ndim - 1))


def send_recv(x, out_size, reduce_op, with_counts, **edges):
    src, dst = _ends(len(x), out_size.item(), **edges)
    out = _reduce(x[src], dst, out_size.item(), reduce_op)
    counts = np.bincount(dst, minlength=len(out))
    if x.dtype.kind == "i" and reduce_op in ("sum", "mean"):  # Integers wrap.
        np.add.at(sums := np.zeros(out.shape, np.int64), dst, x[src])
        divisors = _column(np.maximum(counts, 1), sums) if reduce_op == "mean" else 1
        out = ((sums - np.fmod(sums, divisors)) // divisors).astype(x.dtype)
    return out, counts if with_counts else np.zeros(0)


def send_recv_mean_grad(grad, num_src, **edges):
    src, dst = _ends(num_src.item(), len(grad), **edges)
    return [_reduce(grad[dst] / _column(np.bincount(dst)[dst], grad), src, num_src.item())]


def send_recv_extreme_grad(grad, x, result, **edges):
    src, dst = _ends(len(x), len(grad), **edges)
    return [_reduce(grad[dst] * (x[src] == result[dst]), src, len(x))]


def group_edges(src_index, dst_index, num_src, num_dst):
    src, dst = _ends(num_src.item(), num_dst.item(), src_index, [], dst_index, [])
    return [src, *groups_of(src, dst, num_src.item()), dst, *groups_of(dst, src, num_dst.item())]


def _combine(left, op, right):
    left, right = np.broadcast_arrays(left, right)
    if op in ("left", "right"):
        return left if op == "left" else right
    functions = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
    return functions[op](left, right)


def _keep_winners(messages, winners, winners_op, src, dst):
    if not winners:
        return messages
    x, y, result = winners
    return np.where(_combine(x[src], winners_op, y[:, :, None]) == result[dst], messages, 0)


def send_ue_recv(x, y, out_size, message_op, reduce_op, reversed, winners, winners_op, **edges):
    order = slice(None, None, -1 if reversed else 1)
    ends = _ends(*(len(x), out_size.item())[order], **edges)
    senders, receivers = ends[order]
    messages = _combine(x[senders], message_op, y[:, :, None])
    kept = _keep_winners(messages, winners, winners_op, *ends)
    return [_reduce(kept, receivers, out_size.item(), reduce_op)]


def send_uv(x, y, message_op, winners, winners_op, **edges):
    src, dst = _ends(len(x), len(y), **edges)
    messages = _combine(x[src], message_op, y[dst])
    return [_keep_winners(messages, winners, winners_op, src, dst).sum(axis=2)]


def _destinations(size, dst_index, dst_groups):
    """The softmax does not read a group's neighbours."""
    groups = [*dst_groups[:2], np.sort(dst_index)] if dst_groups else []
    return _ends(size, size, dst_index, [], dst_index, groups)[1]


def edge_softmax(scores, out_size, **edges):
    dst = _destinations(out_size.item(), **edges)
    sums = _reduce(np.exp(scores), dst, out_size.item())
    return np.exp(scores) / sums[dst], np.log(sums)


def edge_softmax_grad(shares, grad, log_sums_grad, **edges):
    dst = _destinations(len(log_sums_grad), **edges)
    totals = _reduce(shares * grad, dst, len(log_sums_grad))
    return [shares * (grad + (log_sums_grad - totals)[dst])]


_positions_of_id = functools.lru_cache(4096)(reference.positions)


def hashed_positions(pool_shape, ids, padding_id, dim, hash, seed):
    rows, block = (*map(int, pool_shape), 1)[:2]
    dim = block if hash == "none" else dim
    positions = np.full((ids.size, dim), -1)
    for i, id_ in enumerate(ids.ravel().tolist()):
        if id_ in padding_id:
            continue
        if hash == "none":
            assert 0 <= id_ < rows
            positions[i] = id_ * block + np.arange(block)
        else:
            positions[i] = _positions_of_id(id_, (rows, block), dim, hash=hash, seed=seed % 2**64)
    return [positions.reshape(*ids.shape, dim)]


class _Bags:
    def __init__(self, ids, padding_id, offsets, combiner, per_id_weights=(), **hashing):
        if offsets:
            self.shape, lengths = offsets[0].shape, np.diff(offsets[0], append=ids.size)
        else:
            self.shape = ids.shape if combiner == "single" else ids.shape[:-1]
            lengths = 1 if combiner == "single" else ids.shape[-1]
        self.count = int(np.prod(self.shape))
        self.bag_of = np.repeat(np.arange(self.count), lengths)
        assert len(self.bag_of) == ids.size
        self.kept = ~np.isin(ids.ravel(), padding_id)
        weights = self.kept * (per_id_weights[0].ravel() if per_id_weights else 1.0)
        divisors = {"mean": self.sums(weights), "sqrtn": np.sqrt(self.sums(weights**2))}
        divisor = divisors.get(combiner, np.ones(self.count))[self.bag_of]
        self.shares = np.where(divisor == 0, 0, weights / divisor)[:, None]
        self._positions = functools.partial(
            hashed_positions, ids=ids.ravel(), padding_id=padding_id, **hashing
        )

    def positions(self, pool_shape):
        return self._positions(pool_shape)[0]

    def sums(self, per_id):
        return _reduce(per_id, self.bag_of, self.count)

    def for_each_id(self, grad):
        return grad.reshape(self.count, grad.shape[-1])[self.bag_of]


def _gather(pool, positions):
    return np.append(pool, 0)[positions]


def hashed_bag(weights, **arguments):
    bags = _Bags(**arguments)
    positions = bags.positions(weights.shape)
    vectors, dim = _gather(weights, positions), positions.shape[1]
    if arguments["combiner"] != "max":
        return bags.sums(bags.shares * vectors).reshape(*bags.shape, dim), np.zeros((0, dim))
    winners = np.full((bags.count, dim), -1)
    for bag in np.unique(bags.bag_of[bags.kept]):
        members = bags.kept & (bags.bag_of == bag)
        winners[bag] = positions[members][vectors[members].argmax(axis=0), np.arange(dim)]
    return _gather(weights, winners).reshape(*bags.shape, dim), winners


def hashed_bag_max_grad(grad, pool_shape, max_indices):
    block, used = (*pool_shape, 1)[1], max_indices.ravel() >= 0
    row_of, columns = np.divmod(max_indices.ravel()[used], block)
    rows, places = np.unique(row_of, return_inverse=True)
    values = np.zeros((len(rows), block))
    np.add.at(values, (places, columns), grad.ravel()[used])
    return rows, values


def hashed_bag_grad(grad, pool_shape, **arguments):
    bags = _Bags(**arguments)
    terms = bags.shares * bags.for_each_id(grad)
    return hashed_bag_max_grad(terms, pool_shape, bags.positions(pool_shape))


def hashed_bag_dots(weights, grad, **arguments):
    bags = _Bags(**arguments)
    return [(_gather(weights, bags.positions(weights.shape)) * bags.for_each_id(grad)).sum(axis=1)]


resource_hashed_bag, resource_hashed_bag_dots = hashed_bag, hashed_bag_dots


def bag_sizes(**arguments):
    bags = _Bags(**arguments)
    return bags.bag_of, bags.sums(bags.kept)


sparse_apply_ftrl = reference.ftrl


def sparse_apply_rowwise_adagrad(var, accum, grad, indices, lr, epsilon, key, counter):
    table = var.reshape(len(accum), -1 if var.size else 0).copy()
    sums = _reduce(grad.reshape(len(indices), table.shape[1]), indices, len(accum))
    accum = accum + (sums**2).sum(axis=1) / max(table.shape[1], 1)
    table[indices] -= (lr * sums / (np.sqrt(accum)[:, None] + epsilon))[indices]
    return table.reshape(var.shape), accum


def nearest_cast(x, dtype):
    if dtype.is_integer:
        return [np.clip(np.rint(x), dtype.min, dtype.max)]
    largest = float(dtype.max)
    return [np.where(np.isinf(x), x, np.clip(x, -largest, largest)).astype(dtype.as_numpy_dtype)]


def stochastic_cast(x, key, counter, dtype):
    random = tf.raw_ops.StatelessRandomUniformFullIntV2(
        shape=[x.size], key=key, counter=np.append(counter, np.uint64(0))[:2], alg=1, dtype="uint32"
    )
    cast = reference.cast_to_int if dtype.is_integer else reference.cast_to_half
    return [cast(x, random.numpy().reshape(x.shape), dtype.as_numpy_dtype)]


def rank_attention(x, rank_offset, rank_param):
    upstream = np.zeros((len(x), rank_param.shape[1]))
    return reference.rank_attention(x, rank_offset, rank_param, upstream)[:1]


def rank_attention_input_grad(grad, rank_offset, rank_param):
    x = np.zeros((len(grad), len(rank_param) // (rank_offset.shape[1] // 2) ** 2))
    return reference.rank_attention(x, rank_offset, rank_param, grad)[1:2]


def rank_attention_param_grad(x, rank_offset, grad):
    blocks = np.zeros(((rank_offset.shape[1] // 2) ** 2 * x.shape[1], grad.shape[1]))
    return reference.rank_attention(x, rank_offset, blocks, grad)[2:3]


def make_rank_offset(page_ids, ranks, max_rank):
    return [reference.rank_offset(page_ids, ranks, max_rank)]
