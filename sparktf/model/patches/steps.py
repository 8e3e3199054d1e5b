"""Replaces parts of Keras and TensorFlow for as long as a `with` block lasts."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import keras
import tensorflow as tf
from keras.src.losses import loss as _loss

Replacement = Callable[..., Any]
Patch = AbstractContextManager[None]

# The originals, for their replacements to call.
plain_gradient = tf.GradientTape.gradient
plain_mean_update = keras.metrics.Mean.update_state
plain_loss_reduction = _loss.reduce_weighted_values
plain_batch_moments = keras.layers.BatchNormalization._moments


def gradient(replacement: Replacement) -> Patch:
    """The one point that the gradients of every train_step pass."""
    return _replacing(tf.GradientTape, "gradient", replacement)


def mean_update(replacement: Replacement) -> Patch:
    """Keras's loss trackers and its function metrics are all of this class."""
    return metric_update(keras.metrics.Mean, replacement)


def metric_update(kind: type, replacement: Replacement) -> Patch:
    return _replacing(kind, "update_state", replacement)


def optimizer_apply(optimizer_or_class: object, replacement: Replacement) -> Patch:
    """Lets a step be run for its gradients alone."""
    return _replacing(optimizer_or_class, "apply", replacement)


def loss_reduction(replacement: Replacement) -> Patch:
    """Only here are a loss's mask, weights and reduction all known."""
    return _replacing(_loss, "reduce_weighted_values", replacement)


def batch_moments(replacement: Replacement) -> Patch:
    """Keras synchronises BatchNormalization only inside `strategy.run`."""
    return _replacing(keras.layers.BatchNormalization, "_moments", replacement)


@contextmanager
def _replacing(owner: object, name: str, replacement: Replacement) -> Iterator[None]:
    # getattr fails if upstream has dropped the name, where setattr alone would change nothing.
    getattr(owner, name)
    own = vars(owner).get(name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        if own is None:  # it was inherited
            delattr(owner, name)
        else:
            setattr(owner, name, own)
