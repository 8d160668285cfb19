"""The random stream of cc/core/philox.h."""

import tensorflow as tf

from tf_sparse_ops._src.stock.words import high_half, low_half, word


def first_words(shape: tf.Tensor, key: tf.Tensor, counter: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.StatelessRandomUniformFullIntV2(
        shape=shape, key=key, counter=counter, alg=tf.random.Algorithm.PHILOX.value, dtype=tf.uint32
    )


def words_at(positions: tf.Tensor, key: tf.Tensor, stream: tf.Tensor) -> tf.Tensor:
    """Any words of the stream whose counter is `[0, stream]`. No stock op can skip about in it."""
    block = word(positions // 4)
    state = [low_half(block), high_half(block), low_half(stream), high_half(stream)]
    keys = [low_half(key), high_half(key)]
    xor = tf.bitwise.bitwise_xor
    for _ in range(10):
        first, second = state[0] * word(0xD2511F53), state[2] * word(0xCD9E8D57)
        state = [
            xor(xor(high_half(second), state[1]), keys[0]),
            low_half(second),
            xor(xor(high_half(first), state[3]), keys[1]),
            low_half(first),
        ]
        keys = [low_half(keys[0] + word(0x9E3779B9)), low_half(keys[1] + word(0xBB67AE85))]
    words = [tf.cast(value, tf.int64) for value in state]
    even = positions % 2 == 0
    return tf.where(positions % 4 < 2, tf.where(even, *words[:2]), tf.where(even, *words[2:]))
