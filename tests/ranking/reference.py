"""Rank attention and its table in plain NumPy, sharing nothing with the kernels."""

import numpy as np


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


def whole_pages(x, ranks, mask, param, upstream):
    """The output for `[B, L, F]`, and the gradients of `x` and `param`. It builds no table."""
    max_rank = round((len(param) / x.shape[2]) ** 0.5)
    blocks = param.reshape(max_rank, max_rank, x.shape[2], -1)
    out, x_grad, grad = np.zeros(upstream.shape), np.zeros(x.shape), np.zeros(blocks.shape)
    for page, rank in enumerate(ranks):
        shown = np.flatnonzero(mask[page] & (rank >= 1) & (rank <= max_rank))
        for item in shown:
            for other in shown:
                pair = rank[item] - 1, rank[other] - 1
                out[page, item] += x[page, other] @ blocks[pair]
                x_grad[page, other] += blocks[pair] @ upstream[page, item]
                grad[pair] += np.outer(x[page, other], upstream[page, item])
    return out, x_grad, grad.reshape(param.shape)
