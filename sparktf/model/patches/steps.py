"""Replaces parts of Keras and TensorFlow while a step is traced or tried."""

import keras
import tensorflow as tf
from keras.src.losses import loss as _loss

from sparktf.model.patches.replacing import Patch, Replacement, replacing

# The originals, for their replacements to call.
plain_gradient = tf.GradientTape.gradient
plain_mean_update = keras.metrics.Mean.update_state
plain_loss_reduction = _loss.reduce_weighted_values
plain_batch_moments = keras.layers.BatchNormalization._moments


def gradient(replacement: Replacement) -> Patch:
    """The one point that the gradients of every train_step pass."""
    return replacing(tf.GradientTape, "gradient", replacement)


def mean_update(replacement: Replacement) -> Patch:
    """Keras's loss trackers and its function metrics are all of this class."""
    return metric_update(keras.metrics.Mean, replacement)


def metric_update(kind: type, replacement: Replacement) -> Patch:
    return replacing(kind, "update_state", replacement)


def optimizer_apply(optimizer_or_class: object, replacement: Replacement) -> Patch:
    """Lets a step be run for its gradients alone."""
    return replacing(optimizer_or_class, "apply", replacement)


def loss_reduction(replacement: Replacement) -> Patch:
    """Only here are a loss's mask, weights and reduction all known."""
    return replacing(_loss, "reduce_weighted_values", replacement)


def batch_moments(replacement: Replacement) -> Patch:
    """Keras synchronises BatchNormalization only inside `strategy.run`."""
    return replacing(keras.layers.BatchNormalization, "_moments", replacement)
