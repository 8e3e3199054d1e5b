"""Describes a model by the attributes of its parts, for when there is no step to trace."""

from collections.abc import Iterator, Mapping
from functools import partial
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from sparktf.backends.tensorflow.object_internals import PRIVATE_SETTINGS, TF_FUNCTION
from sparktf.backends.tensorflow.proof.description import (
    Fact,
    Sketch,
    digest_of,
    first_missing,
    summary_of,
)
from sparktf.backends.tensorflow.proof.operations import table_digest
from sparktf.model import state_access
from sparktf.model.keras_internals import is_keras_own, is_of_keras, is_seed_state, own_layers
from sparktf.model.keras_versions import Variable
from sparktf.model.libraries import is_a, library_of
from sparktf.model.users_code import is_users, names_in, names_in_methods

# Keras numbers, draws or works these out by itself, or they hold what an earlier fit has left.
_INCIDENTAL = {"name", "seed", "built", "history", "stop_training", "stop_evaluating", "backend"}
_INCIDENTAL |= {"stop_predicting", "input_spec", "supports_jit", "output_names", "input_names"}
_INCIDENTAL |= {"train_function", "test_function", "predict_function", "train_tf_function"}
_INCIDENTAL |= {"compiled_loss", "compiled_metrics", "inputs", "outputs", "jit_compile"}
_INCIDENTAL |= {"token_counts", "token_document_counts", "num_documents", "summary"}
_INCIDENTAL |= {"input_vocabulary", "input_idf_weights"}
_FOR_TRAINING = {"optimizer", "_trainable", "steps_per_execution", "compiled"}
_FOR_EVALUATING = {"loss", "_compile_config"}
_RESOLVED_IN = {"loss": "losses", "metrics": "metrics", "weighted_metrics": "metrics"}

# For the first two, the values of variables are left out too.
Purpose = Literal["predicting", "evaluating", "training"]


def lost_attribute(
    model: keras.Model, copy: keras.Model, purpose: Purpose = "training", resolving: bool = False
) -> str | None:
    """Returns the name of an attribute that the copy lacks or has with another value, or None.

    With `resolving`, the name of a loss or a metric counts as what it stands for.
    """
    fact = first_missing(facts_of(model, purpose, resolving), facts_of(copy, purpose, resolving))
    return fact.place if fact else None


def facts_of(model: keras.Model, purpose: Purpose, resolving: bool = False) -> list[Fact]:
    facts, seen, pending = [], set(), [model]
    while pending:
        part = pending.pop()
        if id(part) in seen:
            continue
        seen.add(id(part))
        kind = type(part).__name__
        for name, value in _attributes(part):
            if not _matters(purpose, name, value):
                continue
            if resolving and name in _RESOLVED_IN:
                module = getattr(library_of(model), _RESOLVED_IN[name])
                value = tf.nest.map_structure(partial(_resolved, module), value)
            sketches: list[Sketch] = []
            digest = digest_of(kind, name, _summary(value, sketches, pending))
            facts.append(Fact(digest, sketches, f"{kind}.{name}"))
    return facts


def _resolved(module: Any, value: Any) -> Any:
    is_stock_function = isinstance(value, FunctionType) and is_keras_own(value)
    name = value.__name__ if is_stock_function else value
    if not isinstance(name, str) or name in ("accuracy", "acc"):  # these depend on the loss
        return value
    try:
        return module.get(name)
    except ValueError:
        return value


def _matters(purpose: Purpose, name: str, value: Any) -> bool:
    if name in _FOR_TRAINING or "lora" in name or _is_variable(value) or is_a(value, "Optimizer"):
        return purpose == "training"
    return purpose != "predicting" or name not in _FOR_EVALUATING


def _attributes(part: Any) -> Iterator[tuple[str, Any]]:
    """Yields the attributes of a part that are compared, with their names.

    They are the public ones, those that the user's methods name, and a few of Keras's private ones.
    """
    if type(part).__name__ == "SerializableDict":  # the arguments of `compile`
        yield from ((name, x) for name, x in part.config.items() if name not in _INCIDENTAL)
        return
    kind: Any = type(part)
    named = names_in_methods(kind) | PRIVATE_SETTINGS
    for name, value in vars(part).items():
        is_wrapper = isinstance(value, FunctionType | MethodType) and _is_keras_wrapper(name, value)
        is_counted = name in named or not name.startswith("_")
        is_incidental = name in _INCIDENTAL or (name == "path" and _is_variable(part))
        is_running_total = is_a(part, "Metric") and _is_variable(value)
        if is_counted and not (is_incidental or is_wrapper or is_running_total):
            yield name, value
    if is_a(part, "Layer") and not is_a(part, "Metric"):
        yield "layers", [each for each in own_layers(part) if not _is_scaffolding(each)]
    if is_a(part, "Optimizer") and part.iterations.numpy():
        yield "variables", state_access.optimizer_variables(part)
    if _is_variable(part) and not is_seed_state(part):
        yield "value", np.asarray(part.numpy())


def _summary(value: Any, sketches: list[Sketch], parts: list[Any]) -> Any:
    """Returns a value as plain data, the same for the forms that a config turns into each other.

    The floats in `value` are added to `sketches`, and the objects in it to `parts`.
    """
    inner = partial(_summary, sketches=sketches, parts=parts)
    if value is None or isinstance(value, str | bytes):
        return value
    if isinstance(value, Mapping):
        return [(str(key), inner(value[key])) for key in sorted(value, key=str)]
    if isinstance(value, list | tuple | tf.TensorShape):
        return [inner(each) for each in (value or ())]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value)) if all(type(x) is str for x in value) else len(value)
    if isinstance(value, tf.Tensor) and tf.is_symbolic_tensor(value):
        return None
    if isinstance(value, int | float | np.generic | np.ndarray | tf.Tensor | tf.Variable):
        array = np.asarray(value)
        digest, own = summary_of(array.astype(float) if array.dtype.kind in "biu" else array)
        sketches += own
        return digest
    if isinstance(value, tf.lookup.StaticHashTable):
        return table_digest(value.resource_handle, [(value.key_dtype, value.value_dtype)])
    if isinstance(value, MethodType):
        return inner(value.__func__)
    if isinstance(value, partial):
        return inner([value.func, value.args, value.keywords])
    if isinstance(value, TF_FUNCTION):
        return inner(value.python_function)
    if isinstance(value, FunctionType):
        return value.__code__.co_name, digest_of(value.__code__.co_code, names_in(value.__code__))
    kind: Any = type(value)
    is_part = is_of_keras(kind) or is_users(kind) or isinstance(value, tf.Module | SimpleNamespace)
    if is_part and hasattr(value, "__dict__") and not isinstance(value, type):
        parts += [] if _is_scaffolding(value) else [value]
    return getattr(value, "pattern", kind.__name__) if kind.__module__ == "re" else kind.__name__


def _is_keras_wrapper(name: str, value: Any) -> bool:
    """Returns whether an attribute is a wrapper that Keras puts around every object's method."""
    return name in ("build", "quantize", "update_state", "result") and not is_users(
        getattr(value, "__func__", value)
    )


def _is_scaffolding(value: object) -> bool:
    """Returns whether Keras makes such a value at a model's first call, and not from its config."""
    return is_a(value, "layers.InputLayer", "KerasTensor", "callbacks.Callback")


def _is_variable(value: object) -> bool:
    return isinstance(value, Variable | tf.Variable)
