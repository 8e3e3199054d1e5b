"""Any stretch of the numbers that TensorFlow's stateless draws give, without those before it.

They are made from Philox's raw bits, which XLA gives alike, while its own draws differ.
"""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

# From a seed, the index of the first number, a shape and a dtype.
Draw = Callable[[Any, Any, tf.Tensor, tf.DType], tf.Tensor]

_PHILOX = 1
_KEY_FOR_SEEDS = 0x02461E29_3EC8F720  # with which TensorFlow scrambles a seed
_WORDS_PER_COUNT = 4
_MANTISSA_BITS = {tf.bfloat16: 7, tf.float16: 10, tf.float32: 23, tf.float64: 52}
_SMALLEST_RADIUS = 1e-7


def uniform(seed: Any, first: Any, shape: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    def draw(start: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        return _fractions(seed, start, count, dtype)

    return _stretch(draw, first, shape)


def normal(seed: Any, first: Any, shape: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Returns normal numbers from the index `first` on, in pairs by Box and Muller's method."""
    wide = dtype if dtype == tf.float64 else tf.float32

    def draw(start: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        one, other = tf.unstack(tf.reshape(_fractions(seed, start, count, wide), [-1, 2]), 2, 1)
        radius = tf.sqrt(-2 * tf.math.log(tf.maximum(one, _SMALLEST_RADIUS)))
        angle = 2 * math.pi * other
        return tf.reshape(tf.stack([tf.sin(angle) * radius, tf.cos(angle) * radius], 1), [-1])

    return tf.cast(_stretch(draw, first, shape), dtype)


def _stretch(draw: Callable[..., tf.Tensor], first: Any, shape: tf.Tensor) -> tf.Tensor:
    """Returns the numbers of a draw from the index `first` on, in this shape.

    `draw` gets multiples of four. No size depends on `first`, since XLA must know them all.
    """
    first, count = tf.cast(first, tf.int64), tf.reduce_prod(shape)
    skipped = first % _WORDS_PER_COUNT
    values = draw(first - skipped, (count // _WORDS_PER_COUNT + 2) * _WORDS_PER_COUNT)
    return tf.reshape(tf.slice(values, [skipped], [count]), shape)


def _fractions(seed: Any, start: tf.Tensor, count: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Returns floats in [0, 1), each from the low bits of a word, or of two for a double."""
    if dtype == tf.float64:
        pairs = tf.reshape(_words(seed, 2 * start, 2 * count), [-1, 2])
        words = tf.bitcast(pairs[:, ::-1], tf.int64)
    else:
        words = _words(seed, start, count)
    bits = _MANTISSA_BITS[dtype]
    return tf.cast(tf.bitwise.bitwise_and(words, 2**bits - 1), dtype) * 2.0**-bits


def _words(seed: Any, start: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    scrambled = _raw(2, [_KEY_FOR_SEEDS], tf.cast(seed, tf.int64), tf.int64)
    counter = [start // _WORDS_PER_COUNT, scrambled[1]]
    return _raw(count, scrambled[:1], counter, tf.int32)


def _raw(count: Any, key: Any, counter: Any, dtype: tf.DType) -> tf.Tensor:
    key, counter = (
        tf.bitcast(tf.convert_to_tensor(x, tf.int64), tf.uint64) for x in (key, counter)
    )
    return tf.raw_ops.StatelessRandomUniformFullIntV2(
        shape=[count], key=key, counter=counter, alg=_PHILOX, dtype=dtype
    )
