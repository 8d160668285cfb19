"""Mixes each item on a result page with the items shown beside it."""

from __future__ import annotations

from typing import Literal, NamedTuple, overload

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.limits import MAX_RANK, MAX_SIZE
from tf_sparse_ops._src.ranking import native, portable
from tf_sparse_ops._src.row_sums import summed_rows
from tf_sparse_ops._src.stock.checks import require
from tf_sparse_ops._src.target import choose
from tf_sparse_ops._src.tensors import num_rows
from tf_sparse_ops._src.types import TensorLike


class RankAttentionDetails(NamedTuple):
    """What Paddle's op returns besides its output.

    >>> _, details = tso.rank_attention([[3.0]], [[1, 1, 0]], [[2.0]], return_details=True)
    >>> details.input_help.numpy().tolist(), details.ins_rank.numpy().tolist()
    ([[3.0]], [[1.0]])

    Attributes:
        input_help: `[max(N, max_size), R * F]`: each item's neighbours side by side, zero where
            absent.
        ins_rank: `[max(N, max_size), 1]`: each item's own rank in the type of `x`, padded with -1.
    """

    input_help: tf.Tensor
    ins_rank: tf.Tensor


@overload
def rank_attention(
    x: TensorLike,
    rank_offset: TensorLike,
    rank_param: TensorLike,
    max_rank: int | None = ...,
    *,
    max_size: int = ...,
    return_details: Literal[False] = ...,
) -> tf.Tensor: ...
@overload
def rank_attention(
    x: TensorLike,
    rank_offset: TensorLike,
    rank_param: TensorLike,
    max_rank: int | None = ...,
    *,
    max_size: int = ...,
    return_details: Literal[True],
) -> tuple[tf.Tensor, RankAttentionDetails]: ...
def rank_attention(
    x: TensorLike,
    rank_offset: TensorLike,
    rank_param: TensorLike,
    max_rank: int | None = None,
    *,
    max_size: int = 0,
    return_details: bool = False,
) -> tf.Tensor | tuple[tf.Tensor, RankAttentionDetails]:
    """Sums, for each item, its neighbours' rows times the block for their pair of ranks.

    >>> table = tso.make_rank_offset(page_ids=[7, 7], ranks=[1, 2], max_rank=2)
    >>> blocks = [[1.0], [10.0], [100.0], [1000.0]]
    >>> tso.rank_attention([[1.0], [2.0]], table, blocks).numpy().tolist()
    [[21.0], [2100.0]]

    Args:
        x: `[N, F]` floats.
        rank_offset: `[N, 2 R + 1]`, as from `make_rank_offset`: an item's own rank, then `R`
            pairs of a rank and a row of `x`. Ranks start at 1, and a lower one means absent.
        rank_param: `[R * R * F, C]`. Own rank `a` and rank `b` use block `(a - 1) R + (b - 1)`.
        max_rank: If given, it must equal `R`.
        max_size: The least number of rows in the details.
        return_details: Whether to return a `RankAttentionDetails` too.

    Returns:
        `[N, C]` in the type of `x`, or that and the details.
    """
    x = arguments.as_floats("x", x)
    table = arguments.as_indices("rank_offset", rank_offset)
    blocks = arguments.as_dtype("rank_param", rank_param, x.dtype)
    if max_rank is not None:
        max_rank = arguments.integer("max_rank", max_rank, 1, MAX_RANK)
    max_size = arguments.integer("max_size", max_size)
    max_rank = _checked_max_rank(x, table, blocks, max_rank)
    output = choose(native.rank_attention, portable.rank_attention)(x, table, blocks, max_rank or 0)
    if not return_details:
        return output
    with tf.control_dependencies([output]):  # So that a bad table gets the kernel's message.
        return output, _details(x, table, max_rank, max_size)


def make_rank_offset(page_ids: TensorLike, ranks: TensorLike, max_rank: int) -> tf.Tensor:
    """Builds `rank_attention`'s int32 table from each item's page and rank, in any row order.

    >>> tso.make_rank_offset(page_ids=[7, 9, 7], ranks=[2, 1, 1], max_rank=2).numpy().tolist()
    [[2, 1, 2, 2, 0], [1, 1, 1, -1, -1], [1, 1, 2, 2, 0]]

    Args:
        page_ids: `[N]` integers or strings.
        ranks: `[N]` positions, distinct within a page. Items outside `[1, max_rank]` are left out.
        max_rank: The number of positions that take part.

    Returns:
        int32 `[N, 2 max_rank + 1]`, with -1 for what is absent.
    """
    max_rank = arguments.integer("max_rank", max_rank, 1, MAX_RANK)
    pages, ranks = arguments.as_index_pair(("page_ids", "ranks"), page_ids, ranks, labels=True)
    if pages.dtype == tf.string:
        pages = tf.unique(pages).idx
    return choose(native.make_rank_offset, portable.make_rank_offset)(pages, ranks, max_rank)


def _checked_max_rank(
    x: tf.Tensor, table: tf.Tensor, blocks: tf.Tensor, max_rank: int | None
) -> int | None:
    """Checks the static shapes against each other, and returns `R` if it is known."""
    for name, tensor in (("x", x), ("rank_offset", table), ("rank_param", blocks)):
        arguments.check_rank(name, tensor, 2)
    items, features = x.shape.with_rank(2)
    width: int | None = table.shape.with_rank(2)[1]
    arguments.check_shape("rank_offset", table, [items, None])
    if width is not None:
        if width < 3 or width % 2 == 0:
            raise ValueError(f"`rank_offset` must have 2 * max_rank + 1 columns, but has {width}")
        if max_rank not in (None, width // 2):
            raise ValueError(
                f"`max_rank` = {max_rank} does not match `rank_offset`, which has "
                f"{width // 2} pairs"
            )
        max_rank = width // 2
    if max_rank is not None and features is not None:
        arguments.check_shape("rank_param", blocks, [max_rank * max_rank * features, None])
    return max_rank


def _details(
    x: tf.Tensor, table: tf.Tensor, max_rank: int | None, max_size: int
) -> RankAttentionDetails:
    x = tf.ensure_shape(x, [table.shape[0], None])
    items = num_rows(x)
    rows = max(items, max_size) if isinstance(items, int) else tf.maximum(items, max_size)
    pairs = max_rank or tf.shape(table, tf.int64)[1] // 2
    features = tf.shape(x, tf.int64)[1] if x.shape[1] is None else x.shape[1]

    own_rank = table[:, :1]
    used = tf.reshape((own_rank >= 1) & (table[:, 1::2] >= 1), [-1])
    neighbours = tf.where(used, tf.reshape(table[:, 2::2], [-1]), 0)
    message = f"`max_size` = {max_size} must be below {MAX_SIZE} / `max_rank`, which is {{pairs}}"
    if isinstance(pairs, int) and max_size * pairs >= MAX_SIZE:
        raise ValueError(message.format(pairs=pairs))
    with require(max_size * pairs < MAX_SIZE, message, pairs=pairs):
        x = tf.identity(x)
    # Absent pairs go to one more row, since XLA needs the number of edges to be fixed.
    places = tf.where(used, tf.range(num_rows(used), dtype=tf.int64), rows * pairs)
    gathered = summed_rows(x, neighbours, places, rows * pairs + 1)[:-1]
    ins_rank = tf.pad(tf.cast(own_rank, x.dtype), [[0, rows - items], [0, 0]], constant_values=-1)
    return RankAttentionDetails(
        tf.reshape(gathered, _int64_list(rows, pairs * features)),
        tf.reshape(ins_rank, _int64_list(rows, 1)),
    )


def _int64_list(*sizes: int | tf.Tensor) -> tf.Tensor:
    return tf.stack([tf.cast(size, tf.int64) for size in sizes])
