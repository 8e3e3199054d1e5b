"""Lets Keras save models beside NumPy 1."""

from typing import Any

import keras
import numpy as np
from keras.src.backend.common import variables as _variables


def allow_saving_beside_numpy_1() -> None:
    """Keras 3.16 passes NumPy copy=None, which NumPy 1 refuses, and so cannot save any model."""

    def as_array(variable: keras.Variable, dtype: Any = None) -> np.ndarray:
        return np.asarray(variable.value.numpy(), dtype)

    if np.__version__.startswith("1."):
        _variables.Variable.__array__ = as_array
