"""Packs and unpacks rows."""

import tensorflow as tf

from tf_sparse_ops._src.stock.checks import require, require_each
from tf_sparse_ops._src.stock.segments import as_matrix, divide, numbers, replace
from tf_sparse_ops._src.tables.specs import Packing
from tf_sparse_ops._src.tensors import Size, num_rows


def pack_rows(table: tf.Tensor, bits: int) -> tf.Tensor:
    packing, largest = Packing(bits), 2**bits - 1
    values, width = tf.cast(table, tf.float32), tf.shape(table, tf.int64)[1]
    edged = tf.pad(values, [[0, 0], [0, tf.cast(width == 0, tf.int32)]])
    bias = tf.cast(tf.reduce_min(edged, 1, keepdims=True), packing.factor_type)
    low, high = tf.cast(bias, tf.float32), tf.reduce_max(edged, 1, keepdims=True)
    # XLA multiplies by the reciprocal, which in float32 would round differently.
    scale = tf.cast(tf.cast(tf.cast(high - low, tf.float64) / largest, tf.float32), bias.dtype)
    scale = replace(scale, scale == 0, 1) if bits == 4 else scale
    step = tf.cast(scale, tf.float32)

    with require_each(tf.math.is_finite(table), "table", table, "is not finite"):
        sizes = tf.abs(tf.identity(values))
    fits = tf.math.is_finite(largest * step + low) | (sizes < tf.reduce_max(sizes, 1, True))
    rule = "a float32 scale and bias" if bits == 8 else "the float16 scale and bias of 4 bits"
    with require_each(fits, "table", table, f"is too large for {rule}"):
        codes = tf.cast(
            tf.round(tf.clip_by_value(divide(values - low, step), 0, largest)), tf.int32
        )
    if bits == 4:
        codes = tf.pad(codes, [[0, 0], [0, width % 2]])
        codes = codes[:, 0::2] + 16 * codes[:, 1::2]
    factors = [tf.bitcast(each[:, 0], tf.uint8) for each in (scale, bias)]
    packed = tf.concat([tf.cast(codes, tf.uint8), *factors], axis=1)
    rows, known = table.shape.with_rank(2)
    return tf.ensure_shape(packed, [rows, None if known is None else packing.row_bytes(known)])


def checked(packed: tf.Tensor, packing: Packing, width: Size) -> tf.Tensor:
    """The table as a tensor, once its rows are known to hold `width` values each."""
    if packed.dtype == tf.resource:
        packed = tf.raw_ops.ReadVariableOp(resource=packed, dtype=tf.uint8)
    if packed.shape.rank == 2 and packed.shape[1] is not None:
        return packed
    given = tf.shape(packed, tf.int64)[1]
    wanted = packing.row_bytes(tf.cast(width, tf.int64))
    message = (
        f"a row of `packed` has {{given}} bytes, but its values of {packing.bits} bits take "
        "{wanted}. Check `bits` and `dim`."
    )
    with require((tf.rank(packed) == 2) & (given == wanted), message, given=given, wanted=wanted):
        return tf.reshape(packed, [num_rows(packed), given])


def read_blocks(packed: tf.Tensor, packing: Packing, block: Size, slots: tf.Tensor) -> tf.Tensor:
    """`[slots, block]`: rows of the table, or of the pool, that was packed. Slot -1 gives zeros."""
    if not packed.shape[0]:  # A gather needs a row to read.
        missing = tf.cast(tf.shape(packed)[0] == 0, tf.int32)
        packed = tf.pad(packed, [[0, missing], [0, 0]])
    group = packing.blocks_per_row
    rows = tf.gather(packed, tf.maximum(slots, 0) // group)
    first = (slots % group * block)[:, None] if group > 1 else None
    return replace(unpacked(rows, packing, block, first), slots[:, None] < 0, 0)


def unpacked(
    rows: tf.Tensor, packing: Packing, width: Size, first: tf.Tensor | None = None
) -> tf.Tensor:
    """`width` values of each row, from its start or else from its column in `first`."""
    count = packing.factor_bytes
    factors = tf.bitcast(tf.reshape(rows[:, -count:], [-1, 2, count // 2]), packing.factor_type)
    scale, bias = tf.split(tf.cast(factors, tf.float32), 2, axis=1)
    codes = rows[:, :-count]
    if packing.bits == 4:
        halves = tf.stack([codes & 15, tf.bitwise.right_shift(codes, 4)], axis=2)
        codes = as_matrix(halves)
    if first is None:
        codes = codes[:, :width]
    else:
        codes = tf.gather(codes, first + numbers(width), axis=1, batch_dims=1)
    return tf.cast(codes, tf.float32) * scale + bias
