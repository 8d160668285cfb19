"""Faiss's exact index, filled beforehand."""

import faiss
import numpy as np

from python.benchmarks.inputs import Array
from python.benchmarks.measure import Ways

to_numpy = np.asarray


def search(queries: Array, items: Array, targets: Array) -> Ways:
    index = faiss.IndexFlatIP(items.shape[1])
    index.add(items)
    yield "Faiss, flat index", lambda: index.search(queries, 20)[:1]


OPS = [search]
