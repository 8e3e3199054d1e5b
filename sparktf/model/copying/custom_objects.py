"""Finds the user's own classes and functions in a model, so that nobody has to register them."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import keras

from sparktf.model.keras_internals import all_layers, is_keras_own
from sparktf.model.libraries import is_a, is_legacy, library_of, overrides
from sparktf.model.patches.saving import all_arguments_in_loss_configs
from sparktf.model.users_code import is_users

LAMBDA_PREFIX = "lambda_"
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


def reachable(root: object) -> Iterator[Any]:
    """The Keras objects, configurable objects and functions that `root` holds, in a fixed order."""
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
            pending += reversed(list(getattr(value, "__dict__", {}).values()))
        elif type(value).__name__ in _HOLDERS:
            pending += vars(value).values()


def closed_over(function: Any) -> list[keras.Layer]:
    """The layers that a function names, by themselves or in a list or a dict."""
    held = function
    if isinstance(function, FunctionType):
        with suppress(ValueError):  # a name that has no value yet
            names = inspect.getclosurevars(function)
            held = [names.nonlocals, names.globals]
    layers = [each for each in reachable(held) if is_a(each, "Layer")]
    within = {id(inner) for each in layers for inner in all_layers(each)[1:]}
    return [each for each in layers if id(each) not in within]


def find(model: keras.Model) -> dict[str, Any]:
    """By the names under which a .keras file written inside `named_lambdas` refers to them."""
    found: dict[str, Any] = {}
    for value in reachable(model):
        value = value if isinstance(value, FunctionType) else type(value)
        if is_keras_own(value) or any(value is known for known in found.values()):
            continue
        if is_legacy(model) and (value.__module__ or "").startswith("tensorflow."):
            continue  # such as tf.add, of which tf_keras makes a layer
        name = library_of(model).saving.get_registered_name(value)
        # Two closures of one factory have the same name, as all lambdas do.
        if isinstance(value, FunctionType) and (name == "<lambda>" or name in found):
            name = f"{LAMBDA_PREFIX}{len(found)}"
        found[name] = value
    return found


@contextmanager
def named_lambdas(objects: Mapping[str, Any]) -> Iterator[None]:
    """Keras saves a lambda as bytecode without its globals, and a named function by its name."""
    renamed = {
        name: (value, value.__name__)
        for name, value in objects.items()
        if name.startswith(LAMBDA_PREFIX) and isinstance(value, FunctionType)
    }
    for name, (function, _) in renamed.items():
        function.__name__ = name
    try:
        yield
    finally:
        for function, original in renamed.values():
            function.__name__ = original


def compile_again(model: keras.Model) -> None:
    """With the same arguments, for an optimizer that is not yet tied to a list of weights."""
    objects = find(model)
    with named_lambdas(objects), library_of(model).saving.custom_object_scope(objects):
        compile_unbuilt(model, compile_config(model))


def compile_config(model: keras.Model) -> dict[str, Any]:
    with all_arguments_in_loss_configs():
        return model.get_compile_config()


def compile_unbuilt(model: keras.Model, config: Mapping[str, Any]) -> None:
    """Keras's own `compile_from_config` also makes the optimizer's variables."""
    if not overrides(model, "compile"):
        model.compile(**library_of(model).saving.deserialize_keras_object(config))
    else:
        model.compile_from_config(config)
