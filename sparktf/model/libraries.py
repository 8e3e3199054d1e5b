"""Tells Keras 3 from tf_keras, which is Keras 2, and knows the classes of both by one name.

tf_keras is imported only for a model that needs it. Until then nothing can be of its classes.
"""

import functools
import os
import socket
import sys
from importlib import import_module, util
from operator import attrgetter
from typing import Any

import keras

from sparktf.errors import missing_extra

_LEGACY = "tf_keras"
_SWITCH = "TF_USE_LEGACY_KERAS"
# Where tf_keras has a class under another name than Keras 3, or not at all.
_LEGACY_NAMES = {
    "Layer": ["layers.Layer"],
    "Loss": ["losses.Loss"],
    "Metric": ["metrics.Metric"],
    "Optimizer": ["optimizers.Optimizer", "optimizers.legacy.Optimizer"],
    "KerasTensor": ["src.engine.keras_tensor.KerasTensor"],
}


def is_a(value: object, *names: str) -> bool:
    """Works like `isinstance`, for classes such as "layers.Dense" of either library."""
    return isinstance(value, classes(*names))


def classes(*names: str) -> tuple[Any, ...]:
    return _classes(names, legacy_if_loaded())


@functools.cache
def _classes(names: tuple[str, ...], legacy: Any) -> tuple[Any, ...]:
    found = [attrgetter(name)(keras) for name in names]
    if legacy:
        for name in names:
            found += [attrgetter(each)(legacy) for each in _LEGACY_NAMES.get(name, [name])]
    return tuple(found)


def is_legacy(value: object) -> bool:
    return any(kind.__module__.partition(".")[0] == _LEGACY for kind in type(value).__mro__)


def library_of(value: object) -> Any:
    return sys.modules[_LEGACY] if is_legacy(value) else keras


def name_of(value: object) -> str:
    return _LEGACY if is_legacy(value) else "Keras 3"


def overrides(model: keras.Model, method: str) -> bool:
    """Tells whether a model replaces a method of Keras's, in its class or on the object itself."""
    stock = getattr(library_of(model).Model, method)
    return method in vars(model) or getattr(type(model), method) is not stock


def legacy_if_loaded() -> Any:
    return sys.modules.get(_LEGACY)


def has_legacy() -> bool:
    return util.find_spec(_LEGACY) is not None


def import_legacy() -> Any:
    if not has_legacy():
        where = f"{sys.executable} on {socket.gethostname()}"
        raise missing_extra(f"This model needs tf_keras, which {where} lacks", "tf-keras")
    return import_module(_LEGACY)


def switches() -> tuple[tuple[str, str], ...]:
    """Returns the environment variable that makes `tf.keras` tf_keras, with its value, if set.

    TensorFlow reads it only once.
    """
    return ((_SWITCH, "1"),) if os.environ.get(_SWITCH) in ("1", "true", "True") else ()
