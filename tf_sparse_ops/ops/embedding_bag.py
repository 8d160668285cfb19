"""Embedding bags over a plain table."""

import tensorflow as tf

from tf_sparse_ops import _arguments as arguments
from tf_sparse_ops._arguments import TensorLike
from tf_sparse_ops.ops.bags import COMBINERS, as_bags
from tf_sparse_ops.ops.hashed_bag_lookup import Lookup
from tf_sparse_ops.ops.table import Table


def embedding_bag(
    table: TensorLike,
    ids: TensorLike,
    offsets: TensorLike | None = None,
    *,
    combiner: str = "sum",
    per_id_weights: TensorLike | None = None,
    padding_id: TensorLike | None = None,
) -> tf.Tensor:
    """`hashed_embedding_bag` without the hash: id `i` is row `i` of `table`.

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
    """
    combiner = arguments.choice("combiner", combiner, COMBINERS)
    table = Table.of("table", table, ranks=(2,))
    arguments.check_rank("table", table.shards[0], 2)
    bags = as_bags(ids, offsets, per_id_weights, combiner, table.dtype, strings=False)
    if not isinstance(padding_id, int | None):  # A string would be hashed, and match no row.
        padding_id = arguments.as_indices("padding_id", padding_id)
    width = table.static_shape()[1] or 0
    lookup = Lookup.of_bags(bags, padding_id, combiner, dim=width, hash="none", seed=0)
    return bags.restore(table.pool_bags(lookup)[0])
