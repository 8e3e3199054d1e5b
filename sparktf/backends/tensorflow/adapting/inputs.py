"""What a pass takes from a layer's input, in the graph."""

from typing import Any

import keras
import tensorflow as tf

from sparktf.model.adaptable import LOOKUPS


def observed(layer: keras.Layer, given: Any) -> list[tf.Tensor]:
    """Returns the tensors that a pass over the rows needs from a layer's input.

    For a lookup: its distinct tokens, which token each value is, each value's row, and the number
    of rows. For any other layer: the values, as floats.
    """
    if not isinstance(layer, LOOKUPS):
        values = given.flat_values if isinstance(given, tf.RaggedTensor) else given
        return [values if values.dtype == tf.float64 else tf.cast(values, tf.float32)]
    if isinstance(given, tf.SparseTensor):
        values, rows, count = given.values, given.indices[:, 0], given.dense_shape[0]
    else:
        if not isinstance(given, tf.RaggedTensor):
            given = tf.RaggedTensor.from_tensor(tf.reshape(given, [tf.shape(given)[0], -1]))
        by_row = given.merge_dims(1, -1)
        values, rows, count = by_row.values, by_row.value_rowids(), by_row.nrows()
    return [*tf.unique(tf.cast(values, layer.vocabulary_dtype), tf.int64), rows, count]
