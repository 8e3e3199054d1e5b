"""Gives tf_keras the hooks that `steps.py` has for Keras 3, with the same arguments."""

import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import tensorflow as tf

from sparktf.backends.tensorflow.patches.replacing import Replacement, as_in_fit, replacing_in_step
from sparktf.model.keras_internals import all_layers
from sparktf.model.private_names import find

_losses = find("tf_keras.src.utils:losses_utils")
_normalization = find("tf_keras.src.layers.normalization:batch_normalization")
_Normalization = _normalization.BatchNormalizationBase
_plain_masking, _plain_reduction = _losses.apply_valid_mask, _losses.compute_weighted_loss
_plain_moments = _Normalization._moments
_plain_fused = _normalization.tf.compat.v1.nn.fused_batch_norm
_LEAST_FUSED_EPSILON = 1.001e-5


@cache
def let_metrics_follow_their_classes() -> None:
    """Makes each new metric of tf_keras look its `update_state` up in its class at every call.

    Otherwise it would keep the `update_state` that its class had when it was made.
    """
    kind = find("tf_keras.metrics:Metric")
    wrap = find("tf_keras.src.utils.metrics_utils:update_state_wrapper")
    plain = kind.__new__

    def new(cls: type, *arguments: Any, **named: Any) -> Any:
        metric = plain(cls, *arguments, **named)

        def update_state(*given: Any, **keywords: Any) -> Any:
            present = type(metric).update_state.__get__(metric)
            return as_in_fit(metric, present)(*given, **keywords)

        metric.update_state = types.MethodType(wrap(update_state), metric)
        return metric

    kind.__new__ = new


def seed_states(model: Any) -> list[tf.Variable]:
    """Gives each random layer a counter, as Keras 3 does. TensorFlow's own state cannot be read."""
    generators = [vars(layer).get("_random_generator") for layer in all_layers(model)]
    return [_counter_of(each) for each in generators if each is not None]


def _counter_of(generator: Any) -> tf.Variable:
    if not isinstance(generator.make_seed_for_stateless_op, _Counter):
        counter = _Counter(generator._create_seed(generator._seed))
        vars(generator).update(_rng_type="stateless", make_seed_for_stateless_op=counter)
    return generator.make_seed_for_stateless_op.state


class _Counter:
    def __init__(self, seed: int) -> None:
        with tf.init_scope():
            self.state = tf.Variable([seed, 0], dtype=tf.int64, trainable=False, name="seed")

    def __call__(self) -> tf.Tensor:
        return tf.identity(self.state.assign_add([0, 1]))


@dataclass(frozen=True)
class Weighting:
    """Stands for a loss's weights, between the two calls with which tf_keras reduces it."""

    weight: Any
    mask: Any

    def reduce(self, values: Any, reduction: str) -> Any:
        weight = _plain_masking(values, self.weight, self.mask, reduction)
        return _plain_reduction(values, weight, reduction=reduction)


@contextmanager
def loss_reduction(replacement: Replacement) -> Iterator[None]:
    def mask(values: Any, weight: Any, mask: Any, reduction: Any) -> Any:
        if isinstance(reduction, str):  # a metric's is an enum
            return Weighting(weight, mask)
        return _plain_masking(values, weight, mask, reduction)

    def reduce(
        losses: Any,
        sample_weight: Any = None,
        reduction: str = "sum_over_batch_size",
        name: Any = None,
    ) -> Any:
        if not isinstance(sample_weight, Weighting):
            sample_weight = Weighting(sample_weight, None)
        return replacement(losses, sample_weight, sample_weight.mask, reduction=reduction)

    with (
        replacing_in_step(_losses, "apply_valid_mask", mask),
        replacing_in_step(_losses, "compute_weighted_loss", reduce),
    ):
        yield


@dataclass(frozen=True)
class Statistics:
    """Stands for a BatchNormalization, whose `_moments` takes other arguments here."""

    synchronized: bool
    own_moments: Callable[[], Any]


@contextmanager
def batch_moments(replacement: Replacement, rows: Callable[[], tf.Tensor]) -> Iterator[None]:
    def moments(layer: Any, inputs: Any, axes: Any, keep_dims: bool, mask: Any = None) -> Any:
        own = Statistics(
            layer.synchronized, lambda: _plain_moments(layer, inputs, axes, keep_dims, mask)
        )
        return replacement(own, inputs, mask)

    def fused(x: Any, scale: Any, offset: Any, **named: Any) -> Any:
        """Replaces the fused operation for images. Its moving variance has Bessel's correction."""
        if not named.get("is_training", True) or "mean" not in named:  # LayerNormalization has none
            return _plain_fused(x, scale, offset, **named)
        wide, is_last = tf.cast(x, scale.dtype), named.get("data_format", "NHWC").endswith("C")
        axes = [at for at in range(x.shape.rank) if at != (x.shape.rank - 1 if is_last else 1)]
        own = Statistics(False, lambda: tf.nn.moments(wide, axes, keepdims=True))
        mean, variance = replacement(own, wide, None)
        offset, scale = (tf.reshape(each, mean.shape) for each in (offset, scale))
        epsilon = max(named.get("epsilon", 1e-3), _LEAST_FUSED_EPSILON)
        output = tf.nn.batch_normalization(wide, mean, variance, offset, scale, epsilon)
        count = tf.cast(
            rows() * tf.reduce_prod(tf.gather(tf.shape(x, tf.int64), axes[1:])), wide.dtype
        )
        found = [
            tf.reshape(each, [-1]) for each in (mean, variance * count / tf.maximum(count - 1, 1))
        ]
        if (factor := named.get("exponential_avg_factor")) not in (None, 1):
            moving = zip((named["mean"], named["variance"]), found, strict=True)
            found = [(1 - factor) * old + factor * new for old, new in moving]
        return tf.cast(output, x.dtype), *found

    with (
        replacing_in_step(_Normalization, "_moments", moments),
        replacing_in_step(_normalization.tf.compat.v1.nn, "fused_batch_norm", fused),
    ):
        yield
