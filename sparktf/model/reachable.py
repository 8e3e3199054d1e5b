"""Finds the layers, losses, metrics, optimizers and functions that a model holds."""

from collections.abc import Iterator, Mapping
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import keras

from sparktf.model.libraries import is_a
from sparktf.model.users_code import is_users

# Of the arguments of `compile`, in Keras 3 and in tf_keras.
_HOLDERS = ("SerializableDict", "MetricsContainer", "LossesContainer")
_KERAS_OBJECTS = (
    keras.Operation,
    keras.Loss,
    keras.Metric,
    keras.Optimizer,
    keras.Initializer,
    keras.Regularizer,
    keras.DTypePolicy,
    keras.constraints.Constraint,
    keras.optimizers.schedules.LearningRateSchedule,
)


def reachable(root: object, within_layers: bool = True) -> Iterator[Any]:
    """Yields the Keras objects, configurable objects and functions in `root`, in a fixed order."""
    seen, pending = set(), [root]
    while pending:
        value = pending.pop()
        if id(value) in seen or isinstance(value, str | int | float | type):
            continue
        seen.add(id(value))
        if isinstance(value, Mapping):
            pending += reversed(list(value.values()))
        elif isinstance(value, list | tuple):
            pending += reversed(value)
        elif isinstance(value, FunctionType):
            yield value
        elif isinstance(value, MethodType | partial):
            function = value.func if isinstance(value, partial) else value.__func__
            pending += [function] if is_users(function) else []
        elif isinstance(value, _KERAS_OBJECTS) or hasattr(type(value), "get_config"):
            yield value
            if within_layers or value is root or not is_a(value, "Layer"):
                pending += reversed(list(getattr(value, "__dict__", {}).values()))
        elif type(value).__name__ in _HOLDERS:
            pending += vars(value).values()
