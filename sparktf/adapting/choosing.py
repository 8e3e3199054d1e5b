"""Chooses the Summary from which a layer's state follows."""

from typing import Any

import keras

from sparktf.adapting.summaries import Moments, Quantiles, Summary, Tokens
from sparktf.errors import SparkTFError
from sparktf.model.preprocessing_internals import encoding_of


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
