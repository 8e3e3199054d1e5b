"""The private names that it takes to copy Keras's objects attribute by attribute.

No check before a fit tries them: a copy that they get wrong fails the comparison with its original.
"""

import re
from collections.abc import Mapping
from typing import Any

from sparktf.model.keras_internals import is_keras_own
from sparktf.model.libraries import is_a, is_legacy, legacy_if_loaded
from sparktf.model.private_names import find

# Traced functions, and the data of an interrupted fit. Keras makes them again.
_MADE_ON_DEMAND = ["train_function", "test_function", "predict_function", "train_tf_function"]
_MADE_ON_DEMAND += ["_eval_epoch_iterator", "_eval_data_handler", "_cluster_coordinator"]
_LATER_CALLS = ("_outbound_nodes", "_outbound_nodes_value")
# tf_keras's Metric.__new__ wraps these for the object that it makes.
_WRAPPED_FOR_METRICS = ("update_state", "result")
# The attributes with addresses that are not just the keys of a dict or a set.
_WITH_ADDRESSES = ["stored_ids", "_nodes", "_tensor_usage_count", "_keras_inputs_ids_and_indices"]
_WITH_ADDRESSES += ["flat_input_ids", "flat_output_ids"]


def is_node(value: object) -> bool:
    """Whether it records one call of a layer in a functional model."""
    return type(value).__name__ == "Node" and type(value).__module__.endswith(".node")


def is_tracking_proxy(kind: type) -> bool:
    """Tells whether a class is TensorFlow's wrapper of a dict or tuple that is given to a layer.

    Such a wrapper poses as what it wraps.
    """
    return kind.__name__ in ("_DictWrapper", "_TupleWrapper")


def is_tracking_collection(kind: type) -> bool:
    """Tells whether a class is a TensorFlow collection that keeps its items in an attribute."""
    return kind.__name__ in ("ListWrapper", "ObjectIdentityDictionary")


def tracked_contents(collection: Any) -> list[Any]:
    return [collection._storage, getattr(collection, "__dict__", None)]


def attributes_of(value: object) -> dict[str, Any]:
    """Returns the attributes that a copy of one of Keras's objects needs."""
    attributes = dict(vars(value))
    attributes |= {name: None for name in _MADE_ON_DEMAND if name in attributes}
    # These lead to every model that was ever built on a layer.
    attributes |= {name: [] for name in _LATER_CALLS if name in attributes}
    if is_legacy(value) and is_a(value, "Metric"):
        for name in _WRAPPED_FOR_METRICS:
            attributes.pop(name, None)
    return attributes


def empty_object(kind: Any) -> Any:
    """Makes an object of this class without initializing it.

    Keras 3's own `__new__` would run the user's code on an object that has nothing yet.
    """
    legacy = legacy_if_loaded()
    if legacy and issubclass(kind, legacy.metrics.Metric):
        return legacy.metrics.Metric.__new__(kind)
    return object.__new__(kind)


def is_functional(kind: type) -> bool:
    return any(each.__name__ == "Functional" and is_keras_own(each) for each in kind.__mro__)


def make_functional(kind: type) -> None:
    """Gives a subclass of Model the bases of a functional model, unless it has them.

    Keras does the same when an object of that class is first given inputs and outputs.
    """
    if not is_functional(kind):
        model = next(
            each for each in kind.__mro__ if each.__name__ == "Model" and is_keras_own(each)
        )
        find(f"{model.__module__}:inject_functional_model_class")(kind)


def renumber(copy: object, addresses: Mapping[int, int], keys: Mapping[str, str]) -> None:
    """Puts the copies' addresses, and in an optimizer their keys, in place of the originals'."""
    own_keys = keys if is_a(copy, "Optimizer") else {}

    def renumbered(value: Any) -> Any:
        if type(value) is int:
            return addresses.get(value, value)
        if type(value) is str and (digits := re.match(r"\d+", value)):
            return f"{addresses.get(int(digits[0]), digits[0])}{value[digits.end() :]}"
        if isinstance(value, dict):
            return type(value)({renumbered(key): renumbered(each) for key, each in value.items()})
        return type(value)(map(renumbered, value)) if type(value) in (list, tuple, set) else value

    for name, value in list(vars(copy).items()):
        if name in _WITH_ADDRESSES:
            vars(copy)[name] = renumbered(value)
        elif isinstance(value, dict | set):
            _rekey(value, addresses, own_keys)


def _rekey(collection: Any, addresses: Mapping[int, int], keys: Mapping[str, str]) -> None:
    def new(key: Any) -> Any:
        return addresses.get(key, key) if type(key) is int else keys.get(key, key)

    if all(new(key) is key for key in collection):
        return
    if isinstance(collection, set):
        renamed: Any = set(map(new, collection))
    else:
        renamed = {new(key): value for key, value in collection.items()}
    collection.clear()
    collection.update(renamed)
