"""Changes how Keras writes and reads .keras files."""

from typing import Any

import keras
import numpy as np
from keras.src.backend.common import variables as _variables
from keras.src.saving import saving_lib as _saving

from sparktf.model.patches.replacing import Patch, Replacement, replacing

plain_model_from_config = _saving._model_from_config
plain_add_weight = keras.Layer.add_weight


def add_weight(replacement: Replacement) -> Patch:
    return replacing(keras.Layer, "add_weight", replacement)


def assign(variable: keras.Variable, replacement: Replacement) -> Patch:
    """Layers give their weights the file's values through it."""
    return replacing(variable, "assign", replacement)


def model_from_config(replacement: Replacement) -> Patch:
    """The one point between making a file's model and giving it its weights."""
    return replacing(_saving, "_model_from_config", replacement)


def weights_through_disk() -> Patch:
    """Keras holds a whole weights file in memory if the host has room, whatever the container."""
    return replacing(_saving, "is_memory_sufficient", lambda model: False)


def allow_saving_beside_numpy_1() -> None:
    """Keras 3.16 passes NumPy copy=None, which NumPy 1 refuses, and so cannot save any model."""

    def as_array(variable: keras.Variable, dtype: Any = None) -> np.ndarray:
        return np.asarray(variable.value.numpy(), dtype)

    if np.__version__.startswith("1."):
        _variables.Variable.__array__ = as_array
