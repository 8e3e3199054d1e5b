"""The private names of Keras that sparktf reads, and why.

The backend's patches/checks.py tries those of layers, losses and optimizers before a fit. Only the
tests cover the names that cost no more than speed or a hint.
"""

import functools
import inspect
import random
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import keras

from sparktf.model import private_names
from sparktf.model.libraries import is_a, is_legacy

_global_seed_generator = private_names.find("keras.src.random.seed_generator:global_seed_generator")
_global_state = private_names.find("keras.src.backend.common:global_state")


def is_keras_own(value: object) -> bool:
    """Tells whether a class or a function is defined in Keras or tf_keras."""
    module = getattr(value, "__module__", None)
    if isinstance(value, FunctionType):  # Keras's wrapper of a layer's `build` takes its name
        defined_in = value.__globals__.get("__name__", "")
        # TensorFlow's wrapper of one of tf_keras's losses does so rightly.
        module = module if defined_in.startswith("tensorflow.") else defined_in
    return (module or "").partition(".")[0] in ("keras", "tf_keras")


@functools.lru_cache(1024)
def is_of_keras(kind: Any) -> bool:
    """Whether a class is one of Keras's, or derives from one."""
    return any(map(is_keras_own, kind.__mro__))


def all_layers(model: keras.Model) -> list[keras.Layer]:
    """Returns the model and every layer in it, at any depth."""
    return list(model._flatten_layers())


def own_layers(layer: keras.Layer) -> list[keras.Layer]:
    """Returns the layers directly within a layer. Only a Model has the attribute `layers`."""
    return list(layer._flatten_layers(include_self=False, recursive=False))


def drops_mask(layer: keras.Layer) -> bool:
    """Tells whether a layer in a functional graph turns a masked sequence into an unmasked one."""
    if is_a(layer, "Model") or layer.supports_masking:
        return False
    for node in getattr(layer, "_inbound_nodes", ()):
        is_masked = any(
            mask_of(each) is not None for each in keras.tree.flatten(node.input_tensors)
        )
        if is_masked and len(keras.tree.flatten(node.output_tensors)[0].shape) > 2:
            return True
    return False


def layers_before(layer: keras.Layer) -> list[Any]:
    """Returns the layers whose outputs this layer takes in a functional model."""
    given = [each for node in layer._inbound_nodes for each in node.input_tensors]
    return [each._keras_history[0] for each in given]


def mask_of(tensor: Any) -> Any:
    return getattr(tensor, "_keras_mask", None)


def output_loss_trackers(model: keras.Model) -> list[keras.Metric]:
    """Returns the metrics behind "<output>_loss", which Keras does not always weight by rows."""
    return list(getattr(getattr(model, "_compile_loss", None), "metrics", []))


def function_arguments(loss: keras.Loss) -> dict[str, Any]:
    """Returns what one of Keras's own losses passes on from its constructor to its function."""
    accepted = inspect.signature(type(loss)).parameters if is_keras_own(type(loss)) else {}
    given = getattr(loss, "_fn_kwargs", {})
    return {name: value for name, value in given.items() if name in accepted}


def decay_exclusions(
    optimizer: keras.Optimizer, weights: list[keras.Variable]
) -> tuple[list[int], list[str]]:
    """Returns the arguments of `exclude_from_weight_decay`, which no config holds.

    They are the positions of the excluded `weights`, and the patterns of excluded names.
    """
    listed = getattr(optimizer, "_exclude_from_weight_decay", ())
    pattern = getattr(optimizer, "_exclude_from_weight_decay_pattern", None)
    keys = map(optimizer._var_key, weights) if listed else ()
    positions = [at for at, key in enumerate(keys) if key in listed]
    names = getattr(optimizer, "_exclude_from_weight_decay_names", [])  # in tf_keras
    return positions, [pattern.pattern] if pattern else list(names)


def built_for(optimizer: keras.Optimizer) -> list[keras.Variable]:
    """Returns the variables that `apply` updates if it is given none."""
    return list(optimizer._trainable_variables)


def slot_index(optimizer: keras.Optimizer, variable: Any) -> int:
    """Returns the position of a variable's state in the optimizer's lists of state."""
    if is_legacy(optimizer):
        return int(optimizer._index_dict[optimizer._var_key(variable)])
    return int(optimizer._get_variable_index(variable))


def decays_weight(optimizer: keras.Optimizer, variable: Any) -> bool:
    return optimizer.weight_decay is not None and bool(optimizer._use_weight_decay(variable))


def last_compilation(model: keras.Model) -> object:
    """Returns an object that each call of `compile` replaces."""
    return getattr(model, "_compile_config", None)


@contextmanager
def as_if_uncompiled(model: keras.Model) -> Iterator[None]:
    """Hides a model's loss and optimizer, so that a file that is written meanwhile has neither."""
    before = dict(vars(model))
    vars(model).update(
        {"_is_compiled" if is_legacy(model) else "compiled": False, "optimizer": None}
    )
    try:
        yield
    finally:
        vars(model).update(before)


def seed_states(model: keras.Model) -> list[keras.Variable]:
    """Returns the model's seed states, and the one that `keras.random` uses without a seed."""
    states = [*filter(is_seed_state, model.variables), default_generator().state]
    return list({id(each): each for each in states}.values())


def default_generator() -> Any:
    """Returns the generator that `keras.random` uses without a seed, and makes it if need be.

    Keras makes it only for a model that uses it, so its seed must not use up one of Python's draws.
    """
    before = random.getstate()
    try:
        return _global_seed_generator()
    finally:
        random.setstate(before)


def has_default_generator() -> bool:
    return _global_state.get_global_attribute("global_seed_generator") is not None


def objects_in_scope() -> dict[str, Any]:
    return dict(_global_state.get_global_attribute("custom_objects_scope_dict") or {})


def has_drawn_its_seed(value: object) -> bool:
    """Tells whether `value` is a SeedGenerator or a random initializer made without a seed."""
    if issubclass(type(value), keras.random.SeedGenerator):
        return vars(value)["_initial_seed"] is None
    return issubclass(type(value), keras.Initializer) and vars(value).get("_init_seed", 0) is None


def is_seed_state(variable: keras.Variable) -> bool:
    return variable.name == "seed_generator_state"


def outputs_within(model: keras.Model, layer: keras.Layer) -> list[Any]:
    """Returns the outputs of each use of a layer in this model.

    The layer's own `output` may belong to another model.
    """
    graph = getattr(model, "_functional", None) or model
    nodes = [node for level in graph._nodes_by_depth.values() for node in level]
    return [
        node.outputs
        for node in nodes
        if (node.layer if is_legacy(model) else node.operation) is layer
    ]


def inputs_behind(tensors: list[keras.KerasTensor]) -> set[int]:
    """Returns the ids of the symbolic tensors that these are computed from, and their own."""
    found, pending = set(), list(tensors)
    while pending:
        tensor = pending.pop()
        if id(tensor) not in found:
            found.add(id(tensor))
            operation, node, _ = tensor._keras_history
            made_by = operation._inbound_nodes[node]
            pending += made_by.keras_inputs if is_legacy(operation) else made_by.input_tensors
    return found


def tensorboard_profiles(callback: keras.callbacks.TensorBoard) -> bool:
    return bool(getattr(callback, "_should_trace", True))
