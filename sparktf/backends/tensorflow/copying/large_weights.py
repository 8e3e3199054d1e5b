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

from sparktf.backends.tensorflow.patches import saving as patches
from sparktf.model.state_access import weights_of

_LARGE_VALUES = 1 << 22


def has_any(model: keras.Model) -> bool:
    return any(math.prod(weight.shape) > _LARGE_VALUES for weight in weights_of(model))


@contextmanager
def loading_in_slices() -> Iterator[None]:
    thread = threading.get_ident()
    unfilled: dict[int, tuple[keras.Variable, Any]] = {}

    def add_weight(layer: keras.Layer, *arguments: Any, **options: Any) -> keras.Variable:
        initializer, shape = options.get("initializer"), options.get("shape") or ()
        is_large = all(shape) and math.prod(shape) > _LARGE_VALUES
        is_plain = (options.get("dtype") or layer.variable_dtype) == "float32"
        if not (is_large and is_plain and initializer and threading.get_ident() == thread):
            return patches.plain_add_weight(layer, *arguments, **options)
        weight = patches.plain_add_weight(layer, *arguments, **options | {"initializer": _empty})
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


def _empty(shape: Any, dtype: str) -> tf.Tensor:
    """Takes no memory until it is written to."""
    return tf.raw_ops.Empty(shape=shape, dtype=dtype, init=False)


def _as_tensor(values: np.ndarray) -> tf.Tensor:
    rows = max(1, _LARGE_VALUES // values[0].size)
    with tf.device("/CPU:0"):
        tensor = _empty(values.shape, values.dtype.name)
        for start in range(0, len(values), rows):
            part = values[start : start + rows]
            tensor = tf.raw_ops.InplaceUpdate(x=tensor, i=start + tf.range(len(part)), v=part)
    return tensor
