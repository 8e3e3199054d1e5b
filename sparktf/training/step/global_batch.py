"""Makes a step on one worker's share of a batch act as a step on the whole batch.

The rule throughout: the batch's loss is the sum over workers of `fraction` times the worker's loss,
where `fraction` is the worker's part of the batch's rows. A mean over rows, and a penalty on the
weights, obey it as they are. Keras's other reductions are rescaled here until they do.
"""

import inspect
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
import tensorflow as tf

from sparktf.collectives.operations import Collectives
from sparktf.model import keras_internals, keras_versions
from sparktf.model.patches import steps as patches
from sparktf.training.step.exchange import Exchange

CallSite = tuple[str, int]


def call_site() -> CallSite:
    """Where the function that asks was called from."""
    frame: Any = inspect.currentframe()
    return frame.f_back.f_back.f_code.co_filename, frame.f_back.f_back.f_lineno


def is_variable(source: object) -> bool:
    return isinstance(source, keras_versions.Variable | tf.Variable)


def layers_that_sum_activity(model: keras.Model) -> list[keras.Layer]:
    """Those whose activity penalty grows with the number of rows."""
    layers = keras_internals.all_layers(model)
    penalised = [layer for layer in layers if layer.activity_regularizer is not None]
    return penalised if penalised and keras_versions.sums_activity_penalties() else []


def _update_without_padding(
    metric: Any, y_true: Any, y_pred: Any, sample_weight: Any = None
) -> Any:
    """Padding differs from share to share, and older Keras masks only a metric that has weights."""
    mask = keras_internals.mask_of(y_pred)
    if sample_weight is None and mask is not None and None in mask.shape[1:]:
        sample_weight = tf.ones_like(mask, metric.dtype)
    return patches.plain_function_metric_update(metric, y_true, y_pred, sample_weight)


class GlobalBatch:
    def __init__(
        self, model: keras.Model, collectives: Collectives, sums: Collection[CallSite] = ()
    ) -> None:
        """`sums` are the gradients with respect to inputs whose target is a sum over rows."""
        self.collectives = collectives
        self._model, self._sums = model, sums
        self._summing_layers = layers_that_sum_activity(model)
        self._rows = tf.Variable([1.0, 1.0], dtype=tf.float64, trainable=False)

    def set_rows(self, own: tf.Tensor, total: tf.Tensor) -> None:
        """With `own` at 0 the step runs on a filler row, which counts for nothing."""
        self._rows.assign(tf.cast(tf.stack([own, total]), tf.float64))

    @property
    def has_rows(self) -> tf.Tensor:
        return self._rows[0] > 0

    @property
    def _fraction(self) -> tf.Tensor:
        return self._rows[0] / self._rows[1]

    @contextmanager
    def in_force(self, exchange: bool = True) -> Iterator[None]:
        """Without `exchange`, gradients are weighted but the caller has to sum them."""

        def gradient(tape: Any, target: Any, sources: Any, *more: Any, **named: Any) -> Any:
            return self._gradient(call_site(), exchange, tape, target, sources, *more, **named)

        def update_mean(metric: Any, values: Any, sample_weight: Any = None) -> Any:
            weight = self._mean_weight(metric, values, sample_weight)
            return patches.plain_mean_update(metric, values, weight)

        def moments(layer: Any, inputs: tf.Tensor, mask: Any) -> Any:
            return self._moments(layer, inputs, mask)

        def as_if_for_all_rows(output: tf.Tensor) -> tf.Tensor:
            return tf.math.reciprocal_no_nan(self._fraction)

        with ExitStack() as stack:
            stack.enter_context(patches.function_metric_update(_update_without_padding))
            stack.enter_context(patches.mean_update(update_mean))
            if self.collectives.size > 1:
                stack.enter_context(patches.gradient(gradient))
                stack.enter_context(patches.loss_reduction(self._reduce_loss))
                stack.enter_context(patches.batch_moments(moments))
                stack.enter_context(
                    patches.scaled_activity_penalties(self._summing_layers, as_if_for_all_rows)
                )
            yield

    def _gradient(
        self,
        site: CallSite,
        exchange: bool,
        tape: tf.GradientTape,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: Any = tf.UnconnectedGradients.NONE,
    ) -> Any:
        """Summing here puts it ahead of all that a train_step or an optimizer does with them."""
        flat, targets = tf.nest.flatten(sources), tf.nest.flatten(target)
        shared = [at for at, source in enumerate(flat) if is_variable(source)]
        given = tf.nest.flatten(output_gradients) if output_gradients is not None else []
        weights = []
        for index, each in enumerate(targets):
            # TensorFlow sums a target that has an entry for each row.
            is_mean = each.shape.num_elements() == 1 and site not in self._sums
            weight = tf.cast(self._fraction if is_mean else self.has_rows, each.dtype)
            own = given[index] if given else None
            weights.append(weight * (tf.ones_like(each) if own is None else own))
        gradients = patches.plain_gradient(tape, targets, flat, weights, unconnected_gradients)
        if shared and exchange:
            own = [gradients[at] for at in shared]
            plan = Exchange(self.collectives, own, [flat[at] for at in shared])
            summed = plan.unpack(plan.send(plan.pack(own, self.has_rows), self.has_rows))
            for at, each in zip(shared, summed, strict=True):
                gradients[at] = each
        return tf.nest.pack_sequence_as(sources, gradients)

    def _reduce_loss(
        self,
        values: Any,
        sample_weight: Any = None,
        mask: Any = None,
        reduction: str | None = "sum_over_batch_size",
        dtype: Any = None,
    ) -> Any:
        loss = patches.plain_loss_reduction(values, sample_weight, mask, reduction, dtype)
        if reduction in (None, "none") or not keras.ops.ndim(values):
            return loss
        if reduction == "sum":
            part = tf.constant(1.0, tf.float64)
        else:
            divisor = mask
            if reduction == "mean_with_sample_weight" and sample_weight is not None:
                divisor = patches.plain_loss_reduction(sample_weight, None, mask, "none", dtype)
            if divisor is None:
                return loss
            own = tf.reduce_sum(tf.cast(divisor, tf.float64)) * tf.cast(self.has_rows, tf.float64)
            part = tf.math.divide_no_nan(own, self.collectives.sum(tf.stop_gradient(own)))
        scale = tf.stop_gradient(tf.math.divide_no_nan(part, self._fraction))
        return loss * tf.cast(scale, loss.dtype)

    def _moments(self, layer: keras.layers.BatchNormalization, inputs: Any, mask: Any) -> Any:
        own = patches.plain_batch_moments(layer, inputs, mask)
        if not layer.synchronized:
            return own
        channels = inputs.shape[layer.axis]
        mean, variance = (tf.reshape(tf.cast(each, tf.float64), [channels]) for each in own)
        count = tf.size(inputs, tf.int64) // channels
        if mask is not None:
            count = tf.math.count_nonzero(mask)
        weight = tf.cast(count, tf.float64) * tf.cast(self.has_rows, tf.float64)
        sums = self.collectives.sum(
            weight * tf.stack([tf.ones_like(mean), mean, variance + mean**2])
        )
        mean, square = tf.unstack(tf.math.divide_no_nan(sums[1:], sums[0]))
        return tf.cast(mean, own[0].dtype), tf.cast(tf.maximum(square - mean**2, 0), own[1].dtype)

    def _mean_weight(self, metric: keras.metrics.Mean, values: Any, weight: Any) -> Any:
        if any(metric is each for each in keras_internals.output_loss_trackers(self._model)):
            return tf.cast(self._rows[0], metric.dtype)
        # One number for the whole batch counts once, not once for each worker.
        if weight is None:
            is_scalar = tf.convert_to_tensor(values).shape.rank == 0
            return tf.cast(self._fraction, metric.dtype) if is_scalar else None
        # Keras averages a mask over the padded length, which differs from share to share.
        weight = tf.cast(weight, metric.dtype)
        if None in weight.shape[1:]:
            return weight * tf.cast(tf.reduce_prod(tf.shape(weight)[1:]), metric.dtype)
        return weight
