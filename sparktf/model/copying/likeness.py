"""Finds the settings of a model that its copy from a .keras file lacks.

Keras fills in a constructor's default for whatever `get_config` leaves out, without a word.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable
from types import FunctionType
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from sparktf.model.copying.custom_objects import reachable
from sparktf.model.keras_internals import all_layers, is_keras_own
from sparktf.model.state_access import path_of, weights_of

_MAY_DIFFER = {"name", "seed", "trainable", "dtype"}
_PENALTIES = ("regularizer", "constraint")


def lost_setting(model: keras.Model, make_copy: Callable[[], keras.Model]) -> str | None:
    """The name of one, if any. Most models have nothing to lose, and are not copied."""
    arguments = _own_arguments(model)
    if not (arguments or _has_penalties(model) or model.dtype_policy.name == "mixed_float16"):
        return None
    copy = make_copy()
    for name, values in _own_arguments(copy).items():
        if not arguments.get(name, set()) <= values:
            return name
    if _penalised_activities(copy) < _penalised_activities(model):
        return "an activity_regularizer"
    if penalty := _lost_penalty(weights_of(model), weights_of(copy)):
        return penalty
    return "auto_scale_loss" if _scales_loss(copy) and not _scales_loss(model) else None


def _lost_penalty(weights: list[Any], copies: list[Any]) -> str | None:
    if len(weights) != len(copies):
        return None
    for own, copied in zip(weights, copies, strict=True):
        for penalty in _PENALTIES:
            if (getattr(own, penalty, None) is None) != (getattr(copied, penalty, None) is None):
                return f"the {penalty} of {path_of(own)}"
    return None


def _own_arguments(model: keras.Model) -> dict[str, set[str]]:
    """The values that the user's classes keep under the names of their constructors' arguments."""
    found = defaultdict(set)
    for part in reachable(model):
        if isinstance(part, FunctionType) or is_keras_own(type(part)):
            continue
        held = getattr(part, "__dict__", {})
        for name in inspect.signature(type(part).__init__).parameters.keys() - _MAY_DIFFER:
            for key in held.keys() & {name, f"_{name}"}:
                if (text := _as_text(held[key])) is not None:
                    found[f"{type(part).__name__}.{name}"].add(text)
    return dict(found)


def _as_text(value: Any) -> str | None:
    """The same for the forms that a config turns into each other. None if it is not plain data."""
    values: list[Any] = []
    for leaf in tf.nest.flatten(list(value.values()) if isinstance(value, dict) else value):
        if leaf is None or isinstance(leaf, str):
            values.append(leaf)
        elif isinstance(leaf, int | float | np.ndarray | np.generic) or _is_constant(leaf):
            array = np.ravel(leaf)
            values += (array.astype("float32") if array.dtype.kind in "biuf" else array).tolist()
        else:
            return None
    return repr(values)


def _is_constant(value: Any) -> bool:
    return isinstance(value, tf.Tensor) and not tf.is_symbolic_tensor(value)


def _penalised_activities(model: keras.Model) -> int:
    return sum(each.activity_regularizer is not None for each in all_layers(model))


def _has_penalties(model: keras.Model) -> bool:
    return any(
        value is not None and name.endswith(_PENALTIES)
        for part in [*all_layers(model), *weights_of(model)]
        for name, value in vars(part).items()
    )


def _scales_loss(model: keras.Model) -> bool:
    return isinstance(getattr(model, "optimizer", None), keras.optimizers.LossScaleOptimizer)
