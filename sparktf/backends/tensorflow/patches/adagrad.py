"""Has Adagrad touch only the rows of an embedding that a batch has used.

Keras takes the square root of the whole table's accumulator at every step, and then picks rows.
"""

import functools
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from sparktf.backends.tensorflow.patches.replacing import Patch, replacing_in_step

_plain_update = keras.optimizers.Adagrad.update_step


def updating_used_rows() -> Patch:
    """Returns a patch that has Adagrad update only the used rows. Use it only if `equals_keras`."""
    return replacing_in_step(keras.optimizers.Adagrad, "update_step", _update)


def _update(optimizer: Any, gradient: Any, variable: Any, learning_rate: Any) -> None:
    # Without an epsilon, Keras divides by the zeros of other rows too.
    if not isinstance(gradient, tf.IndexedSlices) or not optimizer.epsilon > 0:
        _plain_update(optimizer, gradient, variable, learning_rate)
        return
    accumulator = optimizer._accumulators[optimizer._get_variable_index(variable)]
    rows, values = gradient.indices, tf.cast(gradient.values, variable.dtype)
    optimizer.assign_add(accumulator, tf.IndexedSlices(tf.square(values), rows))
    divisor = tf.sqrt(tf.gather(accumulator.value, rows) + optimizer.epsilon)
    change = tf.cast(learning_rate, variable.dtype) * values / divisor
    optimizer.assign_sub(variable, tf.IndexedSlices(change, rows))


@functools.cache
def equals_keras() -> bool:
    """Returns whether the patched update gives the same result as Keras's own.

    Call it outside a trace, which its variables would cause to be repeated.
    """

    def updated_by(update: Any) -> np.ndarray:
        table, optimizer = keras.Variable(np.ones((3, 1), "float32")), keras.optimizers.Adagrad()
        optimizer.build([table])
        values, repeating_rows, shape = map(tf.constant, ([[1.0], [2.0], [3.0]], [0, 2, 0], [3, 1]))
        update(optimizer, tf.IndexedSlices(values, repeating_rows, shape), table, 0.5)
        return np.concatenate([np.ravel(each.numpy()) for each in (table, *optimizer.variables)])

    try:
        return np.allclose(updated_by(_update), updated_by(_plain_update))
    except AttributeError:
        return False
