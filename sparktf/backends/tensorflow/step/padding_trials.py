"""Finds out how to keep padded labels out of the losses that Keras's weighting does not reach."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from sparktf.backends.tensorflow.patches import parts
from sparktf.backends.tensorflow.patches.scoring import Scoring, scoring
from sparktf.backends.tensorflow.step import padding
from sparktf.backends.tensorflow.step.dry_run import dry_run
from sparktf.backends.tensorflow.step.global_batch import own_metric_classes
from sparktf.errors import SparkTFError
from sparktf.model.libraries import is_a


class Trial:
    def __init__(self, model: keras.Model, training: bool, data: Any) -> None:
        """`data` is what the step gets for a few rows. Their last position must be padding."""
        self._model, self._training, self._data = model, training, data

    def treatments(self, couples: Callable[[Hashable], bool]) -> dict[Hashable, padding.Treatment]:
        """Returns a treatment for each kind of function that needs one.

        Those are the functions that give one number for a batch, and count its padding.
        """
        calls: list[Scoring] = []

        def score(call: Scoring) -> Any:
            if padding.real_positions(call.y_true) is not None:
                calls.append(call)
            return call()

        with dry_run(self._model, self._training) as run:
            with scoring(own_metric_classes(self._model), score):
                works = run.step(self._data)
            numbers = [each for each in calls if each.is_function and not each.values().shape.rank]
            counting = list(filter(_depends_on_padding, numbers))
            found = {each.kind: _treatment(each, couples(each.kind)) for each in counting}
        if works and self._training and not any(is_a(each.part, "Loss") for each in calls):
            self._check_own_loss()
        return found

    def _check_own_loss(self) -> None:
        """Raises if the step's own loss counts the padding.

        It changes what the step's last layer gives for the padding, which must change no loss.
        """
        masks = map(padding.real_positions, tf.nest.flatten(self._data))
        real = next(each for each in masks if each is not None)

        def fits(tensor: Any) -> bool:
            is_float = isinstance(tensor, tf.Tensor) and tensor.dtype.is_floating
            return is_float and tensor.shape[: real.shape.rank] == real.shape

        def changed(tensor: tf.Tensor) -> tf.Tensor:
            if not fits(tensor):
                return tensor
            noise = tf.random.stateless_uniform(tensor.shape, [0, 0], dtype=tensor.dtype)
            return tf.where(padding.with_rank(real, tensor), tensor, (tensor + noise) / 2)

        def losses(changed_call: int | None) -> tuple[list[float], int]:
            count = 0

            def around(call: parts.PartCall) -> Any:
                nonlocal count
                results = call.on(call.given)
                if is_a(call.part, "Layer") and any(map(fits, tf.nest.flatten(results))):
                    count += 1
                    return padding.map_rows(changed, results) if count == changed_call else results
                return results

            with dry_run(self._model, training=True) as run, parts.part_calls(self._model, around):
                run.step(self._data)
            return run.losses, count

        before, last = losses(None)
        if _same(before, losses(None)[0]) and not _same(before, losses(last)[0]):
            raise _refusal("The model's own loss", "Pass the labels unchanged to a keras.Loss")


def _treatment(scoring: Scoring, couples: bool) -> padding.Treatment:
    everything = tf.ones_like(padding.real_positions(scoring.y_true))
    if not _changes(scoring, lambda: padding.as_one_row(scoring, everything)):
        return padding.AS_ONE_ROW
    if couples:
        raise _refusal(repr(scoring.part.name), "Return one value for each position or row")
    return padding.ROW_BY_ROW


def _refusal(part: str, advice: str) -> SparkTFError:
    return SparkTFError(
        f"{part} gets labels that are padded with zeros to the longest of their batch, and counts "
        f"the padding. {advice}, and sparktf leaves the padding out. Or leave it out yourself, or "
        "give the labels one length."
    )


def _depends_on_padding(scoring: Scoring) -> bool:
    width = scoring.y_true.shape[1]

    def longer(tensor: tf.Tensor) -> tf.Tensor:
        is_mask_or_label = tensor is scoring.y_true or tensor.dtype == tf.bool
        more = tf.zeros_like(tensor) if is_mask_or_label else tensor
        return tf.concat([tensor, more], 1) if tensor.shape[1:2] == [width] else tensor

    return _changes(scoring, lambda: scoring.on(*padding.map_rows(longer, scoring.tensors)))


def _changes(scoring: Scoring, other: Callable[[], Scoring]) -> bool:
    with suppress(Exception):
        return not _same(scoring.values(), other().values())
    return True


def _same(one: Any, other: Any) -> bool:
    one, other = np.asarray(one, np.float64), np.asarray(other, np.float64)
    largest = np.abs(one[np.isfinite(one)]).max(initial=0)
    return one.shape == other.shape and np.allclose(one, other, 0, 2e-6 * largest, equal_nan=True)
