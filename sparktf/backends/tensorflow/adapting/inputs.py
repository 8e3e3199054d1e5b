"""What a pass takes from a layer's input, in the graph, and the Summary that it goes into."""

from typing import Any

import keras
import tensorflow as tf

from sparktf.adapting.summaries import Moments, Quantiles, Summary, Tokens
from sparktf.backends.tensorflow.adapting.adaptable import LOOKUPS
from sparktf.backends.tensorflow.adapting.preprocessing_internals import encoding_of
from sparktf.errors import SparkTFError


def observed(layer: keras.Layer, given: Any) -> list[tf.Tensor]:
    """For a lookup: its distinct tokens, which each value is, each value's row, and the rows."""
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


def summary_for(layer: keras.Layer, name: str, given: Any) -> Summary:
    if isinstance(layer, keras.layers.Discretization):
        if layer.num_bins is None:
            raise SparkTFError(f"{name} has fixed boundaries. To adapt it, give it num_bins.")
        return Quantiles(name, layer.num_bins, layer.epsilon)
    if isinstance(layer, keras.layers.Normalization):
        if layer.input_mean is not None:
            raise SparkTFError(f"{name} has a fixed mean and variance. Make it without them.")
        shape = tuple(given.shape)
        axes = sorted(axis % len(shape) for axis in layer.axis)
        if any(shape[axis] is None for axis in axes):
            raise SparkTFError(f"{name} needs one length along its axis, and gets {shape}.")
        return Moments(name, shape, tuple(axes))
    masks = layer.mask_token is not None and layer.output_mode == "int"
    most = layer.max_tokens and layer.max_tokens - layer.num_oov_indices - masks
    if most is not None and most < 1:
        raise SparkTFError(f"{name} has no room for a token. Raise its max_tokens.")
    reserved = tuple(each for each in (layer.mask_token, layer.oov_token) if each is not None)
    is_text = isinstance(layer, keras.layers.StringLookup)
    return Tokens(name, is_text, most, reserved, layer.output_mode == "tf_idf", encoding_of(layer))
