"""Makes a step on one worker's share of a batch act as a step on the whole batch.

The rule throughout: the batch's loss is the sum over workers of `fraction` times the worker's loss,
where `fraction` is the worker's part of the batch's rows. A mean over rows, and a penalty on the
weights, obey it as they are. Keras's other reductions are rescaled here until they do.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from sparktf.collectives.operations import Collectives
from sparktf.model import keras_internals, keras_versions
from sparktf.model.copying.custom_objects import reachable
from sparktf.model.keras_internals import is_keras_own
from sparktf.model.libraries import is_a
from sparktf.model.patches import steps as patches
from sparktf.model.patches.replacing import as_in_fit, together
from sparktf.model.patches.scoring import Scoring, scoring
from sparktf.model.state_access import tf_variable
from sparktf.training.step import lookups, padding
from sparktf.training.step.draws import Draws
from sparktf.training.step.gathering import gathering_with
from sparktf.training.step.gradients import Gradients
from sparktf.training.step.share import Share


@dataclass
class Needs:
    """What the probe has found out about a step. Losses and metrics go by `Scoring.kind`."""

    coupled: set[Any] = field(default_factory=set)  # these get the whole batch
    flattened: set[Any] = field(default_factory=set)  # these get padded rows joined into one
    gathers_for_loss: bool = False  # whether the model's own `compute_loss` gets the whole batch
    gathers_features: bool = False  # and its `x` too
    sums: list[bool] = field(default_factory=list)  # see `Gradients.expect`


def layers_that_sum_activity(model: keras.Model) -> list[keras.Layer]:
    """Those whose activity penalty grows with the number of rows."""
    layers = keras_internals.all_layers(model)
    penalised = [layer for layer in layers if layer.activity_regularizer is not None]
    return penalised if penalised and keras_versions.sums_activity_penalties(model) else []


def own_metric_classes(model: keras.Model) -> set[type]:
    return {type(each) for each in _metrics(model) if not is_keras_own(type(each))}


class GlobalBatch:
    def __init__(
        self, model: keras.Model, collectives: Collectives, exact: bool, takes_text: bool
    ) -> None:
        self.share = Share(collectives)
        self.gradients = Gradients(self.share)
        self.draws = Draws(self.share, lengths_differ=takes_text)
        self._model, self._exact = model, exact
        self._summing_layers = layers_that_sum_activity(model)
        self._metric_classes = own_metric_classes(model)

    @contextmanager
    def in_force(self, needs: Needs, for_xla: bool, exchange: bool = True) -> Iterator[None]:
        """`for_xla` is for a step that some number of workers may run through XLA."""
        share = self.share

        def update_mean(metric: Any, values: Any, sample_weight: Any = None) -> Any:
            weight = self._mean_weight(metric, values, sample_weight)
            return patches.plain_mean_update(metric, values, weight)

        def as_if_for_all_rows(output: tf.Tensor) -> tf.Tensor:
            return tf.math.reciprocal_no_nan(share.fraction)

        always = [
            patches.mean_update(update_mean),
            scoring(self._metric_classes, partial(self._score, needs)),
        ]
        divided = [
            patches.gradient(partial(self.gradients.take, exchange)),
            patches.loss_reduction(self._reduce_loss),
            patches.batch_moments(self._moments, lambda: share.total),
            patches.scaled_activity_penalties(self._summing_layers, as_if_for_all_rows),
        ]
        if needs.gathers_for_loss:
            plain = as_in_fit(self._model, patches.plain_loss_computation(self._model))
            compute = partial(self._compute_loss, plain, needs)
            divided.append(patches.loss_computation(self._model, compute))
        if self._exact:
            divided.append(gathering_with(self._gather_for_user))
        chosen = always if share.is_whole else always + divided
        if for_xla or not share.is_whole:
            chosen.append(self.draws.in_force())
        with together(chosen):
            self.gradients.expect(needs.sums)
            yield

    def _gather_for_user(self, tensor: tf.Tensor) -> tf.Tensor:
        self.share.has_gathered = True
        return padding.map_rows(self.share.gather, tensor)

    def _score(self, needs: Needs, call: Scoring) -> Any:
        flattens = call.kind in needs.flattened
        if call.kind not in needs.coupled or self.share.is_whole:
            return padding.score_without_padding(call, flattens)
        gathered = call.on(*padding.map_rows(self.share.gather, call.tensors))
        with self._on_whole_batch([call.part] if is_a(call.part, "Metric") else []):
            return padding.score_without_padding(gathered, flattens)

    def _compute_loss(
        self, plain: Any, needs: Needs, model: keras.Model, /, *arguments: Any, **named: Any
    ) -> Any:
        if model is not self._model:
            return plain(model, *arguments, **named)
        if not needs.gathers_features:
            named["x"] = None
        arguments, named = padding.map_rows(self.share.gather, (arguments, named))
        with self._on_whole_batch(_metrics(model)):
            return plain(model, *arguments, **named)

    @contextmanager
    def _on_whole_batch(self, metrics: list[keras.Metric]) -> Iterator[None]:
        """Every worker sees all rows here, so each keeps a part of what the metrics gain."""
        variables = {id(each): each for metric in metrics for each in metric.variables}.values()
        before = [tf_variable(each).read_value() for each in variables]
        with lookups.charged_to_first_worker(self.share), self.share.whole():
            yield
        for variable, old in zip(variables, before, strict=True):
            part = self.share.fraction if old.dtype.is_floating else self.share.offset == 0
            variable.assign(old + (tf_variable(variable) - old) * tf.cast(part, old.dtype))

    def _reduce_loss(
        self,
        values: Any,
        sample_weight: Any = None,
        mask: Any = None,
        reduction: str | None = "sum_over_batch_size",
        dtype: Any = None,
    ) -> Any:
        share = self.share
        loss = patches.plain_loss_reduction(values, sample_weight, mask, reduction, dtype)
        if reduction in (None, "none") or not keras.ops.ndim(values) or share.is_whole:
            return loss
        if reduction == "sum":
            part = tf.where(share.is_gathered(tf.shape(values)[0]), share.fraction, 1)
        else:
            divisor = mask
            if reduction == "mean_with_sample_weight" and sample_weight is not None:
                divisor = patches.plain_loss_reduction(sample_weight, None, mask, "none", dtype)
            if divisor is None:
                return loss
            own = tf.stop_gradient(tf.reduce_sum(tf.cast(divisor, tf.float64)))
            part = tf.math.divide_no_nan(own, share.sum(own))
        scale = tf.stop_gradient(tf.math.divide_no_nan(part, share.fraction))
        return loss * tf.cast(scale, loss.dtype)

    def _moments(self, layer: keras.layers.BatchNormalization, inputs: Any, mask: Any) -> Any:
        own = patches.plain_batch_moments(layer, inputs, mask)
        if self.share.is_whole or not (self._exact or layer.synchronized):
            return own
        channels = own[0].shape.num_elements()
        mean, variance = (tf.reshape(tf.cast(each, tf.float64), [channels]) for each in own)
        count, extra = tf.size(inputs, tf.int64) // channels, 0.0
        if mask is not None:
            count = tf.math.count_nonzero(mask)
            extra = keras.config.epsilon() if isinstance(layer, keras.Layer) else 0.0
        # Keras 3 adds `extra` to the count that it divides by. Undo that here, and redo it below.
        count = tf.fill([channels], tf.cast(count, tf.float64))
        total = mean * (count + extra)
        squares = variance * (count + extra) + mean * (2 * total - count * mean)
        count, total, squares = tf.unstack(self.share.sum(tf.stack([count, total, squares])))
        mean = tf.math.divide_no_nan(total, count + extra)
        spread = tf.maximum(squares - mean * (2 * total - count * mean), 0)
        found = mean, tf.math.divide_no_nan(spread, count + extra)
        return tuple(tf.cast(tf.reshape(each, own[0].shape), own[0].dtype) for each in found)

    def _mean_weight(self, metric: keras.metrics.Mean, values: Any, weight: Any) -> Any:
        share = self.share
        if any(metric is each for each in keras_internals.output_loss_trackers(self._model)):
            return tf.cast(share.own, metric.dtype)
        # What is one number for the batch, or has all its rows, counts once and not on each worker.
        if weight is None:
            values = tf.convert_to_tensor(values)
            if values.shape.rank == 0:
                return tf.cast(share.fraction, metric.dtype)
            if share.has_gathered:
                part = tf.where(share.is_gathered(tf.shape(values)[0]), share.fraction, 1)
                return tf.fill(tf.shape(values)[:1], tf.cast(part, metric.dtype))
            return None
        # Keras averages a mask over the padded length, which differs from batch to batch.
        weight = tf.cast(weight, metric.dtype)
        if None in weight.shape[1:] and keras_versions.averages_weights_by_row(metric):
            return weight * tf.cast(tf.reduce_prod(tf.shape(weight)[1:]), metric.dtype)
        return weight


def _metrics(model: keras.Model) -> list[keras.Metric]:
    return [each for each in reachable(model) if is_a(each, "Metric")]
