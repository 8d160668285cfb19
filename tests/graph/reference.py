"""The graph ops in plain NumPy, sharing nothing with the kernels."""

import numpy as np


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


def attention(src, dst, self_loops, query, key, value, attention=None, bias=0, **per_message):
    """The output, each node's log-sum-exp and each message's shares, a node at a time."""
    counted = np.ones(len(src), bool)
    if self_loops:
        loops = np.arange(len(query))
        counted = np.concatenate([src != dst, np.ones(len(query), bool)])
        src, dst = np.concatenate([src, loops]), np.concatenate([dst, loops])
    keys, values = (
        x[src] + per_message.get(name, 0) for x, name in ((key, "edge_key"), (value, "edge_value"))
    )
    terms = query[dst] * keys
    if attention is not None:
        terms = attention * np.maximum(query[dst] + keys, 0.2 * (query[dst] + keys))
    scores = np.where(counted[:, None], terms.sum(axis=2) + bias, -np.inf)
    out, shares = np.zeros((*query.shape[:2], value.shape[2])), np.zeros_like(scores)
    log_sums = np.full(query.shape[:2], -np.inf)
    for node in np.unique(dst):
        own = dst == node
        log_sums[node] = np.logaddexp.reduce(scores[own], axis=0)
        shares[own] = np.exp(scores[own] - np.where(np.isneginf(log_sums[node]), 0, log_sums[node]))
        weights = shares[own] * (per_message["keep"][own] if "keep" in per_message else 1)
        out[node] = np.einsum("eh,ehv->hv", weights, values[own])
    return out, log_sums, shares
