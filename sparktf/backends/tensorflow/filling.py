"""Makes a large tensor from slices of its rows, so that its values are never in memory twice."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

VALUES_IN_A_SLICE = 1 << 22


def empty(shape: Sequence[int], dtype: Any) -> tf.Tensor:
    """Returns an uninitialized tensor, which takes no memory until it is written to."""
    return tf.raw_ops.Empty(shape=shape, dtype=dtype, init=False)


def filled(shape: Sequence[int], read_rows: Callable[[int, int], np.ndarray]) -> tf.Tensor:
    """Returns a tensor of float32. `read_rows` gets the start and end of each slice, in order."""
    most = max(1, VALUES_IN_A_SLICE // max(1, math.prod(shape[1:])))
    with tf.device("/CPU:0"):
        tensor = empty(shape, tf.float32)
        for start in range(0, shape[0], most):
            end = min(start + most, shape[0])
            rows = read_rows(start, end)
            tensor = tf.raw_ops.InplaceUpdate(x=tensor, i=tf.range(start, end), v=rows)
    return tensor
