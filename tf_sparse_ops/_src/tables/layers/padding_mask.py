"""The Keras mask that a bag layer passes on."""

from typing import Any

import keras
import tensorflow as tf

from tf_sparse_ops._src.kernel_layer import serializable
from tf_sparse_ops._src.tables.bags import as_ids, as_padding, in_row_order
from tf_sparse_ops._src.types import TensorLike


@serializable
class PaddingMask(keras.Operation):
    """True for each id that is no padding. Keras's own comparison takes no strings."""

    def __init__(self, padding_id: int | str, name: str | None = None) -> None:
        super().__init__(name=name)
        self.padding_id = padding_id

    def call(self, ids: TensorLike) -> TensorLike:
        if isinstance(ids, tf.RaggedTensor):
            return ids.with_flat_values(self.call(ids.flat_values))
        if isinstance(ids, tf.SparseTensor):
            indices, values = in_row_order(ids)
            kept = tf.SparseTensor(indices, self.call(values), ids.dense_shape)
            return tf.ensure_shape(tf.sparse.to_dense(kept), ids.shape)
        return tf.not_equal(tf.cast(as_ids("ids", ids), tf.int64), as_padding(self.padding_id))

    def get_config(self) -> dict[str, Any]:
        return {"padding_id": self.padding_id, "name": self.name}
