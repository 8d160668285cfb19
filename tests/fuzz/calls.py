"""Valid random calls of every raw op, as NumPy arrays and attributes."""

import numpy as np
import tensorflow as tf

HALVES = [np.float16, tf.bfloat16.as_numpy_dtype]
WIDE = [np.float32, np.float64]
FLOATS = HALVES + WIDE
INDICES = [np.int32, np.int64]
MESSAGE_OPS = ["add", "sub", "mul", "div", "left", "right"]
REDUCE_OPS = ["sum", "mean", "max", "min"]


def groups_of(index, other_end, nodes):
    order = np.argsort(index, kind="stable")
    starts = np.searchsorted(index[order], np.arange(nodes + 1))
    return [array.astype(np.uint32) for array in (starts, order, other_end[order])]


class Draw:
    """A method for each op. One instance makes one call."""

    def __init__(self, rng):
        self.rng = rng
        self.dtype = self.one_of(FLOATS)
        self.wide = np.float64 if self.dtype == np.float64 else np.float32
        self.width = self.one_of([0, 1, 3, 16, 17, 150])
        self.rows, self.other_rows = rng.integers(1, 7, size=2)
        # Now and then enough for chunks and threads.
        self.count = 2500 if rng.random() < 0.003 else rng.integers(12)

    def one_of(self, choices):
        return choices[self.rng.integers(len(choices))]

    def floats(self, *shape, dtype=None):
        """Powers of two: most arithmetic on them is exact, and they often tie."""
        values = np.array([-2, -1, -0.5, 0.5, 1, 2, 4], dtype or self.dtype)
        return np.array(values[self.rng.integers(len(values), size=shape)])

    def indices(self, end, *shape, low=0):
        return np.array(self.rng.integers(low, end, size=shape), self.one_of(INDICES))

    def edges(self):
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
        return self.edges() | {
            "x": self.floats(self.rows, self.width, dtype=self.one_of(FLOATS + INDICES)),
            "out_size": np.array(self.other_rows),
            "reduce_op": self.one_of(REDUCE_OPS),
            "with_counts": self.one_of([False, True]),
        }

    def send_recv_mean_grad(self):
        grad = self.floats(self.other_rows, self.width)
        return self.edges() | {"grad": grad, "num_src": np.array(self.rows)}

    def send_recv_extreme_grad(self):
        grad, result = self.floats(2, self.other_rows, self.width)
        x = self.floats(self.rows, self.width)
        return self.edges() | {"grad": grad, "x": x, "result": result}

    def group_edges(self):
        lists = {name: value for name, value in self.edges().items() if name.endswith("index")}
        return lists | {"num_src": np.array(self.rows), "num_dst": np.array(self.other_rows)}

    def _messages(self):
        """Arguments that the two ops share, and data for each end and for the edges."""
        columns = self.one_of([0, 1, 2, 5, 18])
        at_src, at_dst = (
            self.floats(rows, columns, min(self.width, 20), dtype=self.wide)
            for rows in (self.rows, self.other_rows)
        )
        at_edges = self.floats(self.count, columns)
        shared = self.edges() | {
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
        return {name: value for name, value in self.edges().items() if name.startswith("dst")}

    def edge_softmax(self):
        scores = self.floats(self.count, self.width, dtype=self.wide)
        return self._destinations() | {"scores": scores, "out_size": np.array(self.other_rows)}

    def edge_softmax_grad(self):
        shares, grad = self.floats(2, self.count, self.width, dtype=self.wide)
        at_nodes = self.floats(self.other_rows, self.width, dtype=self.wide)
        return self._destinations() | {"shares": shares, "grad": grad, "log_sums_grad": at_nodes}

    def _pool(self):
        """Its shape, and the attributes that place ids in it."""
        hash_, seed = self.one_of([("mix", 0), ("mix", 7), ("linear", 0), ("none", 0)])
        rows = self.one_of([self.rows, 300])
        shapes = [(rows,), (rows, 3), (rows, 16)] if hash_ != "none" else [(rows, self.width)]
        return self.one_of(shapes), {"hash": hash_, "seed": seed, "dim": self.width}

    def _ids(self, *shape):
        padding = self.one_of([[], [np.array(0)]])
        return {"ids": self.indices(self.rows, *shape), "padding_id": padding}

    def _bags(self, combiners=("sum", "mean", "sqrtn", "max", "single")):
        """Their arguments, and the shape that they give the result."""
        combiner, count = self.one_of(combiners), self.other_rows
        if self.one_of([False, True]):
            shape = (count, self.count // 3)
            bags = self._ids(*shape) | {"offsets": [], "combiner": combiner}
            return bags, shape if combiner == "single" else shape[:1]
        offsets = np.sort(self.indices(self.count + 1, count))
        offsets[0] = 0
        if combiner == "single":
            offsets = np.arange(self.count)
        return self._ids(self.count) | {"offsets": [offsets], "combiner": combiner}, offsets.shape

    def _weighted(self, bags):
        wanted = bags["combiner"] != "max" and self.one_of([False, True])
        weights = [self.floats(*bags["ids"].shape, dtype=self.wide)] if wanted else []
        return bags | {"per_id_weights": weights}

    def hashed_bag(self):
        shape, hashing = self._pool()
        return self._weighted(self._bags()[0]) | hashing | {"weights": self.floats(*shape)}

    def resource_hashed_bag(self):
        return self.hashed_bag() | {"T": tf.as_dtype(self.dtype)}

    def hashed_bag_grad(self):
        (shape, hashing), (bags, result) = self._pool(), self._bags(("sum", "mean", "sqrtn"))
        if self.count > 100 and self.dtype == np.float32 and bags["combiner"] != "sum":
            # Hundreds of equal quotients round one way, so a right float32 sum drifts past 1e-5.
            self.dtype = self.wide = np.float64
        grad = self.floats(*result, self.width)
        return self._weighted(bags) | hashing | {"grad": grad, "pool_shape": np.array(shape)}

    def hashed_bag_max_grad(self):
        shape, size = np.array([self.rows, self.one_of([1, 3, 16])]), (self.count, self.width)
        winners = self.indices(shape.prod(), *size, low=-1).astype(np.int64)
        return {"grad": self.floats(*size), "pool_shape": shape, "max_indices": winners}

    def hashed_bag_dots(self):
        (shape, hashing), (bags, result) = self._pool(), self._bags(("sum", "single"))
        floats = {"weights": self.floats(*shape), "grad": self.floats(*result, self.width)}
        return bags | hashing | floats | {"Tdots": tf.as_dtype(self.wide)}

    resource_hashed_bag_dots = hashed_bag_dots

    def bag_sizes(self):
        return self._bags()[0]

    def hashed_positions(self):
        shape, hashing = self._pool()
        return self._ids(self.count) | hashing | {"pool_shape": np.array(shape)}

    def _sparse_step(self, dtype):
        return {
            "var": self.floats(self.rows, self.width, dtype=dtype),
            "grad": self.floats(self.count, self.width, dtype=dtype),
            "indices": self.indices(self.rows, self.count),
        }

    def sparse_apply_ftrl(self):
        accum, linear = self.floats(2, self.rows, self.width, dtype=self.wide)
        settings = {
            name: np.abs(self.floats(dtype=self.wide))
            for name in ("lr", "l1", "l2", "l2_shrinkage")
        }
        settings["lr_power"] = np.array(self.one_of([-0.5, -0.25, 0]), self.wide)
        return self._sparse_step(self.wide) | settings | {"accum": abs(accum), "linear": linear}

    def _philox(self):
        key, counter = (self.rng.integers(2**64, size=n, dtype=np.uint64) for n in (1, 2))
        return {"key": key, "counter": counter}

    def sparse_apply_rowwise_adagrad(self):
        settings = {name: np.abs(self.floats(dtype=np.float64)) for name in ("lr", "epsilon")}
        accum = abs(self.floats(self.rows, dtype=np.float32))
        return self._sparse_step(self.dtype) | settings | self._philox() | {"accum": accum}

    def nearest_cast(self):
        x = 100 * self.rng.standard_normal((self.count, self.width), np.float32)
        targets = [np.int8, np.uint8, np.int16, np.int32] + HALVES * (self.dtype in WIDE)
        return {"x": x.astype(self.dtype), "dtype": tf.as_dtype(self.one_of(targets))}

    def stochastic_cast(self):
        return self.nearest_cast() | self._philox()

    def _ranked(self, *names):
        items, max_rank, features = min(self.count, 300), self.one_of([1, 3]), self.rows
        table = self.indices(max_rank + 1, items, 2 * max_rank + 1, low=-1)
        table[:, 2::2] = self.indices(max(items, 1), items, max_rank)
        shapes = {
            "x": (items, features),
            "grad": (items, self.width),
            "rank_param": (max_rank**2 * features, self.width),
        }
        return {"rank_offset": table} | {name: self.floats(*shapes[name]) for name in names}

    def rank_attention(self):
        return self._ranked("x", "rank_param")

    def rank_attention_input_grad(self):
        return self._ranked("grad", "rank_param")

    def rank_attention_param_grad(self):
        return self._ranked("x", "grad")

    def make_rank_offset(self):
        order = self.rng.permutation(24)[: self.count]
        pages, ranks = (part.astype(self.one_of(INDICES)) for part in np.divmod(order, 6))
        return {"page_ids": pages, "ranks": ranks, "max_rank": self.one_of([1, 3])}
