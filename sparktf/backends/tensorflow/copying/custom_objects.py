"""Finds the user's own classes and functions in a model, so that nobody has to register them."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from types import FunctionType
from typing import Any

import keras

from sparktf._options import has_parameter
from sparktf.backends.tensorflow.patches.saving import all_arguments_in_loss_configs
from sparktf.model.keras_internals import all_layers, is_keras_own
from sparktf.model.libraries import is_a, is_legacy, library_of, overrides
from sparktf.model.reachable import reachable

LAMBDA_PREFIX = "lambda_"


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
    """Returns the user's classes and functions in a model, by name.

    The names are those under which a .keras file written inside `named_lambdas` refers to them.
    """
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
    """Gives the lambdas among `objects` their keys as names, for as long as the block lasts.

    Keras saves a lambda as bytecode without its globals, and a named function by its name.
    """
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
    """Compiles the model with the same arguments, for an optimizer not yet tied to any weights."""
    objects = find(model)
    with named_lambdas(objects), library_of(model).saving.custom_object_scope(objects):
        compile_unbuilt(model, compile_config(model))


def compile_config(model: keras.Model) -> dict[str, Any]:
    with all_arguments_in_loss_configs():
        return model.get_compile_config()


def has_own_defaults(model: keras.Model) -> bool:
    """Returns whether the model overrides `compile` with Keras's arguments, as a task does.

    Keras does not load the compilation of such a model.
    """
    if not overrides(model, "compile") or overrides(model, "compile_from_config"):
        return False
    return has_parameter(model.compile, "optimizer") and has_parameter(model.compile, "loss")


def compile_unbuilt(model: keras.Model, config: Mapping[str, Any]) -> None:
    """Compiles the model from a config, and leaves its optimizer unbuilt where it can.

    Keras's own `compile_from_config` also makes the optimizer's variables.
    """
    if not overrides(model, "compile") or has_own_defaults(model):
        model.compile(**library_of(model).saving.deserialize_keras_object(config))
    else:
        model.compile_from_config(config)
