"""Loads a large weight in twice its own memory, where Keras takes four times as much.

Keras draws random values that the file then replaces, and copies the file's values twice.
"""

import math
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from sparktf.backends.tensorflow import filling
from sparktf.backends.tensorflow.patches import saving as patches
from sparktf.model.state_access import weights_of


def has_any(model: keras.Model) -> bool:
    return any(math.prod(weight.shape) > filling.VALUES_IN_A_SLICE for weight in weights_of(model))


@contextmanager
def loading_in_slices() -> Iterator[None]:
    thread = threading.get_ident()
    unfilled: dict[int, tuple[keras.Variable, Any]] = {}

    def add_weight(layer: keras.Layer, *arguments: Any, **options: Any) -> keras.Variable:
        initializer, shape = options.get("initializer"), options.get("shape") or ()
        is_large = all(shape) and math.prod(shape) > filling.VALUES_IN_A_SLICE
        is_plain = (options.get("dtype") or layer.variable_dtype) == "float32"
        if not (is_large and is_plain and initializer and threading.get_ident() == thread):
            return patches.plain_add_weight(layer, *arguments, **options)
        options["initializer"] = filling.empty
        weight = patches.plain_add_weight(layer, *arguments, **options)
        unfilled[id(weight)] = weight, keras.initializers.get(initializer)
        undoing.enter_context(patches.assign(weight, partial(fill, weight)))
        return weight

    def fill(weight: keras.Variable, values: Any) -> Any:
        unfilled.pop(id(weight), None)
        if isinstance(values, np.ndarray) and values.ndim and values.dtype == np.float32:
            values = _as_tensor(values)
        return type(weight).assign(weight, values)

    with ExitStack() as undoing, patches.add_weight(add_weight):
        yield
    for weight, initializer in unfilled.values():  # its layer does not save it
        weight.assign(initializer(weight.shape, dtype=weight.dtype))


def _as_tensor(values: np.ndarray) -> tf.Tensor:
    return filling.filled(values.shape, lambda start, end: values[start:end])
