"""Finds the code for the backend that Keras uses, or that a saved model needs.

Each package in `backends` has the same few modules, which `backends/base.py` lists.
"""

import os
import sys
from importlib import import_module, util
from typing import Any

from sparktf.errors import SparkTFError

# The library of each backend, and the names of the distributions that it comes in.
LIBRARIES: dict[str, dict[str, tuple[str, ...]]] = {
    "tensorflow": {
        "TensorFlow": ("tensorflow", "tensorflow-cpu", "tensorflow-aarch64", "tf-nightly")
    },
    "torch": {"PyTorch": ("torch",)},
}


def in_use() -> str:
    import keras

    if keras.backend.backend() not in LIBRARIES:
        raise SparkTFError(
            f"Keras is using its {keras.backend.backend()} backend. Set KERAS_BACKEND to "
            "tensorflow or torch before importing it."
        )
    return str(keras.backend.backend())


def libraries() -> dict[str, tuple[str, ...]]:
    """Returns the libraries that the executors need too, each with its distributions' names.

    It does not import Keras, which takes seconds.
    """
    keras = sys.modules.get("keras")
    name = keras.backend.backend() if keras else os.environ.get("KERAS_BACKEND") or "tensorflow"
    return LIBRARIES.get(name, {}) | {"Keras": ("keras", "keras-nightly")}


def module(name: str, backend: str | None = None) -> Any:
    """Imports one of a backend's modules, by default of the backend in use."""
    return import_module(f".backends.{backend or in_use()}.{name}", __package__)


def check_in_use(backend: str, what: str) -> None:
    if in_use() != backend:
        raise SparkTFError(
            f"{what} needs Keras's {backend} backend, and this process uses {in_use()}. Set "
            f"KERAS_BACKEND={backend} before importing Keras."
        )


def check_has_tensorflow(what: str, instead: str) -> None:
    if util.find_spec("tensorflow") is None:
        raise SparkTFError(f"{what} needs TensorFlow, which is not installed. {instead}")
