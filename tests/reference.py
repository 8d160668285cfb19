"""Each op as a plain NumPy loop that shares nothing with the kernels."""

import numpy as np

WORD, HALF_WORD = 2**64, 2**32


def _scramble(z):
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % WORD
    z = (z ^ z >> 27) * 0x94D049BB133111EB % WORD
    return z ^ z >> 31


def slot(id_, block, rows, hash="mix", seed=0):
    id_ = int(id_)
    if hash == "linear":
        return (9824516537 * id_ + 57857966300227 * block + 104729) % WORD % 117130198221199 % rows
    golden = 0x9E3779B97F4A7C15
    high, low = divmod(_scramble((id_ * golden + _scramble((seed + golden) % WORD)) % WORD), 2**32)
    x = (low + block * (high | 1)) % HALF_WORD
    x = (x ^ x >> 16) * 0x85EBCA6B % HALF_WORD
    x = (x ^ x >> 13) * 0xC2B2AE35 % HALF_WORD
    return (x * HALF_WORD + high) * rows // WORD


def positions(id_, pool_shape, dim, **hashing):
    rows, block = (*pool_shape, 1)[:2]
    slots = [slot(id_, j, rows, **hashing) for j in range(-(-dim // block))]
    return np.array([slots[col // block] * block + col % block for col in range(dim)], np.int64)


def hashed_bag(pool, ids, offsets, upstream, combiner, weights=None, padding_id=None, **hashing):
    """The output, the pool's gradient and the details, summed in the type of `pool`."""
    flat, dim = pool.reshape(-1), upstream.shape[-1]
    weights = np.ones(len(ids), pool.dtype) if weights is None else weights
    out, grad = np.zeros((len(offsets), dim), pool.dtype), np.zeros_like(flat)
    details = {
        "offset2bag": np.zeros(len(ids), np.int64),
        "bag_size": np.zeros(len(offsets), np.int64),
        "hashed_idx": np.full((len(ids), dim), -1),
        "max_indices": np.full(out.shape, -1) if combiner == "max" else None,
    }
    for bag, (begin, end) in enumerate(zip(offsets, [*offsets[1:], len(ids)], strict=False)):
        members = [i for i in range(begin, end) if ids[i] != padding_id]
        details["offset2bag"][begin:end] = bag
        details["bag_size"][bag] = len(members)
        for i in members:
            details["hashed_idx"][i] = positions(ids[i], pool.shape, dim, **hashing)
        where = details["hashed_idx"][members]
        if members and combiner == "max":
            winners = where[np.argmax(flat[where], axis=0), np.arange(dim)]
            out[bag], details["max_indices"][bag] = flat[winners], winners
            np.add.at(grad, winners, upstream[bag])
            continue
        shares = weights[members]
        divisor = {"mean": shares.sum(), "sqrtn": np.sqrt((shares**2).sum())}.get(combiner, 1)
        if divisor != 0:
            for share, at in zip(shares, where, strict=True):
                out[bag] += share * flat[at]
                np.add.at(grad, at, share / divisor * upstream[bag])
            out[bag] /= divisor
    return out, grad.reshape(pool.shape), details


def ftrl(var, accum, linear, grad, indices, lr, l1=0, l2=0, lr_power=-0.5, l2_shrinkage=0):
    var, accum, linear = (np.array(state, np.float64) for state in (var, accum, linear))
    for row in set(indices):
        g = np.asarray(grad, np.float64)[np.asarray(indices) == row].sum(axis=0)
        before = accum[row] ** -lr_power
        accum[row] += g * g
        after = accum[row] ** -lr_power
        linear[row] += g + 2 * l2_shrinkage * var[row] - (after - before) / lr * var[row]
        moved = (np.sign(linear[row]) * l1 - linear[row]) / (after / lr + 2 * l2)
        var[row] = np.where(np.abs(linear[row]) > l1, moved, 0)
    return var, accum, linear


def _reduce_messages(messages, dst, reduce_op, upstream, ties):
    """The output, and the gradient of each message."""
    out, grad = np.zeros(upstream.shape), np.zeros(messages.shape)
    for node in np.unique(dst):
        arrived = messages[dst == node]
        out[node] = getattr(np, reduce_op)(arrived, axis=0)
        shares = arrived == out[node] if reduce_op in ("max", "min") else np.ones(arrived.shape)
        if reduce_op == "mean" or (ties == "split" and reduce_op != "sum"):
            shares = shares / np.maximum(shares.sum(axis=0), 1)
        grad[dst == node] = shares * upstream[node]
    return out, grad


def _to_nodes(per_edge, index, like):
    sums = np.zeros(like.shape)
    np.add.at(sums, index, _unbroadcast(per_edge, like))
    return sums


def _unbroadcast(grad, like):
    kept = like.shape + (1,) * (grad.ndim - like.ndim)
    axes = tuple(axis for axis in range(1, grad.ndim) if kept[axis] == 1)
    return grad.sum(axis=axes).reshape(len(grad), *like.shape[1:])


def _combine(left, op, right):
    """The messages, and their derivatives by each operand."""
    right = right.reshape(right.shape + (1,) * (left.ndim - right.ndim))
    left, right = np.broadcast_arrays(left, right)
    if op == "div":
        return left / right, 1 / right, -left / right**2
    sign = -1 if op == "sub" else 1
    return (left * right, right, left) if op in ("mul", "dot") else (left + sign * right, 1, sign)


def send_recv(x, src, dst, reduce_op, upstream, ties="all"):
    """The output and the gradient of `x`."""
    out, grad = _reduce_messages(x[src], dst, reduce_op, upstream, ties)
    return out, _to_nodes(grad, src, x)


def send_ue_recv(x, y, src, dst, message_op, reduce_op, upstream, ties="all"):
    """The output and the gradients of `x` and `y`."""
    messages, by_x, by_y = _combine(x[src], message_op, y)
    out, grad = _reduce_messages(messages, dst, reduce_op, upstream, ties)
    return out, _to_nodes(grad * by_x, src, x), _unbroadcast(grad * by_y, y)


def send_uv(x, y, src, dst, message_op, upstream):
    messages, by_x, by_y = _combine(x[src], message_op, y[dst])
    grad = np.broadcast_to(upstream, messages.shape)
    out = messages.sum(axis=-1, keepdims=True) if message_op == "dot" else messages
    return out, _to_nodes(grad * by_x, src, x), _to_nodes(grad * by_y, dst, y)


def edge_softmax(scores, dst, upstream):
    out, grad = np.zeros(scores.shape), np.zeros(scores.shape)
    for edges in (dst == node for node in np.unique(dst)):
        out[edges] = shares = np.exp(scores[edges] - np.logaddexp.reduce(scores[edges]))
        grad[edges] = shares * (upstream[edges] - (shares * upstream[edges]).sum(axis=0))
    return out, grad


def rank_offset(pages, ranks, max_rank):
    table = np.full((len(pages), 2 * max_rank + 1), -1)
    for item in range(len(pages)):
        for other in np.flatnonzero(pages == pages[item]):
            if 1 <= ranks[item] <= max_rank and 1 <= ranks[other] <= max_rank:
                table[item, 0] = ranks[item]
                table[item, 2 * ranks[other] - 1 : 2 * ranks[other] + 1] = ranks[other], other
    return table


def rank_attention(x, table, param, upstream):
    """The output, the gradients of `x` and `param`, and the gathered rows."""
    max_rank, features = table.shape[1] // 2, x.shape[1]
    out, x_grad, param_grad = np.zeros(upstream.shape), np.zeros(x.shape), np.zeros(param.shape)
    gathered = np.zeros((len(x), max_rank, features))
    for item, (own, *pairs) in enumerate(table):
        for k, (rank, row) in enumerate(zip(pairs[::2], pairs[1::2], strict=True)):
            if own >= 1 and rank >= 1:
                first = ((own - 1) * max_rank + rank - 1) * features
                block = slice(first, first + features)
                out[item] += x[row] @ param[block]
                x_grad[row] += param[block] @ upstream[item]
                param_grad[block] += np.outer(x[row], upstream[item])
                gathered[item, k] = x[row]
    return out, x_grad, param_grad, gathered.reshape(len(x), max_rank * features)


def cast_to_int(x, random, dtype):
    """`x` is float64, in which every step here is exact."""
    magnitude = np.minimum(np.abs(np.nan_to_num(x, nan=0)), 2.0**40)
    low = np.floor(magnitude)
    rounded = low + (random < np.floor((magnitude - low) * 2.0**32))
    return np.clip(np.copysign(rounded, x), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def cast_to_half(x, random, dtype):
    """Finds the neighbours in a sorted list of all the target's finite magnitudes."""
    with np.errstate(invalid="ignore"):
        grid = np.arange(2**15, dtype=np.uint16).view(dtype).astype(np.float64)
    grid = grid[np.isfinite(grid)]
    magnitude = np.minimum(np.abs(np.nan_to_num(x)), grid[-1])
    low = np.minimum(np.searchsorted(grid, magnitude, side="right") - 1, len(grid) - 2)
    fraction = (magnitude - grid[low]) / (grid[low + 1] - grid[low])
    rounded = grid[low + (random < np.floor(fraction * 2.0**32))]
    return np.where(np.isfinite(x), np.copysign(rounded, x), x)
