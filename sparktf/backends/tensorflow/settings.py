"""The settings of Keras and TensorFlow that belong to a process, as JSON for another to adopt."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow import runtime_settings
from sparktf.model import private_names
from sparktf.model.libraries import import_legacy

Settings = Mapping[str, Any]
_Access = tuple[Callable[[], Any], Callable[[Any], Any]]  # reads a setting, and changes it

# The first cannot change, and the second only decides how Keras prints.
_NOT_CARRIED = ("backend", "interactive_logging")
_NUMPY_BEHAVIOR = "numpy_behavior"


def of_this_process(is_legacy: bool) -> dict[str, Any]:
    found = {name: read() for name, (read, _) in _accessors(is_legacy).items()}
    return found | runtime_settings.of_this_process() | {_NUMPY_BEHAVIOR: _numpy_behavior()}


def adopt(settings: Settings, is_legacy: bool) -> None:
    """Passes over the settings that this version of Keras lacks."""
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


def _accessors(is_legacy: bool) -> dict[str, _Access]:
    library = import_legacy() if is_legacy else keras
    found = _in_keras_config()
    for name in ("floatx", "epsilon", "image_data_format"):
        found[name] = getattr(library.backend, name), getattr(library.backend, f"set_{name}")
    precision = library.mixed_precision
    found["dtype_policy"] = lambda: precision.global_policy().name, precision.set_global_policy
    found["eager"] = tf.config.functions_run_eagerly, tf.config.run_functions_eagerly
    return found


def _in_keras_config() -> dict[str, _Access]:
    """Found by their names, so that those of a later Keras go along too."""
    config, found = keras.config, dict[str, _Access]()
    for function in dir(config):
        verb, _, name = function.partition("_")
        if name in _NOT_CARRIED:
            continue
        if verb == "set" and hasattr(config, name):
            found[name] = getattr(config, name), getattr(config, function)
        elif verb == "disable" and hasattr(config, f"is_{name}_enabled"):
            found[name] = getattr(config, f"is_{name}_enabled"), partial(_switch, name)
    return found


def _switch(name: str, is_on: bool | None) -> None:
    """None is Keras's word for "where it works"."""
    getattr(keras.config, f"disable_{name}" if is_on is False else f"enable_{name}")()


def _numpy_behavior() -> dict[str, Any] | None:
    """The arguments of `experimental_enable_numpy_behavior`, if that has been called."""
    if not hasattr(tf.Tensor, "astype"):
        return None
    mode = private_names.find("tensorflow.python.framework.ops:get_dtype_conversion_mode")()
    narrow = private_names.find("tensorflow.python.ops.numpy_ops.np_dtypes:is_prefer_float32")()
    return {"prefer_float32": narrow, "dtype_conversion_mode": mode.name.lower()}
