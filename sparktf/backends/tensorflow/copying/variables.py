"""Finds the TensorFlow variables that an object holds."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from sparktf.copying.memento import objects_within


def variables_within(root: object, stop_at: Iterable[Any] = ()) -> list[tf.Variable]:
    return [each for each in objects_within(root, stop_at) if issubclass(type(each), tf.Variable)]
