"""The settings that decide how TensorFlow runs a finished graph. Does not need Keras."""

import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

# TensorFlow's API can switch determinism on, but neither off nor tell whether it is.
_config = pkgutil.resolve_name("tensorflow.python.framework:config")
_experimental, _optimizer = tf.config.experimental, tf.config.optimizer


def _set_determinism(is_on: bool) -> None:
    if is_on:
        _config.enable_op_determinism()
    else:
        _config.disable_op_determinism()


_ACCESSORS = {
    "op_determinism": (_config.is_op_determinism_enabled, _set_determinism),
    "tensor_float_32": (
        _experimental.tensor_float_32_execution_enabled,
        _experimental.enable_tensor_float_32_execution,
    ),
    "jit": (_optimizer.get_jit, _optimizer.set_jit),
    "graph_options": (_optimizer.get_experimental_options, _optimizer.set_experimental_options),
    "soft_placement": (tf.config.get_soft_device_placement, tf.config.set_soft_device_placement),
}


def of_this_process() -> dict[str, Any]:
    return {name: read() for name, (read, _) in _ACCESSORS.items()}


def differing(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the `settings` for which this process has another value."""
    present = of_this_process()
    return {
        name: settings[name]
        for name in present
        if settings.get(name, present[name]) != present[name]
    }


@contextmanager
def in_force(settings: Mapping[str, Any]) -> Iterator[None]:
    before = {name: _ACCESSORS[name][0]() for name in settings}
    adopt(settings)
    try:
        yield
    finally:
        adopt(before)


def adopt(settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        if name not in _ACCESSORS:
            continue
        read, change = _ACCESSORS[name]
        if value != read():
            # None gives an option of the graph its default again.
            change(dict.fromkeys(read()) | value if name == "graph_options" else value)
