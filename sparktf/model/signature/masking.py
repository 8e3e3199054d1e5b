"""Finds out whether zero padding leaves a model's results as they are."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from sparktf.model.copying.custom_objects import is_keras_own
from sparktf.model.keras_internals import all_layers

_LENGTH, _PADDED_LENGTH = 8, 13
_TEXT = "a b c d e f g h"


def ignores_padding(model: keras.Model, specs: Any) -> bool:
    """Making a mask is not enough, since a convolution drops it. So the model is also tried."""
    if not any(map(_may_make_mask, all_layers(model))):
        return False
    try:
        plain, padded = (
            tf.nest.flatten(model(_example(specs, length), training=False))
            for length in (_LENGTH, _PADDED_LENGTH)
        )
    except (ValueError, tf.errors.OpError):
        return False
    return _agree(model, plain, padded)


def feels_longer_texts(model: keras.Model, specs: Any) -> bool:
    """For a model that splits and pads strings itself. Tries a row beside one with more words."""

    def beside(text: str) -> list[Any]:
        def with_neighbour(row: tf.Tensor) -> tf.Tensor:
            if row.dtype != tf.string:
                return tf.concat([row, row], 0)
            return tf.concat([tf.fill(row.shape, _TEXT), tf.fill(row.shape, text)], 0)

        rows = tf.nest.map_structure(with_neighbour, _example(specs, _LENGTH))
        return [each[:1] for each in tf.nest.flatten(model(rows, training=False))]

    try:
        return not _agree(model, beside(_TEXT), beside(f"{_TEXT} {_TEXT}"))
    except (ValueError, tf.errors.OpError):  # it needs strings of another kind
        return False


def _agree(model: keras.Model, plain: list[Any], padded: list[Any]) -> bool:
    tolerance = 1e-5 if all(each.compute_dtype[-2:] != "16" for each in all_layers(model)) else 1e-2
    for alone, longer in zip(plain, padded, strict=True):
        alone = np.asarray(alone, np.float64)
        longer = np.asarray(longer, np.float64)[tuple(map(slice, alone.shape))]
        if not np.allclose(alone, longer, rtol=0, atol=tolerance * np.abs(alone).max()):
            return False
    return True


def _may_make_mask(layer: keras.Layer) -> bool:
    masks = isinstance(layer, keras.layers.Masking) or getattr(layer, "mask_zero", False)
    return bool(masks) or not is_keras_own(type(layer).compute_mask)


def _example(specs: Any, length: int) -> Any:
    def one(spec: tf.TensorSpec) -> tf.Tensor:
        filled = [1, *(size or _LENGTH for size in spec.shape[1:])]
        is_text = spec.dtype == tf.string
        values = tf.fill(filled, "a") if is_text else tf.ones(filled, spec.dtype)
        padding = [[0, 0], *([0, 0 if size else length - _LENGTH] for size in spec.shape[1:])]
        return tf.pad(values, padding, constant_values="" if is_text else tf.zeros([], spec.dtype))

    return tf.nest.map_structure(one, specs)
