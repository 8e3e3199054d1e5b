"""Finds out whether zero padding leaves a model's results as they are."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from sparktf.backends.tensorflow.signature.fixed_batch import predict
from sparktf.model.keras_internals import all_layers, drops_mask, is_keras_own
from sparktf.model.keras_versions import has_16_bits, stated_inputs
from sparktf.model.libraries import is_a

_TRIED_LENGTHS = [(8, 13), (3, 5), (1, 2)]  # without padding and with it
_TEXT = "a b c d e f g h"


def may_mask(model: keras.Model) -> bool:
    return any(map(_may_make_mask, all_layers(model)))


def mask_position(model: keras.Model, inputs: Any) -> int | None:
    """The place in `tf.nest.flatten(inputs)` of the only input that is named as a padding mask."""
    flat = tf.nest.flatten(inputs)
    if isinstance(inputs, Mapping):
        names = sorted(inputs)
    else:
        names = [each.name for each in stated_inputs(model)]
    if len(names) != len(flat):
        return None
    found = [at for at, name in enumerate(names) if name.endswith("mask")]
    return found[0] if len(found) == 1 and flat[found[0]].shape.rank == 2 else None


def ignores_padding(model: keras.Model, specs: Any, call: Any = None) -> bool:
    """Making a mask is not enough, since a convolution drops it. So the model is also tried."""
    if not may_mask(model) and mask_position(model, specs) is None:
        return False
    for length, padded_length in _TRIED_LENGTHS:
        with suppress(ValueError, tf.errors.OpError):  # it may have too few positions for these
            plain, padded = (
                tf.nest.flatten(predict(model, _example(specs, length, total), call))
                for total in (length, padded_length)
            )
            return agree(model, plain, padded)
    return False


def advice(model: keras.Model) -> str | None:
    """For a model that makes a mask and yet feels padding: where the mask is lost."""
    layer = next(filter(drops_mask, all_layers(model)[1:]), None)
    if layer is None:
        return None
    return (
        f"Keras drops the mask at {layer.name} ({type(layer).__name__}). Give all rows one length, "
        "or hand the mask to each later layer yourself, as in LSTM(8)(x, mask=not_equal(ids, 0))."
    )


def feels_longer_texts(model: keras.Model, specs: Any) -> bool:
    """For a model that splits and pads strings itself. Tries a row beside one with more words."""

    def beside(text: str) -> list[Any]:
        def with_neighbour(row: tf.Tensor) -> tf.Tensor:
            if row.dtype != tf.string:
                return tf.concat([row, row], 0)
            return tf.concat([tf.fill(row.shape, _TEXT), tf.fill(row.shape, text)], 0)

        rows = tf.nest.map_structure(with_neighbour, _example(specs, 8, 8))
        return [each[:1] for each in tf.nest.flatten(predict(model, rows))]

    try:
        return not agree(model, beside(_TEXT), beside(f"{_TEXT} {_TEXT}"))
    except (ValueError, tf.errors.OpError):  # it needs strings of another kind
        return False


def agree(model: keras.Model, plain: list[Any], padded: list[Any]) -> bool:
    """Whether the outputs for rows without padding are, up to rounding, the start of the others."""
    tolerance = 1e-2 if any(map(has_16_bits, all_layers(model))) else 1e-5
    for alone, longer in zip(plain, padded, strict=True):
        alone = np.asarray(alone, np.float64)
        longer = np.asarray(longer, np.float64)[tuple(map(slice, alone.shape))]
        if not np.allclose(alone, longer, rtol=0, atol=tolerance * np.abs(alone).max()):
            return False
    return True


def _may_make_mask(layer: keras.Layer) -> bool:
    masks = is_a(layer, "layers.Masking") or getattr(layer, "mask_zero", False)
    return bool(masks) or not is_keras_own(type(layer).compute_mask)


def _example(specs: Any, length: int, padded_length: int) -> Any:
    def one(spec: tf.TensorSpec) -> tf.Tensor:
        filled = [1, *(size or length for size in spec.shape[1:])]
        is_text = spec.dtype == tf.string
        values = tf.fill(filled, "a") if is_text else tf.ones(filled, spec.dtype)
        padding = [[0, 0], *([0, 0 if size else padded_length - length] for size in spec.shape[1:])]
        return tf.pad(values, padding, constant_values="" if is_text else tf.zeros([], spec.dtype))

    return tf.nest.map_structure(one, specs)
