"""What both forms of a lookup take."""

from typing import NamedTuple, Self

import tensorflow as tf

from tf_sparse_ops._src.tensors import Size

COMBINERS = ("sum", "mean", "sqrtn", "max", "single")


def shard_spans(rows: int, count: int) -> list[range]:
    return [range(rows * shard // count, rows * (shard + 1) // count) for shard in range(count)]


class Lookup(NamedTuple):
    """The inputs and attributes that the raw ops share. A list holds one tensor or none."""

    ids: tf.Tensor
    padding_id: list[tf.Tensor]
    offsets: list[tf.Tensor]
    per_id_weights: list[tf.Tensor]
    combiner: str
    dim: int
    hash: str
    seed: int

    @classmethod
    def of_rows(cls, rows: tf.Tensor) -> Self:
        """Reads these rows of a plain table, and zeros for -1."""
        return cls(rows, [tf.constant(-1, tf.int64)], [], [], "single", 0, "none", 0)


class Packing(NamedTuple):
    """How a packed table is laid out, as in cc/core/packed.h."""

    bits: int
    pool_rows: int = 0
    """This and the next two describe a hashed pool, of whose rows several share a scale."""
    block: int = 0
    blocks_per_row: int = 1

    @classmethod
    def of_pool(cls, bits: int, rows: int, block: int) -> Self:
        """Saved files depend on this."""
        return cls(bits, rows, block, max(64 // block, 1))

    @property
    def factor_type(self) -> tf.DType:
        return tf.float32 if self.bits == 8 else tf.float16

    @property
    def factor_bytes(self) -> int:
        """What a row's scale and bias take together."""
        return int(2 * self.factor_type.size)

    def row_bytes(self, width: Size) -> Size:
        return (width * self.bits + 7) // 8 + self.factor_bytes

    def most_values(self, row_bytes: Size) -> Size:
        return (row_bytes - self.factor_bytes) * (8 // self.bits)

    def packed_shape(self, rows: int, block: int) -> tuple[int, Size]:
        return -(-rows // self.blocks_per_row), self.row_bytes(self.blocks_per_row * block)
