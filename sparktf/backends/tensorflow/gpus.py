"""Keeps the driver's work off its GPUs, and cuDNN out of the places where it fails."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import keras
import tensorflow as tf

from sparktf.model.keras_internals import all_layers

_LOG = logging.getLogger("sparktf")


def hide_from_driver() -> None:
    """Hides the GPUs from the driver's TensorFlow, unless that has started already.

    TensorFlow would take memory on each at its first operation, and workers may need it.
    """
    if tf.config.get_visible_devices("GPU"):
        with suppress(RuntimeError):  # the user's own code has started TensorFlow, and keeps them
            tf.config.set_visible_devices([], "GPU")
            _LOG.info("The driver's TensorFlow will use no GPU.")


@contextmanager
def without_cudnn(model: keras.Model) -> Iterator[None]:
    """Keeps the model's recurrent layers off cuDNN for as long as the block lasts.

    It is for tracing a graph that must run anywhere: cuDNN's operations exist on GPUs alone.
    """
    settings = [(layer, layer.use_cudnn) for layer in _recurrent_layers(model)]
    for layer, _ in settings:
        layer.use_cudnn = False
    try:
        yield
    finally:
        for layer, setting in settings:
            layer.use_cudnn = setting


def use_cudnn_only_if_asked(model: keras.Model) -> None:
    for layer in _recurrent_layers(model):
        layer.use_cudnn = layer.use_cudnn is True


def _recurrent_layers(model: keras.Model) -> list[keras.Layer]:
    return [layer for layer in all_layers(model) if hasattr(layer, "use_cudnn")]
