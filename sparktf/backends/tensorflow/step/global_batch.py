"""Makes a step on one worker's share of a batch act as a step on the whole batch.

The rule throughout: the batch's loss is the sum over workers of `fraction` times the worker's loss,
where `fraction` is the worker's part of the batch's rows. A mean over rows, and a penalty on the
weights, obey it as they are. Keras's other reductions are rescaled here until they do.
"""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow.collectives.tensors import TensorCollectives
from sparktf.backends.tensorflow.patches import steps as patches
from sparktf.backends.tensorflow.patches.elastic import distorting_each_row
from sparktf.backends.tensorflow.patches.replacing import together
from sparktf.backends.tensorflow.patches.scoring import Scoring, scoring
from sparktf.backends.tensorflow.patches.tracing import with_new_traces
from sparktf.backends.tensorflow.step import padding
from sparktf.backends.tensorflow.step.draws import Draws
from sparktf.backends.tensorflow.step.gathering import gathering_with
from sparktf.backends.tensorflow.step.gradients import Gradients
from sparktf.backends.tensorflow.step.random_counters import RandomCounters
from sparktf.backends.tensorflow.step.share import Share
from sparktf.backends.tensorflow.step.whole_batch import Gathering, PartKeys, WholeBatch
from sparktf.model import keras_internals, keras_versions
from sparktf.model.keras_internals import is_keras_own
from sparktf.model.state_access import backend_variable
from sparktf.training.replica import metrics_of


@dataclass(frozen=True)
class Needs:
    """What `needs.py` has found out about a step."""

    keys: PartKeys
    gatherings: Mapping[Hashable, Gathering] = field(default_factory=dict)  # by the parts' keys
    coupled: Sequence[str] = ()  # the names of those parts
    replicated: Collection[int] = ()  # the places in `metric_state_of` that those parts update
    shared_tables: Collection[Hashable] = ()  # in which every worker looks up the same rows
    sums: Sequence[bool] = ()  # see `Gradients.expect`
    treatments: Mapping[Hashable, padding.Treatment] = field(default_factory=dict)  # by kind

    def is_shared(self, table: Any) -> bool:
        return self.keys.of_variable(backend_variable(table)) in self.shared_tables


def layers_that_sum_activity(model: keras.Model) -> list[keras.Layer]:
    """Returns the layers whose activity penalty grows with the number of rows."""
    layers = keras_internals.all_layers(model)
    penalised = [layer for layer in layers if layer.activity_regularizer is not None]
    return penalised if penalised and keras_versions.sums_activity_penalties(model) else []


def own_metric_classes(model: keras.Model) -> set[type]:
    return {type(each) for each in metrics_of(model) if not is_keras_own(type(each))}


class GlobalBatch:
    def __init__(
        self, model: keras.Model, collectives: TensorCollectives, exact: bool, seed: int
    ) -> None:
        self.share = Share(collectives)
        self.gradients = Gradients(self.share)
        self.draws = Draws(self.share)
        steps_so_far = getattr(model.optimizer, "iterations", None)
        self.counters = RandomCounters(
            seed, 0 if steps_so_far is None else int(steps_so_far.numpy())
        )
        self._model, self._exact = model, exact
        self._summing_layers = layers_that_sum_activity(model)
        self._metric_classes = own_metric_classes(model)

    @contextmanager
    def in_force(self, needs: Needs, for_xla: bool, exchange: bool = True) -> Iterator[None]:
        """Applies the patches under which a step on a share acts as one on the whole batch.

        `for_xla` is for a step that some number of workers may run through XLA.
        """
        share = self.share

        def update_mean(metric: Any, values: Any, sample_weight: Any = None) -> Any:
            weight = self._mean_weight(metric, values, sample_weight)
            return patches.plain_mean_update(metric, values, weight)

        def score(call: Scoring) -> Any:
            return padding.score_without_padding(call, needs.treatments.get(call.kind))

        def as_if_for_all_rows(output: tf.Tensor) -> tf.Tensor:
            return tf.math.reciprocal_no_nan(share.fraction)

        always = [
            patches.mean_update(update_mean),
            scoring(self._metric_classes, score),
            self.counters.in_force(),
            with_new_traces(),
            distorting_each_row(),
        ]
        divided = [
            patches.gradient(partial(self.gradients.take, needs.is_shared, exchange)),
            patches.loss_reduction(self._reduce_loss),
            patches.batch_moments(self._moments, lambda: share.total),
            patches.scaled_activity_penalties(self._summing_layers, as_if_for_all_rows),
            patches.vectorized_texts(share.pad_alike),
        ]
        if self._exact:
            divided.append(gathering_with(self._gather_for_user))
        chosen = always if share.is_whole else always + divided
        if for_xla or not share.is_whole:
            chosen.append(self.draws.in_force())
        whole_batch = WholeBatch(share, needs.keys, needs.gatherings)
        with together(chosen), whole_batch.in_force(self._model):
            self.gradients.expect(needs.sums)
            yield

    @contextmanager
    def while_preprocessing(self, needs: Needs) -> Iterator[WholeBatch]:
        whole_batch = WholeBatch(self.share, needs.keys, needs.gatherings)
        sliced = nullcontext() if self.share.is_whole else self.draws.in_force()
        chosen = [self.counters.in_force(), sliced, with_new_traces(), distorting_each_row()]
        with together(chosen), whole_batch.in_force(self._model):
            yield whole_batch

    def _gather_for_user(self, tensor: tf.Tensor) -> tf.Tensor:
        self.share.has_gathered = True
        return padding.map_rows(self.share.gather, tensor)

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
