"""The settings of Keras and TensorFlow that belong to a process, as JSON for another to adopt."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow import runtime_settings
from sparktf.model import keras_settings, private_names
from sparktf.model.keras_settings import Access
from sparktf.model.libraries import import_legacy

Settings = Mapping[str, Any]

_NUMPY_BEHAVIOR = "numpy_behavior"


def of_this_process(is_legacy: bool) -> dict[str, Any]:
    found = {name: read() for name, (read, _) in _accessors(is_legacy).items()}
    return found | runtime_settings.of_this_process() | {_NUMPY_BEHAVIOR: _numpy_behavior()}


def adopt(settings: Settings, is_legacy: bool) -> None:
    """Gives this process the settings, except those that this version of Keras lacks."""
    for name, (read, change) in _accessors(is_legacy).items():
        if name in settings and settings[name] != read():
            change(settings[name])
    runtime_settings.adopt(settings)
    if settings.get(_NUMPY_BEHAVIOR) and not _numpy_behavior():  # it cannot be switched off
        tf.experimental.numpy.experimental_enable_numpy_behavior(**settings[_NUMPY_BEHAVIOR])


@contextmanager
def in_force(settings: Settings, is_legacy: bool) -> Iterator[None]:
    before = of_this_process(is_legacy)
    adopt({**settings, _NUMPY_BEHAVIOR: None}, is_legacy)
    try:
        yield
    finally:
        adopt(before, is_legacy)


def _accessors(is_legacy: bool) -> dict[str, Access]:
    found = keras_settings.accessors(import_legacy() if is_legacy else keras)
    found["eager"] = tf.config.functions_run_eagerly, tf.config.run_functions_eagerly
    return found


def _numpy_behavior() -> dict[str, Any] | None:
    """The arguments of `experimental_enable_numpy_behavior`, if that has been called."""
    if not hasattr(tf.Tensor, "astype"):
        return None
    mode = private_names.find("tensorflow.python.framework.ops:get_dtype_conversion_mode")()
    narrow = private_names.find("tensorflow.python.ops.numpy_ops.np_dtypes:is_prefer_float32")()
    return {"prefer_float32": narrow, "dtype_conversion_mode": mode.name.lower()}
