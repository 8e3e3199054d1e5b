"""The settings of Keras that belong to a process, each with how to read and to change it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras

Access = tuple[Callable[[], Any], Callable[[Any], Any]]  # reads a setting, and changes it
# The first cannot change, and the second only decides how Keras prints.
_NOT_CARRIED = ("backend", "interactive_logging")


def accessors(library: Any = keras) -> dict[str, Access]:
    found = _in_keras_config()
    for name in ("floatx", "epsilon", "image_data_format"):
        found[name] = getattr(library.backend, name), getattr(library.backend, f"set_{name}")
    precision = library.mixed_precision
    found["dtype_policy"] = lambda: precision.global_policy().name, precision.set_global_policy
    return found


def _in_keras_config() -> dict[str, Access]:
    """Finds the settings in `keras.config` by name, so that those of a later Keras go along too."""
    config, found = keras.config, dict[str, Access]()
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
    """Enables or disables a setting. None, Keras's word for "where it works", enables it."""
    getattr(keras.config, f"disable_{name}" if is_on is False else f"enable_{name}")()
