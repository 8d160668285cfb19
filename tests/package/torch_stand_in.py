"""Writes what the PyTorch halves of docs/tutorials/from_pytorch.md write, with NumPy alone."""

import numpy as np

CLICKS = {
    "embed.embedding_bags.users.weight": (1000, 16),
    "embed.embedding_bags.products.weight": (500, 8),
    "hidden.weight": (64, 32),
    "hidden.bias": (64,),
    "score.weight": (1, 64),
    "score.bias": (1,),
}
TOPICS = {
    "first.att_src": (1, 4, 8),
    "first.att_dst": (1, 4, 8),
    "first.bias": (32,),
    "first.lin.weight": (32, 16),
    "second.lin_l.weight": (3, 32),
    "second.lin_l.bias": (3,),
    "second.lin_r.weight": (3, 32),
    "x": (50, 16),
}
BAGS = {"user": [[7], [999]], "item": [[3], [4]], "seen": [[10, 11, 499], []]}


def linear(saved, name, x):
    return x @ saved[f"{name}.weight"].T + saved.get(f"{name}.bias", 0)


def mean(rows):
    return rows.sum(0) / max(len(rows), 1)


def clicks_answer(saved):
    users, products = (
        saved[f"embed.embedding_bags.{name}.weight"] for name in ("users", "products")
    )
    joined = [
        np.concatenate([users[user].sum(0), mean(products[item]), mean(products[seen])])
        for user, item, seen in zip(*BAGS.values(), strict=True)
    ]
    return linear(saved, "score", linear(saved, "hidden", np.array(joined)).clip(0))


def topics_answer(saved):
    (src, dst), nodes = saved["edge_index"], range(len(saved["x"]))
    heads = linear(saved, "first.lin", saved["x"]).reshape(len(nodes), 4, 8)
    as_src, as_dst = ((heads * saved[f"first.att_{end}"]).sum(-1) for end in ("src", "dst"))

    def attend(node):
        senders = [*src[(dst == node) & (src != node)], node]
        scores = as_src[senders] + as_dst[node]
        weights = np.exp(np.maximum(scores, 0.2 * scores))
        return np.einsum("eh,ehc->hc", weights / weights.sum(0), heads[senders]).ravel()

    hidden = (np.array([attend(node) for node in nodes]) + saved["first.bias"]).clip(0)
    means = np.array([mean(hidden[src[dst == node]]) for node in nodes])
    return linear(saved, "second.lin_l", means) + linear(saved, "second.lin_r", hidden)


def write(rng):
    clicks, topics = (
        {name: rng.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}
        for shapes in (CLICKS, TOPICS)
    )
    for name, bags in BAGS.items():
        clicks[f"{name}.values"] = [value for bag in bags for value in bag]
        clicks[f"{name}.lengths"] = [len(bag) for bag in bags]
    topics["edge_index"] = rng.integers(50, size=(2, 200))
    np.savez("clicks.npz", answer=clicks_answer(clicks), **clicks)
    np.savez("topics.npz", answer=topics_answer(topics), **topics)
