"""Finds out whether zero padding leaves a model's results as they are."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from sparktf.backends.tensorflow.signature.fixed_batch import predict
from sparktf.model.keras_versions import stated_inputs
from sparktf.model.masks import TRIED_LENGTHS, TRIED_ROWS, agree, may_mask, varied_rows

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
    """Returns whether zero padding leaves the model's results as they are.

    Making a mask is not enough, since a convolution drops it. So the model is also tried.
    """
    if not may_mask(model) and mask_position(model, specs) is None:
        return False
    flat, verdicts = tf.nest.flatten(specs), []

    def outputs(arrays: list[np.ndarray]) -> list[Any]:
        tensors = [tf.constant(x, spec.dtype) for x, spec in zip(arrays, flat, strict=True)]
        return tf.nest.flatten(predict(model, tf.nest.pack_sequence_as(specs, tensors), call))

    for length, longer in TRIED_LENGTHS:
        with suppress(ValueError, tf.errors.OpError):  # it may need fewer positions, or more
            shapes = [[TRIED_ROWS, *(size or length for size in x.shape[1:])] for x in flat]
            inputs = list(zip(shapes, (x.dtype.name for x in flat), strict=True))
            plain = varied_rows(inputs, mask_position(model, specs), outputs)
            padded = [_padded(*each, longer - length) for each in zip(plain, flat, strict=True)]
            verdicts.append(agree(model, outputs(plain), outputs(padded)))
    return bool(verdicts) and all(verdicts)


def _padded(rows: np.ndarray, spec: tf.TensorSpec, amount: int) -> np.ndarray:
    amounts = [(0, 0), *((0, 0 if size else amount) for size in spec.shape[1:])]
    return np.pad(rows, amounts, constant_values="" if rows.dtype == object else 0)


def feels_longer_texts(model: keras.Model, specs: Any) -> bool:
    """Returns whether a row's result changes beside a row with more words.

    It is for a model that splits and pads strings itself.
    """

    def beside(text: str) -> list[Any]:
        def with_neighbour(row: tf.Tensor) -> tf.Tensor:
            if row.dtype != tf.string:
                return tf.concat([row, row], 0)
            return tf.concat([tf.fill(row.shape, _TEXT), tf.fill(row.shape, text)], 0)

        rows = tf.nest.map_structure(lambda spec: with_neighbour(_example(spec)), specs)
        return [each[:1] for each in tf.nest.flatten(predict(model, rows))]

    try:
        return not agree(model, beside(_TEXT), beside(f"{_TEXT} {_TEXT}"))
    except (ValueError, tf.errors.OpError):  # it needs strings of another kind
        return False


def _example(spec: tf.TensorSpec) -> tf.Tensor:
    shape = [1, *(size or 8 for size in spec.shape[1:])]
    return tf.fill(shape, "a") if spec.dtype == tf.string else tf.ones(shape, spec.dtype)
