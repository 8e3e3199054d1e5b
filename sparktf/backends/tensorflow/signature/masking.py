"""Finds out whether zero padding leaves a model's results as they are."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow.signature.fixed_batch import predict
from sparktf.model.keras_versions import stated_inputs
from sparktf.model.masks import agree, may_mask

_TRIED_LENGTHS = [(8, 13), (3, 5), (1, 2)]  # without padding and with it
_TEXT = "a b c d e f g h"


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


def _example(specs: Any, length: int, padded_length: int) -> Any:
    def one(spec: tf.TensorSpec) -> tf.Tensor:
        filled = [1, *(size or length for size in spec.shape[1:])]
        is_text = spec.dtype == tf.string
        values = tf.fill(filled, "a") if is_text else tf.ones(filled, spec.dtype)
        padding = [[0, 0], *([0, 0 if size else padded_length - length] for size in spec.shape[1:])]
        return tf.pad(values, padding, constant_values="" if is_text else tf.zeros([], spec.dtype))

    return tf.nest.map_structure(one, specs)
