"""Which of Keras's optimizers can update a table lazily, and where they keep its state."""

import dataclasses
from numbers import Real
from typing import Any

import tensorflow as tf

from sparktf.backends.tensorflow.lazy.table import LazyTable
from sparktf.model import keras_internals
from sparktf.model.libraries import library_of
from sparktf.model.state_access import backend_variable, numpy_type
from sparktf.training import idle_steps
from sparktf.training.idle_steps import Rule

_RULES: dict[str, Any] = {
    "Adam": idle_steps.Adam,
    "AdamW": idle_steps.Adam,
    "RMSprop": idle_steps.RMSprop,
    "SGD": idle_steps.SGD,
    "Adagrad": idle_steps.Adagrad,
}


def obstacle(optimizer: Any, weight: Any) -> str | None:
    """Says why the optimizer has to update the whole table at each step, if it has to."""
    kind = type(optimizer)
    name = kind.__name__
    if name not in _RULES or kind is not getattr(library_of(optimizer).optimizers, name):
        return f"its optimizer is {kind.__module__}.{name}, and not one of {', '.join(_RULES)}"
    if any(callable(getattr(kind, each, None)) for each in vars(optimizer)):
        return "a method of its optimizer has been replaced"
    for option in ("use_ema", "gradient_accumulation_steps", "adaptive_epsilon"):
        if getattr(optimizer, option, None):
            return f"its optimizer has {option}"
    if weight.dtype not in ("float32", "float64"):
        return "it is neither float32 nor float64"
    settings = settings_of(optimizer)
    if not all(isinstance(each, Real) for each in settings.values()):
        return f"its optimizer's {', '.join(settings)} are not all plain numbers"
    if _rule_of(optimizer).kernel(numpy_type(weight)) is None:
        given = ", ".join(f"{option}={value}" for option, value in settings.items())
        return f"the steps of an unused row cannot be summed accurately with {given}"
    return None


def touches_only_used_rows(optimizer: Any, weight: Any) -> bool:
    """Returns whether Keras's own update touches only the used rows, so laziness gains nothing.

    Two of Keras's ways to clip make a gradient dense.
    """
    is_stateless = all(each == 1 for each in _rule_of(optimizer).decays(numpy_type(weight)))
    clips = optimizer.clipvalue or optimizer.global_clipnorm
    return is_stateless and not clips and _weight_decay(optimizer, weight) is None


def settings_of(optimizer: Any) -> dict[str, Any]:
    """Returns the arguments of the optimizer's constructor that its rule depends on."""
    fields = dataclasses.fields(_RULES[type(optimizer).__name__])
    return {field.name: getattr(optimizer, field.name) for field in fields}


def lazy_table(optimizer: Any, weight: Any) -> LazyTable:
    """Returns a LazyTable of a weight. The optimizer must be built, and have no `obstacle`."""
    rule, table = _rule_of(optimizer), backend_variable(weight)
    slots = [_slot(optimizer, name, table) for name in _slot_names(rule)]
    return LazyTable(table, slots, rule, _weight_decay(optimizer, weight))


def _rule_of(optimizer: Any) -> Rule:
    return _RULES[type(optimizer).__name__](**settings_of(optimizer))


def _weight_decay(optimizer: Any, weight: Any) -> Any:
    is_decayed = keras_internals.decays_weight(optimizer, backend_variable(weight))
    return optimizer.weight_decay if is_decayed else None


def _slot(optimizer: Any, name: str, table: tf.Variable) -> tf.Variable:
    return backend_variable(getattr(optimizer, name)[keras_internals.slot_index(optimizer, table)])


def _slot_names(rule: Rule) -> list[str]:
    """Returns the names of the optimizer's attributes that hold its slots, in the rule's order."""
    if isinstance(rule, idle_steps.Adam):
        return ["_momentums", "_velocities"] + ["_velocity_hats"] * rule.amsgrad
    if isinstance(rule, idle_steps.RMSprop):
        means = ["_average_gradients"] * rule.centered
        return ["_momentums"] * bool(rule.momentum) + ["_velocities", *means]
    if isinstance(rule, idle_steps.SGD):
        return ["momentums"] * bool(rule.momentum)
    return ["_accumulators"]
