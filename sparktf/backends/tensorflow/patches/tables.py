"""Intercepts the lookups in a lazy table, its updates, and every other use of its variables.

Keras offers no way to update some rows only. A lookup that these patches miss is found in the
traced graph, and an update that they get wrong in a trial. Either way the table is then not lazy.
"""

import functools
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow.patches.replacing import (
    Patch,
    Replacement,
    replacing,
    replacing_in_step,
    together,
)
from sparktf.backends.tensorflow.patches.tracing import in_this_thread
from sparktf.model import keras_internals
from sparktf.model.private_names import find

_arrays = find("tensorflow.python.ops:gen_array_ops")
_resources = find("tensorflow.python.ops:gen_resource_variable_ops")
_runtime = find("tensorflow.python:pywrap_tfe")
# Every eager operation, and every call of a traced function, goes through one of these.
_EXECUTORS = ("TFE_Py_FastPathExecute", "TFE_Py_Execute", "TFE_Py_ExecuteCancelable")

LookUp = Callable[[tf.Tensor, tf.Tensor, Replacement, Any], Any]
Applying = Callable[[Any, Any, Any], AbstractContextManager[list[Any]]]


def lookups(look_up: LookUp) -> Patch:
    """Returns a patch that hands each traced gather of rows to `look_up`.

    `look_up` gets the source, the ids, a function that gathers them, and the operation's `name`.
    """
    of_tensor, of_variable = _arrays.gather_v2, _resources.resource_gather

    def from_tensor(
        params: Any, indices: Any, axis: Any, batch_dims: int = 0, name: Any = None
    ) -> Any:
        if tf.executing_eagerly() or batch_dims or tf.get_static_value(axis) != 0:
            return of_tensor(params, indices, axis, batch_dims, name)
        params, indices = tf.convert_to_tensor(params), tf.convert_to_tensor(indices)
        return look_up(params, indices, functools.partial(of_tensor, params, indices, axis), name)

    def from_variable(
        resource: Any, indices: Any, dtype: Any, *more: Any, name: Any = None, **named: Any
    ) -> Any:
        if tf.executing_eagerly() or more or named.get("batch_dims"):
            return of_variable(resource, indices, dtype, *more, name=name, **named)
        indices = tf.convert_to_tensor(indices)
        gather = functools.partial(of_variable, resource, indices, dtype, **named)
        return look_up(resource, indices, gather, name)

    return together(
        [
            in_this_thread(_arrays, "gather_v2", from_tensor),
            in_this_thread(_resources, "resource_gather", from_variable),
        ]
    )


def updates(
    kinds: Collection[Any], applying: Applying, is_lazy: Callable[[Any], bool], update: Replacement
) -> Patch:
    """Has optimizers of these classes leave some variables to `update`, weight decay included.

    `applying` is in force around each `apply`. It gets the optimizer, the gradients and the
    variables, and gives the gradients to go on with.
    """

    def apply(
        plain: Replacement, optimizer: Any, grads: Any, trainable_variables: Any = None
    ) -> Any:
        given = None if trainable_variables is None else list(trainable_variables)
        variables = keras_internals.built_for(optimizer) if given is None else given
        with applying(optimizer, grads, variables) as gradients:
            return plain(optimizer, gradients, given)

    def apply_gradients(
        plain: Replacement, optimizer: Any, grads_and_vars: Any, *more: Any, **named: Any
    ) -> Any:
        pairs = list(grads_and_vars)
        variables = [variable for _, variable in pairs]
        with applying(optimizer, [gradient for gradient, _ in pairs], variables) as gradients:
            return plain(optimizer, list(zip(gradients, variables, strict=True)), *more, **named)

    def decay(plain: Replacement, optimizer: Any, variables: Any) -> Any:
        return plain(optimizer, [each for each in variables if not is_lazy(each)])

    def update_step(
        plain: Replacement, optimizer: Any, gradient: Any, variable: Any, *rate: Any
    ) -> Any:
        if not is_lazy(variable):
            return plain(optimizer, gradient, variable, *rate)
        return update(optimizer, gradient, variable, *(rate or [optimizer.learning_rate]))

    def wrapping(kind: Any, name: str, wrapper: Replacement) -> Patch:
        return replacing_in_step(kind, name, functools.partial(wrapper, getattr(kind, name)))

    # Its check for overflow makes a gradient dense.
    found = [wrapping(keras.optimizers.LossScaleOptimizer, "apply", apply)] if kinds else []
    for kind in kinds:
        entry = ("apply", apply) if hasattr(kind, "apply") else ("apply_gradients", apply_gradients)
        wrappers = [entry, ("_apply_weight_decay", decay), ("update_step", update_step)]
        found += [wrapping(kind, *each) for each in wrappers]
    return together(found)


def before_use(variables: Iterable[tf.Variable], action: Callable[[], None]) -> Patch:
    """Calls `action` ahead of each operation or traced function that gets one of the variables."""
    watched = {id(each) for variable in variables for each in (variable, variable.handle)}

    def is_watched(value: Any) -> bool:
        return any(map(is_watched, value)) if type(value) in (list, tuple) else id(value) in watched

    def execute(plain: Replacement, *arguments: Any) -> Any:
        if is_watched(arguments):
            action()
        return plain(*arguments)

    return together(
        replacing(_runtime, name, functools.partial(execute, getattr(_runtime, name)))
        for name in _EXECUTORS
    )


@functools.cache
def sees_every_use() -> bool:
    """Whether `before_use` works with this version of TensorFlow."""
    variable = tf.Variable([1.0])
    uses = [variable.numpy, lambda: tf.add(variable, 1), lambda: variable.assign([2.0])]
    uses.append(tf.function(lambda: variable + 1, autograph=False).get_concrete_function())

    def is_seen(use: Callable[[], Any]) -> bool:
        calls = []
        with before_use([variable], lambda: calls.append(use)):
            use()
        return bool(calls)

    return all(hasattr(_runtime, name) for name in _EXECUTORS) and all(map(is_seen, uses))
