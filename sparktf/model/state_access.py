"""Reads a model's and an optimizer's variables in the same way for both libraries."""

from contextlib import suppress
from typing import Any

import keras
import numpy as np

from sparktf.model.keras_internals import all_layers
from sparktf.model.keras_versions import Variable, dtype_of
from sparktf.model.libraries import is_legacy


def weights_of(model: keras.Model) -> list[Any]:
    if not is_legacy(model):
        return model.weights
    try:
        listed = model.weights
    except ValueError:  # some part is not built yet
        layers = all_layers(model)
        listed = [x for one in layers for x in one._trainable_weights + one._non_trainable_weights]
    return [each for each in listed if is_variable(each)]  # and no vocabulary


def changed_by_a_call(model: keras.Model, with_weights: bool) -> list[Any]:
    if not is_legacy(model):
        return model.variables if with_weights else model.non_trainable_variables
    return [each for each in weights_of(model) if with_weights or not each.trainable]


def is_variable(value: object) -> bool:
    """Whether it is one of Keras's variables, or one of the backend's."""
    return isinstance(value, Variable) or (keras.ops.is_tensor(value) and hasattr(value, "assign"))


def backend_variable(variable: Any) -> Any:
    return variable.value if isinstance(variable, Variable) else variable


def view_of(variable: Any) -> np.ndarray:
    """Returns a variable's value, on a CPU without a copy. Do not hold it over an update."""
    if variable.dtype != "string":  # a single text would become an object, which is not saved
        with suppress(TypeError):  # PyTorch shares neither a GPU's memory nor bfloat16 with NumPy
            return np.asarray(keras.ops.stop_gradient(backend_variable(variable)))
    return np.asarray(variable.numpy())


def numpy_type(variable: Any) -> np.dtype:
    name = dtype_of(variable)
    return np.dtype(object if name == "string" else name)


def path_of(variable: Any) -> str:
    return str(getattr(variable, "path", variable.name))


def optimizer_variables(optimizer: Any) -> list[Any]:
    """Returns an optimizer's variables, with the learning rate.

    Callbacks change the rate, and tf_keras does not list it.
    """
    if not is_legacy(optimizer):
        return optimizer.variables
    if hasattr(optimizer, "inner_optimizer"):  # which is listed by itself
        return [each for _, each in sorted(optimizer._loss_scale._weights.items())]
    settings = [each for _, each in sorted(vars(optimizer).get("_hyper", {}).items())]
    found = [vars(optimizer).get("_learning_rate"), *settings, *optimizer.variables()]
    return [each for each in found if is_variable(each)]


def is_built(optimizer: Any) -> bool:
    """Tells whether an optimizer has made its variables.

    It is False for None, and for the strings and lists that a custom `compile` may keep.
    """
    if not is_legacy(optimizer):
        return getattr(optimizer, "built", False)
    inner = _innermost(optimizer)
    if not _is_first_generation(inner):
        return getattr(inner, "_built", False)
    return bool(inner._slots or (inner._iterations is not None and inner._iterations.numpy()))


def build(optimizer: Any, variables: list[Any]) -> None:
    inner = _innermost(optimizer) if is_legacy(optimizer) else optimizer
    (inner._create_all_weights if _is_first_generation(inner) else inner.build)(list(variables))


def optimized_variables(optimizer: Any, weights: list[Any]) -> list[Any]:
    """Returns the weights that an optimizer was built for.

    A copy must be built for the same before it can take the optimizer's state.
    """
    inner = _innermost(optimizer)
    if not is_built(inner):
        return []
    if not is_legacy(inner):
        return list(inner._trainable_variables)
    places = list(inner._slots if _is_first_generation(inner) else inner._index_dict)
    by_key = {each._unique_id: each for each in weights}
    return [by_key[key] for key in places if key in by_key] or weights[:1]  # plain SGD keeps none


def _innermost(optimizer: Any) -> Any:
    return getattr(optimizer, "inner_optimizer", optimizer)


def _is_first_generation(optimizer: Any) -> bool:
    """Whether it is of tf_keras.optimizers.legacy."""
    return hasattr(optimizer, "_create_all_weights")
