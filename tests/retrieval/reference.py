"""Plain NumPy, with every score at once."""

import itertools

import numpy as np


def softmax_loss(queries, items, targets, upstream, log_q=None, item_ids=None, temperature=1.0):
    """The losses, the logarithms of the denominators, and the gradients of the three floats."""
    log_q = np.zeros(len(items)) if log_q is None else log_q
    item_ids = np.arange(len(items)) if item_ids is None else item_ids
    losses, log_sums = np.zeros((2, len(queries)))
    of_queries, of_items, of_log_q = (np.zeros(x.shape) for x in (queries, items, log_q))
    for b in np.flatnonzero(targets >= 0):
        is_target = np.arange(len(items)) == targets[b]
        logits = items @ queries[b] / temperature - log_q
        logits[(item_ids == item_ids[targets[b]]) & ~is_target] = -np.inf
        log_sums[b] = np.logaddexp.reduce(logits)
        losses[b] = log_sums[b] - logits[targets[b]]
        of_logits = upstream[b] * (np.exp(logits - log_sums[b]) - is_target)
        of_queries[b] = of_logits @ items / temperature
        of_items += np.outer(of_logits, queries[b]) / temperature
        of_log_q -= of_logits
    return losses, log_sums, of_queries, of_items, of_log_q


def top_k(queries, items, k, excluded=None):
    scores, indices = np.full((len(queries), k), -np.inf), np.full((len(queries), k), -1)
    for b, query in enumerate(queries):
        own = items @ query
        order = np.argsort(-own, kind="stable")
        best = order[~np.isin(order, [] if excluded is None else excluded[b])][:k]
        scores[b, : len(best)], indices[b, : len(best)] = own[best], best
    return scores, indices


def sequence_attention(query, key, value, splits, upstream, causal, scale, activation):
    """The output, the logarithms of the denominators, and the gradients of the three floats."""
    out, log_sums = np.zeros(value.shape), np.zeros(query.shape[:2])
    of_query, of_key, of_value = (np.zeros(x.shape) for x in (query, key, value))
    for begin, end in itertools.pairwise(splits):
        for place in range(begin, end):
            seen = slice(begin, place + 1 if causal else end)
            scores = scale * np.einsum("hc,thc->th", query[place], key[seen])
            of_weights = np.einsum("hv,thv->th", upstream[place], value[seen])
            if activation == "softmax":
                log_sums[place] = np.logaddexp.reduce(scores)
                weights = np.exp(scores - log_sums[place])
                of_scores = weights * (of_weights - (weights * of_weights).sum(0))
            else:
                sigmoid = 1 / (1 + np.exp(-scores))
                weights = scores * sigmoid
                of_scores = of_weights * (sigmoid + weights * (1 - sigmoid))
            out[place] = np.einsum("th,thv->hv", weights, value[seen])
            of_value[seen] += weights[..., None] * upstream[place]
            of_query[place] = scale * np.einsum("th,thc->hc", of_scores, key[seen])
            of_key[seen] += scale * of_scores[..., None] * query[place]
    return out, log_sums, of_query, of_key, of_value
