"""Replaces parts of Keras and TensorFlow while a step is traced or tried."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from sparktf.model.patches.replacing import Patch, Replacement, replacing
from sparktf.model.private_names import find

_loss = find("keras.src.losses:loss")

# The originals, for their replacements to call.
plain_gradient = tf.GradientTape.gradient
plain_mean_update = keras.metrics.Mean.update_state
plain_replica_gather = tf.distribute.ReplicaContext.all_gather
plain_loss_reduction = find("keras.src.losses.loss:reduce_weighted_values")
plain_batch_moments = find("keras.layers:BatchNormalization._moments")


def replacing_in_step(owner: object, name: str, replacement: Replacement) -> Patch:
    """On a class, it gets `self`, whatever kind of callable it is."""

    @tf.autograph.experimental.do_not_convert  # a user's tf.function converts all that it calls
    def function(*arguments: Any, **named: Any) -> Any:
        return replacement(*arguments, **named)

    return replacing(owner, name, function)


def gradient(replacement: Replacement) -> Patch:
    """The one point that the gradients of every train_step pass."""
    return replacing_in_step(tf.GradientTape, "gradient", replacement)


def mean_update(replacement: Replacement) -> Patch:
    """Keras's loss trackers and its function metrics are all of this class."""
    return metric_update(keras.metrics.Mean, replacement)


def metric_update(kind: type, replacement: Replacement) -> Patch:
    return replacing_in_step(kind, "update_state", replacement)


def loss_computation(model: keras.Model, replacement: Replacement) -> Patch:
    return replacing_in_step(type(model), "compute_loss", replacement)


def replica_gather(replacement: Replacement) -> Patch:
    return replacing_in_step(tf.distribute.ReplicaContext, "all_gather", replacement)


def optimizer_apply(optimizer_or_class: object, replacement: Replacement) -> Patch:
    """Lets a step be run for its gradients alone."""
    return replacing_in_step(optimizer_or_class, "apply", replacement)


def loss_reduction(replacement: Replacement) -> Patch:
    """Only here are a loss's mask, weights and reduction all known."""
    return replacing_in_step(_loss, "reduce_weighted_values", replacement)


def batch_moments(replacement: Replacement) -> Patch:
    """Keras synchronises BatchNormalization only inside `strategy.run`."""
    return replacing_in_step(keras.layers.BatchNormalization, "_moments", replacement)


@contextmanager
def scaled_activity_penalties(
    layers: Iterable[keras.Layer], factor: Callable[[tf.Tensor], tf.Tensor]
) -> Iterator[None]:
    """`factor` gets a layer's output."""

    def scaled(regularizer: Replacement, output: tf.Tensor) -> tf.Tensor:
        penalty = regularizer(output)
        return penalty * tf.cast(factor(output), penalty.dtype) if output.shape.rank else penalty

    with ExitStack() as stack:
        for layer in layers:
            replacement = partial(scaled, layer.activity_regularizer)
            stack.enter_context(replacing(layer, "activity_regularizer", replacement))
        yield
