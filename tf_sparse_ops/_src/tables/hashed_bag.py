"""Embedding bags whose vectors are hashed out of one small shared pool."""

from __future__ import annotations

from typing import Literal, NamedTuple, overload

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.tables.bags import Bags, as_bags, as_ids
from tf_sparse_ops._src.tables.native import bags as native
from tf_sparse_ops._src.tables.portable import bags as portable
from tf_sparse_ops._src.tables.readers.floats import FloatReader
from tf_sparse_ops._src.tables.specs import COMBINERS, Lookup
from tf_sparse_ops._src.target import choose
from tf_sparse_ops._src.types import BagsLike, TableLike, TensorLike

HASHES = ("mix", "linear")


class HashedBagDetails(NamedTuple):
    """All int64, for `N` ids in `B` bags, both flattened. Positions are in the flattened pool.

    >>> _, details = tso.hashed_embedding_bag([1.0], [5, 6, 7], [0, 1], dim=2, return_details=True)
    >>> details.offset2bag.numpy().tolist(), details.bag_size.numpy().tolist()
    ([0, 1, 1], [1, 2])

    Attributes:
        offset2bag: `[N]`: each id's bag.
        bag_size: `[B]`: the number of ids in each bag, padding not counted.
        hashed_idx: `[N, dim]`: the positions of each id's vector, or -1 for padding.
        max_indices: `[B, dim]`, for max only: the position of each winner, or -1 in an empty bag.
    """

    offset2bag: tf.Tensor
    bag_size: tf.Tensor
    hashed_idx: tf.Tensor
    max_indices: tf.Tensor | None


@overload
def hashed_embedding_bag(
    weights: TableLike,
    ids: BagsLike,
    offsets: TensorLike | None = ...,
    *,
    dim: int,
    combiner: str = ...,
    per_id_weights: BagsLike | None = ...,
    padding_id: TensorLike | None = ...,
    hash: str = ...,
    seed: int = ...,
    return_details: Literal[False] = ...,
) -> tf.Tensor | tf.RaggedTensor: ...
@overload
def hashed_embedding_bag(
    weights: TableLike,
    ids: BagsLike,
    offsets: TensorLike | None = ...,
    *,
    dim: int,
    combiner: str = ...,
    per_id_weights: BagsLike | None = ...,
    padding_id: TensorLike | None = ...,
    hash: str = ...,
    seed: int = ...,
    return_details: Literal[True],
) -> tuple[tf.Tensor | tf.RaggedTensor, HashedBagDetails]: ...
def hashed_embedding_bag(
    weights: TableLike,
    ids: BagsLike,
    offsets: TensorLike | None = None,
    *,
    dim: int,
    combiner: str = "sum",
    per_id_weights: BagsLike | None = None,
    padding_id: TensorLike | None = None,
    hash: str = "mix",
    seed: int = 0,
    return_details: bool = False,
) -> tf.Tensor | tf.RaggedTensor | tuple[tf.Tensor | tf.RaggedTensor, HashedBagDetails]:
    """Reads a `dim`-wide vector for each id out of a shared pool, and pools each bag's vectors.

    >>> pool = tf.random.normal([1024, 4])
    >>> bags = tf.ragged.constant([["red", "shoe"], [], ["hat"]])
    >>> tso.hashed_embedding_bag(pool, bags, dim=8, combiner="mean").shape
    TensorShape([3, 8])

    Args:
        weights: The pool: `[M]` for one hash per element and a dense gradient, or
            `[rows, block]` for one hash per `block` columns and a sparse gradient. A list of
            tensors or variables is the pool in row shards.
        ids: Any integers or strings: 1-D with `offsets`, ragged, 2-D sparse, or dense with the
            bags along the last axis.
        offsets: Where each bag starts in `ids`.
        dim: The width of a vector.
        combiner: `"sum"`, `"mean"`, `"sqrtn"`, `"max"`, or `"single"` for no pooling.
        per_id_weights: A factor for each id, in the layout of `ids`. Not for `"max"`.
        padding_id: An id to skip.
        hash: `"mix"`, or `"linear"` for pools trained with PyTorch's HashedEmbeddingBag.
        seed: Picks one of many independent `"mix"` hashes.
        return_details: Whether to return a `HashedBagDetails` too.

    Returns:
        `[bags, dim]` for `offsets`, and otherwise the shape of `ids` with `dim` in place of its
        last axis. With `"single"` and no `offsets`, `dim` is a further axis, and ragged `ids` give
        a ragged result. If asked for, the details come second.
    """
    combiner = arguments.choice("combiner", combiner, COMBINERS)
    hash, seed = checked_hash(hash, seed)
    pool = FloatReader.of("weights", weights, ranks=(1, 2))
    shape = pool.static_shape()
    if shape.rank is not None and (shape.rank not in (1, 2) or 0 in shape):
        raise ValueError(
            "`weights` must have shape [M] or [rows, block] and not be empty, "
            f"but has shape {shape}"
        )
    bags = as_bags(ids, offsets, per_id_weights, combiner, pool.dtype)
    dim = arguments.integer("dim", dim)
    lookup = bags.lookup(padding_id, combiner, dim=dim, hash=hash, seed=as_int64(seed))
    output, max_indices = pool.pool_bags(lookup)
    if not return_details:
        return bags.restore(output)
    hashed_idx = _positions(lookup._replace(ids=tf.reshape(lookup.ids, [-1])), pool.shape())
    sizes = choose(native.bag_sizes, portable.bag_sizes)(lookup)
    winners = max_indices if combiner == "max" else None
    return bags.restore(output), HashedBagDetails(*sizes, hashed_idx, winners)


def hashed_positions(
    pool_shape: TensorLike,
    ids: TensorLike,
    *,
    dim: int,
    padding_id: TensorLike | None = None,
    hash: str = "mix",
    seed: int = 0,
) -> tf.Tensor:
    """Where `hashed_embedding_bag` reads each id's vector in a flattened pool of this shape.

    It lets other code read a trained pool, such as one quantised to int8.

    >>> tso.hashed_positions([200], [0, 1], dim=1, hash="linear").numpy().tolist()
    [[129], [66]]

    Args:
        pool_shape: `[M]` or `[rows, block]`, as a list of integers.
        ids: Integers or strings, of any shape.
        dim: The width of a vector.
        padding_id: An id that has no vector.
        hash: `"mix"` or `"linear"`.
        seed: Picks one of many independent `"mix"` hashes.

    Returns:
        int64 of shape `ids.shape + [dim]`, with -1 for padding.
    """
    hash, seed = checked_hash(hash, seed)
    bags, dim = Bags(as_ids("ids", ids), None, None), arguments.integer("dim", dim)
    lookup = bags.lookup(padding_id, "single", dim=dim, hash=hash, seed=as_int64(seed))
    return _positions(lookup, tf.cast(arguments.as_indices("pool_shape", pool_shape), tf.int64))


def _positions(lookup: Lookup, pool_shape: tf.Tensor) -> tf.Tensor:
    return choose(native.hashed_positions, portable.hashed_positions)(lookup, pool_shape)


def checked_hash(hash: str, seed: int) -> tuple[str, int]:
    hash = arguments.choice("hash", hash, HASHES)
    seed = arguments.integer("seed", seed, -(2**63), 2**64 - 1)
    if hash == "linear" and seed != 0:
        raise ValueError(f'`seed` = {seed} must be 0 with hash "linear"')
    return hash, seed


def as_int64(seed: int) -> int:
    """The same 64 bits, as an op's attribute holds them."""
    return (seed + 2**63) % 2**64 - 2**63
