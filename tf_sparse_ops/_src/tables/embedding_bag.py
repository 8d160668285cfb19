"""Embedding bags over a plain table."""

from __future__ import annotations

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.tables.bags import as_bags
from tf_sparse_ops._src.tables.readers.floats import FloatReader
from tf_sparse_ops._src.tables.specs import COMBINERS
from tf_sparse_ops._src.types import BagsLike, TableLike, TensorLike


def embedding_bag(
    table: TableLike,
    ids: BagsLike,
    offsets: TensorLike | None = None,
    *,
    combiner: str = "sum",
    per_id_weights: BagsLike | None = None,
    padding_id: TensorLike | None = None,
) -> tf.Tensor | tf.RaggedTensor:
    """Looks each id up as a row of `table`, and combines the rows of each bag into one vector.

    The table's gradient is `tf.IndexedSlices` with unique rows.

    >>> tso.embedding_bag([[1.0], [10.0]], [[0, 1], [1, -1]], padding_id=-1).numpy().tolist()
    [[11.0], [10.0]]

    Args:
        table: `[rows, dim]` floats, or a list of such tensors or variables that are its row shards.
        ids: Rows of `table`: 1-D with `offsets`, ragged, 2-D sparse, or dense with the bags along
            the last axis.
        offsets: Where each bag starts in `ids`.
        combiner: `"sum"`, `"mean"`, `"sqrtn"`, `"max"`, or `"single"` for no pooling.
        per_id_weights: A factor for each id, in the layout of `ids`. Not for `"max"`.
        padding_id: An id to skip, which need not be a row.

    Returns:
        `[bags, dim]` for `offsets`, and otherwise the shape of `ids` with `dim` in place of its
        last axis. With `"single"` and no `offsets`, `dim` is a further axis, and ragged `ids` give
        a ragged result.
    """
    combiner = arguments.choice("combiner", combiner, COMBINERS)
    rows = FloatReader.of("table", table, ranks=(2,))
    if (shape := rows.static_shape()).rank not in (None, 2):
        raise ValueError(f"`table` must have rank 2, but has shape {shape}")
    bags = as_bags(ids, offsets, per_id_weights, combiner, rows.dtype, strings=False)
    if isinstance(padding_id, int):
        arguments.int64("padding_id", padding_id)
    elif padding_id is not None:  # A string would be hashed, and match no row.
        padding_id = arguments.as_indices("padding_id", padding_id)
    width = rows.static_shape()[1] or 0
    lookup = bags.lookup(padding_id, combiner, dim=width, hash="none", seed=0)
    return bags.restore(rows.pool_bags(lookup)[0])
