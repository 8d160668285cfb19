"""The hashes and the hashed bag in plain NumPy, sharing nothing with the kernels."""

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


def unpacked(packed, bits, dim=None):
    """The values of a packed table, and each row's scale and bias, in float64."""
    packed = np.asarray(packed)
    assert packed.shape[1] >= bits
    factors = packed[:, -bits:].copy().view("<f4" if bits == 8 else "<f2").astype(np.float64)
    codes = packed[:, :-bits]
    if bits == 4:
        codes = np.stack([codes % 16, codes // 16], axis=2).reshape(len(codes), 2 * codes.shape[1])
    scale, bias = factors[:, :1], factors[:, 1:]
    return codes[:, :dim] * scale + bias, scale, bias


def packed(table, bits):
    table, factor = np.asarray(table, np.float32), np.float32 if bits == 8 else np.float16
    rows = []
    for row in table:
        low, high = (row.min(), row.max()) if row.size else (np.float32(0),) * 2
        bias = np.float32(factor(low))
        scale = np.float32(factor((high - bias) / np.float32(2**bits - 1)) or bits == 4)
        codes = np.clip(np.rint((row - bias) / (scale or np.inf)), 0, 2**bits - 1).astype(np.uint8)
        if bits == 4:
            codes = codes[0::2] + 16 * np.append(codes, np.uint8([0] * (len(row) % 2)))[1::2]
        rows.append([*codes, *np.array([scale, bias], factor).view(np.uint8)])
    return np.array(rows, np.uint8).reshape(len(table), -(-table.shape[1] * bits // 8) + bits)
