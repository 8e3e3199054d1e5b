"""Intercepts the calls of a step's parts: layers, losses, metrics and `compute_loss`."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow import object_internals
from sparktf.backends.tensorflow.patches import steps
from sparktf.backends.tensorflow.patches.replacing import (
    Patch,
    Replacement,
    as_in_fit,
    replacing_in_step,
    together,
    with_autograph,
)
from sparktf.model.keras_internals import is_keras_own
from sparktf.model.libraries import classes, is_a, overrides
from sparktf.model.private_names import find
from sparktf.model.reachable import reachable
from sparktf.model.users_code import is_users

COMPUTE_LOSS, PREPROCESS, PREPROCESSOR = "compute_loss", "preprocess", "preprocessor"


@dataclass(frozen=True)
class PartCall:
    """A call that has yet to be made."""

    part: Any
    method: Hashable  # the class that defines it, or one of the names above
    given: tuple[tuple[Any, ...], dict[str, Any]]
    _function: Replacement

    def on(self, given: Any) -> Any:
        return self._function(*given[0], **given[1])


Around = Callable[[PartCall], Any]


def part_calls(model: keras.Model, around: Around) -> Patch:
    def intercepting(method: Hashable, plain: Replacement, is_layer: bool = False) -> Replacement:
        def intercept(part: Any, /, *arguments: Any, **named: Any) -> Any:
            function = plain if is_layer else as_in_fit(part, plain)

            def call(*given: Any, **keywords: Any) -> Any:
                return function(part, *given, **keywords)

            return around(PartCall(part, method, (arguments, named), call))

        return intercept

    patches = [
        replacing_in_step(
            kind, name, intercepting(kind, vars(kind)[name], kind in classes("Layer"))
        )
        for kind, name in _methods(model)
    ]
    if overrides(model, COMPUTE_LOSS):
        compute = intercepting(COMPUTE_LOSS, steps.plain_loss_computation(model))
        patches.append(steps.loss_computation(model, compute))
    return together(patches)


def _methods(model: keras.Model) -> Iterator[tuple[Any, str]]:
    own = {type(each) for each in reachable(model) if not is_keras_own(type(each))}
    for kind in _defining("__call__", "Loss", [*own, *classes("Loss")]) | set(classes("Layer")):
        yield kind, "__call__"
    for kind in metric_classes(own):
        yield kind, "update_state"


def metric_classes(own: Iterable[type]) -> set[Any]:
    """Returns the classes that define an `update_state`, among Keras's metrics and `own`."""
    members = [each for module in classes("metrics") for each in vars(module).values()]
    stock = [each for each in members if isinstance(each, type)]
    return _defining("update_state", "Metric", [*stock, *own])


def _defining(method: str, base: str, kinds: Iterable[type]) -> set[Any]:
    ancestors = {ancestor for kind in kinds for ancestor in kind.__mro__}
    return {each for each in ancestors if issubclass(each, classes(base)) and method in vars(each)}


def kind_of(part: Any) -> tuple[Any, int]:
    """Returns a key for the kind of a part: its class, and the function it wraps, if any.

    The key is also equal for the losses and metrics that a step makes anew each time.
    """
    function = None if is_a(part, "Layer") else getattr(part, "fn", getattr(part, "_fn", None))
    return type(part), id(getattr(function, "__code__", function))


def custom_gradients(watch: Callable[[Any, Replacement], None]) -> Patch:
    """Returns a patch that shows `watch` each call of a user's function with a custom gradient.

    `watch` gets the function's results, and that gradient.
    """
    module = find("tensorflow.python.ops:custom_gradient")
    plain = module._graph_mode_decorator

    def decorated(function: Any, arguments: Any, named: Any) -> Any:
        gradients = []

        def forward(*given: Any, **keywords: Any) -> Any:
            results, gradient = function(*given, **keywords)
            gradients.append(gradient)
            return results, gradient

        results = plain(forward, arguments, named)
        if is_users(getattr(function, "__func__", function)):
            watch(results, gradients[-1])
        return results

    return replacing_in_step(module, "_graph_mode_decorator", decorated)


def inlined_functions() -> Patch:
    """Returns a patch under which a tf.function adds its operations to the caller's graph.

    The function then keeps no trace of its own.
    """
    kind = object_internals.TF_FUNCTION
    plain = kind.__call__

    def call(function: Any, /, *arguments: Any, **named: Any) -> Any:
        if type(function) is not kind or tf.executing_eagerly():  # a SavedModel's has no code
            return plain(function, *arguments, **named)
        code = function.python_function
        converts = object_internals.options_of(function)["autograph"]
        return (with_autograph(code) if converts else code)(*arguments, **named)

    def bind(function: Any, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return function
        return lambda *arguments, **named: call(function, instance, *arguments, **named)

    return together(
        [replacing_in_step(kind, "__call__", call), replacing_in_step(kind, "__get__", bind)]
    )
