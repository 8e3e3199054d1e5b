"""Finds the losses and metrics whose result for a batch does not follow from those of its shares.

The rows at hand may hide that, say by having one label, so invented ones are tried as well.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from sparktf.model import keras_internals
from sparktf.model.keras_internals import is_keras_own
from sparktf.model.patches.scoring import Scoring
from sparktf.training.replica import values_of
from sparktf.training.step import padding

Named = dict[str, Any]

_ROWS = 8
_SHARES = (slice(0, 5), slice(5, 7), slice(7, 8))


def couples_rows(scoring: Scoring) -> bool:
    if not scoring.is_function:
        return not is_keras_own(type(scoring.part)) and _state_couples(scoring)
    is_weighted = scoring.weight is not None or keras_internals.mask_of(scoring.y_pred) is not None
    if is_weighted and scoring.values().shape.rank == 0:
        return True  # Keras multiplies it by the batch's mean weight
    return any(
        _differs(lambda rows: scoring.on(*rows).values(), tried, _joined)
        for tried in _variations(scoring.y_true, scoring.y_pred)
    )


def computation_couples(
    compute: Callable[..., Any], arguments: tuple[Any, ...], named: Named
) -> bool:
    """For a model's own `compute_loss`."""

    def on(rows: Any) -> Any:
        y, y_pred, positional, others = rows
        replaced = {name: each for name, each in [("y", y), ("y_pred", y_pred)] if name in named}
        return compute(*positional, **others | replaced)

    variations = _variations(named.get("y"), named.get("y_pred"), arguments, named)
    return any(_differs(on, tried, _joined) for tried in variations)


def needs_features(compute: Callable[..., Any], arguments: tuple[Any, ...], named: Named) -> bool:
    """Most do not look at `x`, which may be far larger than the rest."""
    try:
        return not _same(compute(*arguments, **named), compute(*arguments, **named | {"x": None}))
    except Exception:
        return True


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


def _state_couples(scoring: Scoring) -> bool:
    metric: keras.Metric = scoring.part

    def state(rows: Any) -> np.ndarray:
        metric.reset_state()
        scoring.on(*rows)()
        return np.concatenate([[], *map(np.ravel, values_of(metric.variables))])

    scoring()  # it may make its variables only now
    variations = _variations(*scoring.tensors)
    return any(_differs(state, tried, lambda parts: np.sum(parts, 0)) for tried in variations)


def _variations(y_true: Any, y_pred: Any, *others: Any) -> Iterator[Any]:
    given = y_true, y_pred, *others
    y_true, y_pred, *others = padding.map_rows(
        lambda each: tf.gather(each, np.arange(_ROWS) % len(each)), given
    )
    yield y_true, y_pred, *others
    random = np.random.default_rng(0)

    def invented(structure: Any, draw: Callable[[Any], np.ndarray]) -> Any:
        def one(each: tf.Tensor) -> tf.Tensor:
            is_number = each.dtype.is_floating or each.dtype.is_integer
            return tf.cast(draw(each.shape), each.dtype) if is_number else tf.identity(each)

        return padding.map_rows(one, structure)

    predictions = invented(y_pred, random.random)
    yield invented(y_true, lambda shape: random.integers(0, 2, shape)), predictions, *others
    # A label of -1 often stands for "leave this out".
    yield invented(y_true, lambda shape: random.integers(-1, 2, shape)), predictions, *others


def _differs(function: Callable[[Any], Any], rows: Any, join: Callable[[list[Any]], Any]) -> bool:
    try:
        whole = np.asarray(function(rows), np.float64)
    except Exception:  # it does not take such rows
        return False
    with suppress(Exception):
        shares = [padding.map_rows(lambda each, cut=cut: each[cut], rows) for cut in _SHARES]  # type: ignore[misc]
        return not _same(whole, join([np.asarray(function(each), np.float64) for each in shares]))
    return True


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    if parts[0].ndim:
        return np.concatenate(parts)
    return np.average(parts, weights=[each.stop - each.start for each in _SHARES])


def _same(one: Any, other: Any) -> bool:
    one, other = np.asarray(one, np.float64), np.asarray(other, np.float64)
    largest = np.abs(one[np.isfinite(one)]).max(initial=0)
    return one.shape == other.shape and np.allclose(one, other, 0, 2e-6 * largest, equal_nan=True)
