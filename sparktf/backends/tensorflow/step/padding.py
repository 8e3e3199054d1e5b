"""Keeps the zeros with which sparktf pads labels out of losses and metrics.

Keras's masks cannot do it: recurrent layers may drop them, and most metrics ignore them.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import tensorflow as tf

from sparktf.backends.tensorflow import internals
from sparktf.backends.tensorflow.patches.scoring import Scoring
from sparktf.model import keras_internals
from sparktf.model.keras_internals import is_keras_own
from sparktf.model.libraries import is_a

_REAL = "_sparktf_real_positions"


class Treatment(Enum):
    """How to keep padding from a function that gives one number for a batch, and would count it."""

    AS_ONE_ROW = auto()  # it does not care where rows end, and gets the real positions joined
    ROW_BY_ROW = auto()  # it is a mean over rows, and gets each alone


AS_ONE_ROW, ROW_BY_ROW = Treatment


def mark(labels: Any, masks: Any) -> None:
    """Attaches to each padded label the mask of its real positions.

    `masks` has the structure of `labels`, with None for those that are not padded.
    """
    for label, mask in zip(tf.nest.flatten(labels), tf.nest.flatten(masks), strict=True):
        if mask is not None:
            setattr(label, _REAL, mask)


def real_positions(label: Any) -> tf.Tensor | None:
    return getattr(label, _REAL, None)


def map_rows(function: Callable[[tf.Tensor], tf.Tensor], structure: Any) -> Any:
    """Applies a function to the tensors that have rows, and keeps them masked and marked."""

    def one(value: Any) -> Any:
        has_rows = isinstance(value, tf.Tensor) and value.shape.rank
        return internals.with_attachments(function, value, _REAL) if has_rows else value

    return tf.nest.map_structure(one, structure)


def score_without_padding(scoring: Scoring, treatment: Treatment | None) -> Any:
    real, mask = real_positions(scoring.y_true), keras_internals.mask_of(scoring.y_pred)
    if real is None or not isinstance(scoring.y_pred, tf.Tensor):
        # Older Keras masks only a metric that has weights.
        is_metric = scoring.is_function and is_a(scoring.part, "Metric")
        if is_metric and scoring.weight is None and mask is not None and None in mask.shape[1:]:
            return scoring.on(scoring.y_true, scoring.y_pred, tf.ones_like(mask, tf.float32))()
        return scoring()
    if not scoring.is_function:
        if is_keras_own(type(scoring.part)):
            return _real_only(scoring, real)()
        return _row_by_row(scoring, real, _updated, tf.float32)
    values = scoring.values()
    if values.shape.rank >= real.shape.rank:
        return _by_position(scoring, real if mask is None else _both(real, mask), values)()
    if values.shape.rank or treatment is ROW_BY_ROW:
        means = _row_by_row(scoring, real, lambda row: tf.reduce_mean(row.values()), values.dtype)
        return scoring.with_values(means if values.shape.rank else tf.reduce_mean(means))
    return scoring.with_values(as_one_row(scoring, real).values()) if treatment else scoring()


def as_one_row(scoring: Scoring, real: tf.Tensor) -> Scoring:
    kept = _real_only(scoring.on(scoring.y_true, scoring.y_pred), real)
    return kept.on(*map_rows(lambda each: each[None], kept.tensors))


def _by_position(scoring: Scoring, mask: tf.Tensor, values: tf.Tensor) -> Scoring:
    mask = tf.broadcast_to(with_rank(mask, values), tf.shape(values))
    weight = None if scoring.weight is None else with_rank(scoring.weight, mask)
    if is_a(scoring.part, "Metric"):
        ones = tf.cast(mask, scoring.part.dtype)
        weight = ones if weight is None else ones * tf.cast(weight, ones.dtype)
    return scoring.on(scoring.y_true, internals.masked(scoring.y_pred, mask), weight)


def _real_only(scoring: Scoring, real: tf.Tensor) -> Scoring:
    """Returns the call without the padding, and with each real position as a row of its own."""
    weight = scoring.weight
    if weight is not None:
        weight = with_rank(weight, real) * tf.ones_like(real, weight.dtype)
    tensors = scoring.y_true, scoring.y_pred, weight
    return scoring.on(*map_rows(lambda each: tf.boolean_mask(each, real), tensors))


def _row_by_row(
    scoring: Scoring, real: tf.Tensor, function: Callable[[Scoring], Any], dtype: tf.DType
) -> tf.Tensor:
    """Gives `function` each row alone, cut to its length."""
    width = tf.shape(real)[1]
    lengths = tf.math.count_nonzero(tf.reduce_any(real, list(range(2, real.shape.rank))), 1)

    def one(index: tf.Tensor) -> Any:
        def cut(tensor: tf.Tensor) -> tf.Tensor:
            row = tensor[index : index + 1]
            if row.shape.rank < 2 or (row.shape[1] and not tf.executing_eagerly()):
                return row
            # Predictions need not have a position for each label, as with CTC.
            own, length = tf.shape(row)[1], tf.cast(lengths[index], tf.int32)
            return row[:, : tf.where(own == width, length, own)]

        return function(scoring.on(*map_rows(cut, scoring.tensors)))

    rows = tf.range(tf.shape(real)[0])
    found = tf.map_fn(one, rows, fn_output_signature=dtype, parallel_iterations=1)
    return tf.where(lengths > 0, found, tf.zeros([], dtype))


def _updated(scoring: Scoring) -> tf.Tensor:
    scoring()
    return tf.zeros([])


def _both(real: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    return with_rank(real, mask) & tf.cast(with_rank(mask, real), tf.bool)


def with_rank(tensor: Any, like: tf.Tensor) -> tf.Tensor:
    """Adds axes at the end, so that a number for each row applies to all of its positions."""
    tensor = tf.convert_to_tensor(tensor)
    return tensor[(..., *[None] * (like.shape.rank - tensor.shape.rank))]
