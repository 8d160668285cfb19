"""Tables of 8-bit or 4-bit codes, for serving."""

from __future__ import annotations

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.stock.segments import numbers
from tf_sparse_ops._src.tables.embedding_bag import embedding_bag
from tf_sparse_ops._src.tables.native import packed as native
from tf_sparse_ops._src.tables.portable import packed as portable
from tf_sparse_ops._src.tables.readers.packed import PackedReader
from tf_sparse_ops._src.tables.specs import Packing
from tf_sparse_ops._src.target import choose
from tf_sparse_ops._src.types import BagsLike, TensorLike


def quantize_table(table: TensorLike, bits: int = 8) -> tf.Tensor:
    """Packs each row as integer codes, a scale and a bias, in the layout of PyTorch and FBGEMM.

    >>> tso.quantize_table(tf.random.normal([1000, 64]), bits=4).shape
    TensorShape([1000, 36])

    Args:
        table: `[rows, dim]` finite floats. With 4 bits, they must be within the range of float16.
        bits: 8 or 4.

    Returns:
        uint8 `[rows, dim + 8]`, or with 4 bits `[rows, ceil(dim / 2) + 4]`.
    """
    values = arguments.as_floats("table", table)
    arguments.check_rank("table", values, 2)
    return choose(native.pack_rows, portable.pack_rows)(values, _packing(bits).bits)


def dequantize_table(packed: TensorLike, bits: int = 8, dim: int | None = None) -> tf.Tensor:
    """Gives `code * scale + bias` for each code of a packed table.

    >>> packed = tso.quantize_table([[0.0, 1.2, 15.0]], bits=4)
    >>> tso.dequantize_table(packed, bits=4, dim=3).numpy().tolist()
    [[0.0, 1.0, 15.0]]

    Args:
        packed: uint8 `[rows, bytes]`, as from `quantize_table`.
        bits: What it was packed with.
        dim: The width of a row. It is needed where that is odd and `bits` is 4, and is checked
            wherever it is given.

    Returns:
        float32 `[rows, dim]`.
    """
    table = PackedReader.of(packed, _packing(bits), dim)
    rows = table.static_shape()[0]
    return embedding_bag(
        table, numbers(table.shape()[0] if rows is None else rows), combiner="single"
    )


def quantized_embedding_bag(
    packed: TensorLike,
    ids: BagsLike,
    offsets: TensorLike | None = None,
    *,
    bits: int = 8,
    dim: int | None = None,
    combiner: str = "sum",
    per_id_weights: BagsLike | None = None,
    padding_id: TensorLike | None = None,
) -> tf.Tensor | tf.RaggedTensor:
    """`embedding_bag` on a packed table, whose rows are unpacked as they are summed.

    >>> packed = tso.quantize_table([[0.0, 255.0], [1.0, 1.0]])
    >>> tso.quantized_embedding_bag(packed, [[0, 1], [1, 1]]).numpy().tolist()
    [[1.0, 256.0], [2.0, 2.0]]

    Args:
        packed: uint8 `[rows, bytes]`, as from `quantize_table`.
        ids: Rows of the table, in any form that `embedding_bag` takes.
        offsets: Where each bag starts in `ids`.
        bits: What the table was packed with.
        dim: The width of a row, as in `dequantize_table`.
        combiner: `"sum"`, `"mean"`, `"sqrtn"`, `"max"`, or `"single"` for no pooling.
        per_id_weights: A factor for each id, in the layout of `ids`. Not for `"max"`.
        padding_id: An id to skip, which need not be a row.

    Returns:
        float32, in the shape that `embedding_bag` gives.
    """
    return embedding_bag(
        PackedReader.of(packed, _packing(bits), dim),
        ids,
        offsets,
        combiner=combiner,
        per_id_weights=per_id_weights,
        padding_id=padding_id,
    )


def _packing(bits: int) -> Packing:
    if arguments.int64("bits", bits) not in (8, 4):
        raise ValueError(f"`bits` = {bits} must be 8 or 4")
    return Packing(int(bits))
