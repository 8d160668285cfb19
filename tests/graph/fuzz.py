"""Random calls of the raw graph ops, and their right results. See tests/fuzz."""

import numpy as np
import tensorflow as tf

from tests.fuzz.draw import FLOATS, INDICES, Draw, NoRightResultError, reduce_rows

MESSAGE_OPS = ["add", "sub", "mul", "div", "left", "right"]
REDUCE_OPS = ["sum", "mean", "max", "min"]
CHOICES = {"message_op": MESSAGE_OPS, "reduce_op": REDUCE_OPS, "reversed": [False, True]}


def groups_of(index, other_end, nodes):
    order = np.argsort(index, kind="stable")
    starts = np.searchsorted(index[order], np.arange(nodes + 1))
    return [array.astype(np.uint32) for array in (starts, order, other_end[order])]


class Calls(Draw):
    def _edges(self):
        src, dst = self.indices(self.rows, self.count), self.indices(self.other_rows, self.count)
        # A Graph has the groups of both ends, but a raw op also takes those of one.
        grouped = self.one_of([(), ("src", "dst"), (), ("src", "dst"), ("src",), ("dst",)])
        return {
            "src_index": src,
            "src_groups": groups_of(src, dst, self.rows) if "src" in grouped else [],
            "dst_index": dst,
            "dst_groups": groups_of(dst, src, self.other_rows) if "dst" in grouped else [],
        }

    def send_recv(self):
        return self._edges() | {
            "x": self.floats(self.rows, self.width, dtype=self.one_of(FLOATS + INDICES)),
            "out_size": np.array(self.other_rows),
            "reduce_op": self.one_of(REDUCE_OPS),
            "with_counts": self.one_of([False, True]),
        }

    def propagate(self):
        self.other_rows, self.dtype = self.rows, self.wide
        self.widen_long_sums_of_quotients()
        flags = {name: self.one_of([False, True]) for name in ("self_loops", "transposed")}
        return self._edges() | flags | {"x": self.floats(self.rows, self.width)}

    def send_recv_mean_grad(self):
        grad = self.floats(self.other_rows, self.width)
        return self._edges() | {"grad": grad, "num_src": np.array(self.rows)}

    def send_recv_extreme_grad(self):
        grad, result = self.floats(2, self.other_rows, self.width)
        x = self.floats(self.rows, self.width)
        return self._edges() | {"grad": grad, "x": x, "result": result}

    def group_edges(self):
        lists = {name: value for name, value in self._edges().items() if name.endswith("index")}
        return lists | {"num_src": np.array(self.rows), "num_dst": np.array(self.other_rows)}

    def _messages(self):
        """Arguments that the two ops share, and data for each end and for the edges."""
        columns = self.one_of([0, 1, 2, 5, 18])
        at_src, at_dst = (
            self.floats(rows, columns, min(self.width, 20), dtype=self.wide)
            for rows in (self.rows, self.other_rows)
        )
        at_edges = self.floats(self.count, columns)
        shared = self._edges() | {
            "message_op": self.one_of(MESSAGE_OPS),
            "winners": self.one_of([[], [], [at_src[::-1], at_edges[::-1], at_dst[::-1]]]),
        }
        shared["winners_op"] = self.one_of(MESSAGE_OPS[:4]) if shared["winners"] else "add"
        return shared, at_src, at_edges, at_dst

    def send_ue_recv(self):
        shared, at_src, at_edges, at_dst = self._messages()
        backward = self.one_of([False, True])
        return shared | {
            "x": at_dst if backward else at_src,
            "y": at_edges,
            "out_size": np.array(self.rows if backward else self.other_rows),
            "reversed": backward,
            "reduce_op": "sum" if backward or shared["winners"] else self.one_of(REDUCE_OPS),
        }

    def send_uv(self):
        shared, at_src, _, at_dst = self._messages()
        return shared | {"x": at_src, "y": at_dst, "T": tf.as_dtype(self.dtype)}

    def _destinations(self):
        return {name: value for name, value in self._edges().items() if name.startswith("dst")}

    def edge_softmax(self):
        scores = self.floats(self.count, self.width, dtype=self.wide)
        return self._destinations() | {"scores": scores, "out_size": np.array(self.other_rows)}

    def edge_softmax_grad(self):
        shares, grad = self.floats(2, self.count, self.width, dtype=self.wide)
        at_nodes = self.floats(self.other_rows, self.width, dtype=self.wide)
        return self._destinations() | {"shares": shares, "grad": grad, "log_sums_grad": at_nodes}


def _ends(num_src, num_dst, src_index, src_groups, dst_index, dst_groups):
    ends = (src_index, dst_index, num_src, src_groups), (dst_index, src_index, num_dst, dst_groups)
    for index, other_end, nodes, groups in ends:
        if groups and not all(map(np.array_equal, groups, groups_of(index, other_end, nodes))):
            raise NoRightResultError
    inside = all(np.all((index >= 0) & (index < nodes)) for index, _, nodes, _ in ends)
    if not inside and (src_groups or dst_groups):
        raise NoRightResultError
    assert inside
    return src_index.astype(np.int64), dst_index.astype(np.int64)


def _column(values, like):
    return values.reshape(-1, *[1] * (like.ndim - 1))


def propagate(x, self_loops, transposed, **edges):
    src, dst = _ends(len(x), len(x), **edges)
    np.add.at(matrix := np.zeros([len(x)] * 2), (dst, src), 1)
    if self_loops:
        np.fill_diagonal(matrix, 1)
    scales = np.where(matrix.any(axis=1), matrix.sum(axis=1) ** -0.5, 0)
    matrix *= np.outer(scales, scales)
    return [np.tensordot(matrix.T if transposed else matrix, x, 1)]


def send_recv(x, out_size, reduce_op, with_counts, **edges):
    src, dst = _ends(len(x), out_size.item(), **edges)
    out = reduce_rows(x[src], dst, out_size.item(), reduce_op)
    counts = np.bincount(dst, minlength=len(out))
    if x.dtype.kind == "i" and reduce_op in ("sum", "mean"):  # Integers wrap.
        np.add.at(sums := np.zeros(out.shape, np.int64), dst, x[src])
        divisors = _column(np.maximum(counts, 1), sums) if reduce_op == "mean" else 1
        out = ((sums - np.fmod(sums, divisors)) // divisors).astype(x.dtype)
    return out, counts if with_counts else np.zeros(0)


def send_recv_mean_grad(grad, num_src, **edges):
    src, dst = _ends(num_src.item(), len(grad), **edges)
    return [reduce_rows(grad[dst] / _column(np.bincount(dst)[dst], grad), src, num_src.item())]


def send_recv_extreme_grad(grad, x, result, **edges):
    src, dst = _ends(len(x), len(grad), **edges)
    return [reduce_rows(grad[dst] * (x[src] == result[dst]), src, len(x))]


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
    return [reduce_rows(kept, receivers, out_size.item(), reduce_op)]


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
    sums = reduce_rows(np.exp(scores), dst, out_size.item())
    return np.exp(scores) / sums[dst], np.log(sums)


def edge_softmax_grad(shares, grad, log_sums_grad, **edges):
    dst = _destinations(len(log_sums_grad), **edges)
    totals = reduce_rows(shares * grad, dst, len(log_sums_grad))
    return [shares * (grad + (log_sums_grad - totals)[dst])]
