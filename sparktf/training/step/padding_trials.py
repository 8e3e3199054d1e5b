"""Finds out how a function that gives one number for a batch reacts to padded labels."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import tensorflow as tf

from sparktf.model.patches.scoring import Scoring
from sparktf.training.step import padding


def feels_padding(scoring: Scoring) -> bool:
    """For a function that gives one number for a batch of padded labels."""
    width = scoring.y_true.shape[1]

    def longer(tensor: tf.Tensor) -> tf.Tensor:
        is_mask_or_label = tensor is scoring.y_true or tensor.dtype == tf.bool
        more = tf.zeros_like(tensor) if is_mask_or_label else tensor
        return tf.concat([tensor, more], 1) if tensor.shape[1:2] == [width] else tensor

    return _changes(scoring, lambda: scoring.on(*padding.map_rows(longer, scoring.tensors)))


def feels_row_ends(scoring: Scoring) -> bool:
    """Whether such a function can tell a batch from one long row."""
    everything = tf.ones_like(padding.real_positions(scoring.y_true))
    return _changes(scoring, lambda: padding.as_one_row(scoring, everything))


def _changes(scoring: Scoring, other: Callable[[], Scoring]) -> bool:
    with suppress(Exception):
        return not _same(scoring.values(), other().values())
    return True


def _same(one: Any, other: Any) -> bool:
    one, other = np.asarray(one, np.float64), np.asarray(other, np.float64)
    largest = np.abs(one[np.isfinite(one)]).max(initial=0)
    return one.shape == other.shape and np.allclose(one, other, 0, 2e-6 * largest, equal_nan=True)
